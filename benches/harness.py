"""What the benchmarks share."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Callable

WORKLOADS = Path(__file__).resolve().parent / "workloads"
WAVETAP = Path(os.environ.get("WAVETAP", WORKLOADS.parents[1] / "target" / "release" / "wavetap"))

Benchmark = Callable[[Path], None]


def main(benchmarks: Mapping[str, Benchmark], long: Sequence[str] = ()) -> None:
    """Runs those named on the command line, or all but the `long` ones, each in a scratch folder."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(benchmarks)}")
    names = parser.parse_args().names or [name for name in benchmarks if name not in long]
    if unknown := [name for name in names if name not in benchmarks]:
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    for name in names:
        print(f"\n{name}: {benchmarks[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    words, variables = [str(word) for word in command], {**os.environ, **(env or {})}
    result = subprocess.run(words, env=variables, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def recorded(folder: Path, *command: object, formats: str = "rocpd") -> list[object]:
    return [WAVETAP, "run", "-o", folder, "-f", formats, "--", *command]


def figure(name: str, output: str) -> float:
    """The number after `name=`."""
    return float(re.findall(rf"\b{name}=([\d.]+)", output)[0])


def spread(values: Sequence[float], digits: int = 2) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def verdict(target: str, met: bool) -> None:
    print(f"  target, {target}: {'met' if met else 'MISSED'}", flush=True)


def peak_memory(command: Sequence[object]) -> tuple[float, float]:
    """The most MiB that a process and its largest child had resident."""
    words, peaks = [str(word) for word in command], {}
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError, IndexError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for pid in [process.pid, *map(int, children)]:
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
        time.sleep(0.02)
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed")
    return peaks.pop(process.pid), max(peaks.values(), default=0)
