"""Function probes, beside uftrace. TORCH_LIB names the `lib` folder of a torch that this Python lacks."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from cpu import build_markers
from harness import WAVETAP, WORKLOADS, figure, main, run, spread, verdict

CALLS, ROUNDS = 10_000_000, 9
PYTHON = Path("/usr/bin/python3.11")


def instrumented(folder: Path, functions: str, *command: object) -> list[object]:
    return [WAVETAP, "instrument", "-o", folder, "--functions", functions, *command]


def under_uftrace(folder: Path, functions: str, *command: object) -> list[object]:
    return ["uftrace", "record", "--no-libcall", "--no-event", "-d", folder, "-P", functions, *command]


def size(folder: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern))


def seconds_and_memory(command: list[object]) -> tuple[float, float]:
    """Its wall time, and the most MiB that it or a child had resident."""
    began, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen([str(word) for word in command], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def call(scratch: Path) -> None:
    """calls.c: nanoseconds and bytes on disk for one traced call"""
    markers, program, ours, theirs = (
        build_markers(scratch),
        scratch / "calls",
        scratch / "out",
        scratch / "uftrace",
    )
    run("cc", "-O2", WORKLOADS / "calls.c", "-o", program)
    times, ratios = defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        times["floor"].append(floor := figure("floor", run(markers, CALLS)))
        for name, command in [
            ("bare", [program, CALLS]),
            ("wavetap", instrumented(ours, "^leaf$", "--", program, CALLS)),
            ("uftrace", under_uftrace(theirs, "leaf", program, CALLS)),
        ]:
            times[name].append(figure("ns", run(*command)))
            ratios[name].append(times[name][-1] / floor)
    report = json.loads(run(WAVETAP, "analyze", "--json", ours))
    each = {"wavetap": size(ours, "*.wtap") / CALLS, "uftrace": size(theirs, "*.dat") / CALLS}
    for name, values in times.items():
        more = f", {spread(ratios[name])} x the floor, {each[name]:.2f} bytes" if name in each else ""
        print(f"  {name:<8} {spread(values, 1)} ns{more}")
    verdict("every call kept", report["functions"]["count"] == CALLS)
    verdict("2 x the floor or less", statistics.median(ratios["wavetap"]) <= 2)
    verdict("8 bytes or less", each["wavetap"] <= 8)


def python(scratch: Path) -> None:
    """Debian's stripped python3.11: the share of its functions with probes, and the time to patch them all"""
    every, count = [WAVETAP, "instrument", "--functions", ".", "--exe-only"], 0
    for flags, least in [([], 95), (["--traps"], 99.5)]:
        listing = json.loads(run(*every, *flags, "--simulate", "--json", "--", PYTHON))
        count, share = listing["available"], 100 * listing["instrumented"] / listing["available"]
        print(f"  wavetap {''.join(flags):<7} {listing['instrumented']:,} of {count:,}, {share:.2f}%")
        verdict(f"{least}%", share >= least)
    uftrace = under_uftrace(scratch / "uftrace", ".", "-v", "--logfile", scratch / "log", PYTHON, "-V")
    run(*uftrace)
    patched = int(re.findall(r"patched:\s+(\d+)", (scratch / "log").read_text())[0])
    print(f"  uftrace         {patched:,}, {100 * patched / count:.1f}%")

    jobs: dict[str, list[object]] = {
        "rewrite": [*every, "--rewrite", scratch / "copy", "--", PYTHON],
        "start-up": [*every, "-o", scratch / "out", "--", PYTHON, "-V"],
        "uftrace": uftrace,
    }
    for name, command in jobs.items():
        seconds, memory = zip(*(seconds_and_memory(command) for _ in range(5)))
        print(f"  {name:<8} {spread(seconds)} s, {max(memory):.0f} MiB")
        if name != "uftrace":
            verdict("under 1 s and 200 MiB", statistics.median(seconds) < 1 and max(memory) < 200)


def torch(scratch: Path) -> None:
    """seconds until `main` of a program that links libtorch, with one function probed"""
    found = importlib.util.find_spec("torch")
    folder = os.environ.get("TORCH_LIB") or (found and found.origin and Path(found.origin).with_name("lib"))
    if not folder:
        raise SystemExit("needs PyTorch: set TORCH_LIB")
    program = scratch / "started"
    run(
        "cc",
        "-O2",
        WORKLOADS / "started.c",
        "-o",
        program,
        f"-L{folder}",
        f"-Wl,--no-as-needed,-rpath,{folder}",
        "-ltorch",
    )
    commands: dict[str, list[object]] = {
        "bare": [program],
        "its own": instrumented(scratch / "out", "^announce$", "--", program),
        "libtorch's": instrumented(scratch / "out", "^at::_ops::addmm::call", "--", program),
    }
    if shutil.which("uftrace"):
        commands["uftrace"] = under_uftrace(scratch / "uftrace", "announce", program)
    times = defaultdict(list)
    for _ in range(5):
        for name, command in commands.items():
            began = time.time()
            times[name].append(figure("main", run(*command)) - began)
    for name, values in times.items():
        print(f"  {name:<10} {spread(values)} s")
    slowest = max(statistics.median(times[name]) for name in ["its own", "libtorch's"])
    verdict("within 1 s of bare", slowest - statistics.median(times["bare"]) <= 1)


if __name__ == "__main__":
    main({"call": call, "python": python, "torch": torch}, long=["torch"])
