"""CPU sampling at 1 kHz, beside an empty signal handler, and beside perf and py-spy if they are on PATH."""

from __future__ import annotations

import os
import random
import select
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from harness import WAVETAP, WORKLOADS, figure, main, run, spread, verdict

ROUNDS, TURN_S = 21, 0.02
SHARES = """import time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(5000))
def half(): spin(0.1)
def third(): spin(0.06)
def fifth(): spin(0.04)
for _ in range(20): half(); third(); fifth()"""

Stacks = Counter[tuple[str, ...]]


def sampled(scratch: Path) -> list[object]:
    return [WAVETAP, "sample", "-o", scratch / "out", "--"]


def under_perf(scratch: Path) -> list[object]:
    return [
        "perf",
        "record",
        "-q",
        "-e",
        "cpu-clock:u",
        "-F",
        1000,
        "--call-graph",
        "dwarf",
        "-o",
        scratch / "perf.data",
    ]


def under_py_spy(scratch: Path, rate: int, *options: str) -> list[object]:
    # It often fails to wait for its child, having written its file.
    command = ["py-spy", "record", "-r", rate, "-f", "raw", "-o", scratch / "spy.folded", *options, "--"]
    return ["sh", "-c", '"$@" || true', "sh", *command]


def read_folded(file: Path) -> Stacks:
    stacks: Stacks = Counter()
    for frames, count in (line.rsplit(" ", 1) for line in file.read_text().splitlines()):
        stacks[tuple(frame.split(" (")[0] for frame in frames.split(";"))] += int(count)
    return stacks


def own_stacks(scratch: Path) -> Stacks:
    return read_folded(Path(run(WAVETAP, "convert", scratch / "out", "-f", "folded").strip()))


def perf_stacks(scratch: Path) -> Stacks:
    samples = (
        run("perf", "script", "-F", "ip,sym", "--no-inline", "-i", scratch / "perf.data")
        .strip()
        .split("\n\n")
    )
    return Counter(tuple(line.split()[-1] for line in sample.splitlines() if line) for sample in samples)


def share(stacks: Stacks, name: str) -> float:
    return 100 * sum(count for stack, count in stacks.items() if name in stack) / sum(stacks.values())


def depth(scratch: Path) -> None:
    """the stacks that reach main through 80 KB of frames, and their size on disk"""
    program = [scratch / "stacks", 20, 4000]
    run("cc", "-O2", "-fomit-frame-pointer", "-DFRAME=4096", WORKLOADS / "stacks.c", "-o", program[0])
    run(*sampled(scratch), *program)
    stacks = own_stacks(scratch)
    print(f"  wavetap: {share(stacks, 'main'):.1f}% of {sum(stacks.values())} samples")
    verdict("99% or more", share(stacks, "main") >= 99)
    print_size(scratch, stacks)
    if shutil.which("perf"):
        run(*under_perf(scratch), *program)
        stacks = perf_stacks(scratch)
        size = (scratch / "perf.data").stat().st_size / sum(stacks.values())
        print(f"  perf: {share(stacks, 'main'):.1f}%, {size:,.0f} bytes a sample")


def print_size(scratch: Path, stacks: Stacks) -> None:
    [size] = [file.stat().st_size / sum(stacks.values()) for file in (scratch / "out").glob("*.wtap")]
    verdict(f"100 bytes a sample or less, at {size:.0f}", size <= 100)


def in_turns(commands: Mapping[str, list[object]], seed: int) -> dict[str, float]:
    """The seconds that each needs between its two lines. A machine's speed drifts, so they take turns."""
    with ExitStack() as cleanup:
        waiting, pipe, order = {}, subprocess.PIPE, random.Random(seed)
        for name, command in commands.items():
            words = [str(word) for word in command]
            process = subprocess.Popen(
                words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0, start_new_session=True
            )
            cleanup.enter_context(process)
            cleanup.callback(os.killpg, process.pid, signal.SIGCONT)
            assert process.stdin and process.stdout and process.stdout.readline() == b"ready\n"
            os.killpg(process.pid, signal.SIGSTOP)
            process.stdin.write(b"\n")
            waiting[name] = process
        times = dict.fromkeys(commands, 0.0)
        while waiting:
            for name, process in order.sample(list(waiting.items()), len(waiting)):
                began = time.monotonic()
                os.killpg(process.pid, signal.SIGCONT)
                if select.select([process.stdout], [], [], TURN_S)[0]:
                    del waiting[name]
                os.killpg(process.pid, signal.SIGSTOP)
                times[name] += time.monotonic() - began
        return times


def slowdown(scratch: Path) -> None:
    """mixed.py's elapsed time over that of a bare run in the same round"""
    run("cc", "-O2", "-shared", "-fPIC", WORKLOADS / "empty_handler.c", "-o", scratch / "empty.so")
    program = [sys.executable, WORKLOADS / "mixed.py"]
    tools: dict[str, list[object]] = {
        "bare": [],
        "empty handler": ["env", f"LD_PRELOAD={scratch}/empty.so"],
        "wavetap": sampled(scratch),
    }
    if shutil.which("perf"):
        tools["perf"] = under_perf(scratch)
    commands = {name: [*tool, *program, "wait"] for name, tool in tools.items()}
    rounds = [in_turns(commands, seed) for seed in range(ROUNDS)]
    ratios = {name: [times[name] / times["bare"] for times in rounds] for name in tools if name != "bare"}
    # It stops the program itself, so it cannot take turns.
    if shutil.which("py-spy"):
        spied = [*under_py_spy(scratch, 1000, "--native"), *program]
        ratios["py-spy --native"] = [
            figure("wall", run(*spied)) / figure("wall", run(*program)) for _ in range(3)
        ]
    for name, each in ratios.items():
        print(f"  {name:<16} {spread(each, 3)}")
    own, floor = (statistics.median(ratios[name]) for name in ["wavetap", "empty handler"])
    verdict("at most 3 points over the empty handler, and under 10%", own <= floor + 0.03 and own < 1.1)
    print_size(scratch, own_stacks(scratch))


def shares(scratch: Path) -> None:
    """the percentages of functions that take 50, 30 and 20"""

    def show(label: str, stacks: Stacks) -> list[float]:
        found = [share(stacks, name) for name in ["half", "third", "fifth"]]
        print(f"  {label:<16}", *(f"{percent:.1f}" for percent in found))
        return found

    source = WORKLOADS.parents[1] / "tests" / "programs" / "sampling_cases.cpp"
    run("c++", "-O2", "-pthread", source, "-o", scratch / "native", "-ldl")
    native: list[object] = [scratch / "native", "shares"]
    python: list[object] = [sys.executable, "-c", SHARES]
    errors: list[float] = []
    for label, program in [("C++", native), ("Python", python)]:
        run(*sampled(scratch), *program)
        errors += (
            abs(found - true)
            for found, true in zip(show(f"wavetap, {label}", own_stacks(scratch)), [50, 30, 20])
        )
    if shutil.which("perf"):
        run(*under_perf(scratch), *native)
        show("perf, C++", perf_stacks(scratch))
    if shutil.which("py-spy"):
        run(*under_py_spy(scratch, 500), *python)
        show("py-spy, Python", read_folded(scratch / "spy.folded"))
    verdict("within 2 points", max(errors) <= 2)


if __name__ == "__main__":
    main({"depth": depth, "slowdown": slowdown, "shares": shares})
