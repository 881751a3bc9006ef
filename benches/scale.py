"""Millions of events: kernels and their launches, on the stand-in for AMD's GPU.

The windows are loaded with the tests' trace processor, so run it with their Python. The exports need
25 GB of disk; FORMATS chooses them.
"""

from __future__ import annotations

import json
import math
import os
import resource
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from analysis import measure
from harness import WAVETAP, WORKLOADS, figure, main, peak_memory, run, verdict
from rocm import build_on_standin

TINY, SMALL, LARGE = 1_000_000, 10_000_000, 100_000_000
HUGE_BYTES = 5_000_000_000
WINDOW_NS = 2_000_000_000
MEMORY_LIMIT = 1_000_000_000
FORMATS = os.environ.get("FORMATS", "perfetto,rocpd,parquet").split(",")
COUNT_SLICES = """import sys
sys.path.insert(0, sys.argv[1])
from support.perfetto import ask
print(*ask(sys.argv[2], "select count(*) from slice"))"""


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    mebibytes: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.mebibytes:.0f} MiB"


@contextmanager
def timed() -> Iterator[Cost]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cost, start, used = Cost(), time.perf_counter(), cpu_seconds()
    yield cost
    cost.seconds, cost.cpu_seconds = time.perf_counter() - start, cpu_seconds() - used


def cost_of(*command: object) -> Cost:
    with timed() as cost:
        _, cost.mebibytes = measure(*command)
    return cost


def record(program: Path, folder: Path, events: int, *flags: object) -> Cost:
    """What the program prints goes beside the folder. The time includes the program's and the summary's."""
    command = ["sh", "-c", f'exec "$0" paced {events // 2} > "$1"', program, folder.with_suffix(".txt")]
    with timed() as cost:
        cost.mebibytes, _ = peak_memory([WAVETAP, "run", "-f", "none", "-o", folder, *flags, "--", *command])
    return cost


def count_events(*arguments: object) -> int:
    report = json.loads(run(WAVETAP, "analyze", "--json", *arguments))
    assert report["lost"]["events"] == 0
    return int(report["kernels"]["count"] + report["api"]["count"])


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def record_and_analyse(program: Path, folder: Path, events: int) -> Cost:
    recording, analysis = record(program, folder, events), cost_of(WAVETAP, "analyze", folder)
    assert count_events(folder) == events
    print(f"  {events:,} events, {size_of(folder) / events:.1f} bytes each")
    print(f"    run      {recording}\n    analyze  {analysis}", flush=True)
    return Cost(
        recording.seconds + analysis.seconds,
        recording.cpu_seconds + analysis.cpu_seconds,
        max(recording.mebibytes, analysis.mebibytes),
    )


def start_of_paced_part(folder: Path) -> int:
    return int(figure("paced", folder.with_suffix(".txt").read_text()))


def cut_window(folder: Path, start_ns: int, label: str, loads: bool) -> None:
    window, output = ["--start", start_ns, "--end", start_ns + WINDOW_NS], folder.with_name("window")
    cost = cost_of(WAVETAP, "convert", folder, "-f", "perfetto", "-o", output, *window)
    events = count_events(folder, *window)
    print(f"  2 s {label}: {events:,} events, {size_of(output) / 1e6:.0f} MB, {cost}")
    if loads:
        slices = int(
            run(sys.executable, "-c", COUNT_SLICES, WORKLOADS.parents[1] / "tests", *output.iterdir())
        )
        verdict(f"Perfetto loads them all ({slices:,} slices)", slices == events)
    verdict("under 2 s", cost.seconds < 2)
    shutil.rmtree(output)


def export(folder: Path, name: str) -> None:
    output, limit = folder.with_name(name), ["prlimit", f"--as={MEMORY_LIMIT}"]
    cost = cost_of(*limit, WAVETAP, "convert", folder, "-f", name, "-o", output)
    print(f"  to {name}, with 1 GB of address space: {size_of(output) / 1e9:.1f} GB, {cost}", flush=True)
    shutil.rmtree(output)


def scale(scratch: Path) -> None:
    """record, analyse, cut a window, and export"""
    program, folders = build_on_standin(scratch), [scratch / "small", scratch / "large"]
    record_and_analyse(program, scratch / "tiny", TINY)
    small, large = (record_and_analyse(program, *pair) for pair in zip(folders, [SMALL, LARGE]))
    slower, larger = large.seconds / small.seconds, large.mebibytes / small.mebibytes
    verdict(
        f"at most 11 x the time ({slower:.1f}; CPU {large.cpu_seconds / small.cpu_seconds:.1f})", slower <= 11
    )
    verdict(
        f"at most 1.5 x the memory ({larger:.2f}), and under 512 MiB", larger <= 1.5 and large.mebibytes < 512
    )

    for folder in folders:
        cost = cost_of(WAVETAP, "top", folder, "--last", 0.1)
        print(f"  top on the last 0.1 s of the {folder.name} one: {cost}")
    paced_ns = start_of_paced_part(folders[1])
    cut_window(folders[1], paced_ns, "at a GPU's fastest launch rate", loads=True)
    # That is more than the trace processor's WebAssembly build has memory for.
    cut_window(folders[1], paced_ns - WINDOW_NS, "at the stand-in's", loads=False)
    for name in filter(None, FORMATS):
        export(folders[1], name)


def huge(scratch: Path) -> None:
    """a summary and a window from a recording of 5 GB"""
    program, trial, folder = build_on_standin(scratch), scratch / "trial", scratch / "huge"
    record(program, trial, SMALL)
    events = SMALL * math.ceil(1.05 * HUGE_BYTES / size_of(trial))
    print(f"  {events:,} events\n    run      {record(program, folder, events)}", flush=True)
    print(f"    analyze  {cost_of(WAVETAP, 'analyze', folder)}")
    verdict(f"5 GB or more ({size_of(folder) / 1e9:.1f})", size_of(folder) >= HUGE_BYTES)
    cut_window(folder, start_of_paced_part(folder), "at a GPU's fastest launch rate", loads=True)


def flight(scratch: Path) -> None:
    """20 million events, with and without --last 0.5"""
    program = build_on_standin(scratch)
    for name, flags in [("whole", []), ("last", ["--last", "0.5"])]:
        cost = record(program, scratch / name, 2 * SMALL, *flags)
        events, size = count_events(scratch / name), size_of(scratch / name)
        print(f"  {name}: {cost}; {events:,} events, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main({"scale": scale, "flight": flight, "huge": huge}, long=["huge"])
