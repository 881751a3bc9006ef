"""What the tests share."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
WORKLOADS = ROOT / "benches" / "workloads"
FIXTURES = ROOT / "tests" / "fixtures"
CORPUS = ROOT.parent / "shared" / "corpus"
PYTHON_CASES = [sys.executable, PROGRAMS / "python_cases.py"]
