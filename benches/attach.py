"""How soon an attach records, and how long it pauses the program, beside gdb if that is on PATH."""

from __future__ import annotations

import shutil
import sqlite3
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness import WAVETAP, WORKLOADS, main, run, spread, verdict

ROUNDS = 21


@contextmanager
def watchful(scratch: Path) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen([scratch / "watchful"], stdin=pipe, stdout=pipe, text=True) as process:
        longest_pause_ms(process)
        yield process


def longest_pause_ms(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def first_sample_ms(scratch: Path, pid: int) -> float:
    began = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    run(WAVETAP, "attach", "-p", pid, "-o", scratch / "out", "--duration", 0.2)
    [file] = (scratch / "out").glob("*.db")
    with closing(sqlite3.connect(file)) as database:
        firsts = dict(database.execute("select category, min(timestamp) from samples group by category"))
    return (int(max(firsts["CPU_FRAME"], firsts["MARKER_CORE_RANGE_API"])) - began) / 1e6


def entry(scratch: Path) -> None:
    """milliseconds from the command to both a sample and a marker, and the program's longest pause"""
    stub = scratch / "libroctx64.so"
    run("cc", "-shared", "-fPIC", WORKLOADS.parents[1] / "tests/programs/roctx_stub.c", "-o", stub)
    run("cc", "-O2", WORKLOADS / "watchful.c", stub, "-o", scratch / "watchful")
    firsts, pauses = defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        with watchful(scratch) as process:
            time.sleep(0.25)
            pauses["nothing"].append(longest_pause_ms(process))
            for name in ["first attach", "second attach"]:
                firsts[name].append(first_sample_ms(scratch, process.pid))
                pauses[name].append(longest_pause_ms(process))
            if shutil.which("gdb"):
                run("gdb", "-batch", "-nx", "-p", process.pid)
                pauses["gdb"].append(longest_pause_ms(process))
    for name, each in pauses.items():
        first = f", recording after {spread(firsts[name], 0)}" if name in firsts else ""
        print(f"  {name:<14} paused {spread(each, 1)}{first}")
    verdict("recording within 200 ms", statistics.median(firsts["first attach"]) <= 200)
    verdict("paused for 20 ms at most", all(max(pauses[name]) <= 20 for name in firsts))


if __name__ == "__main__":
    main({"entry": entry})
