"""What the tests share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
WORKLOADS = ROOT / "benches" / "workloads"
