"""The benchmarks that need no GPU."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from harness import WAVETAP, WORKLOADS, figure, main, peak_memory, recorded, run, spread, verdict

PAIRS = 10_000_000
ROUNDS = 9


def build_markers(scratch: Path) -> Path:
    source, program = WORKLOADS / "markers.c", scratch / "markers"
    run("cc", "-O2", "-shared", "-fPIC", "-DLIBRARY", source, "-o", scratch / "libroctx64.so")
    run("cc", "-O2", source, "-o", program, f"-L{scratch}", "-lroctx64", f"-Wl,-rpath,{scratch}")
    return program


def lttng_event_ns(scratch: Path) -> float:
    program, home = scratch / "lttng_event", {"LTTNG_HOME": str(scratch)}
    run("cc", "-O2", f"-I{WORKLOADS}", WORKLOADS / "lttng_event.c", "-o", program, "-llttng-ust", "-ldl")
    daemon = subprocess.Popen(["env", f"LTTNG_HOME={scratch}", "lttng-sessiond", "--no-kernel", "--quiet"])
    try:
        time.sleep(1)
        channel = "enable-channel -u marks --subbuf-size=4M --num-subbuf=8"
        for step in [
            f"create bench --output={scratch}/lttng",
            channel,
            "enable-event -u -c marks probe:*",
            "start",
        ]:
            run("lttng", "--no-sessiond", *step.split(), env=home)
        cost = statistics.median(figure("ns", run(program, PAIRS // 4, env=home)) for _ in range(3))
        run("lttng", "--no-sessiond", "destroy", "bench", env=home)
        return cost
    finally:
        daemon.terminate()
        daemon.wait()


def markers(scratch: Path) -> None:
    """one ROCTx push and pop, over two clock reads and two stores in the same process"""
    program, folder = build_markers(scratch), scratch / "out"
    outputs = [run(*recorded(folder, program, PAIRS, formats="none")) for _ in range(ROUNDS)]
    assert json.loads(run(WAVETAP, "analyze", "--json", folder))["markers"]["count"] == PAIRS
    floors, costs = ([figure(name, output) for output in outputs] for name in ["floor", "ns"])
    ratios = [cost / floor for cost, floor in zip(costs, floors)]
    print(f"  floor    {spread(floors, 1)} ns\n  wavetap  {spread(costs, 1)} ns, {spread(ratios)} x")
    if shutil.which("lttng"):
        cost = lttng_event_ns(scratch)
        print(f"  LTTng    {cost:.1f} ns for one event, {cost / statistics.median(floors):.2f} x")
    else:
        print("  LTTng is not installed")
    verdict("2.5 x or less", statistics.median(ratios) <= 2.5)


def startup(scratch: Path) -> None:
    """milliseconds added to `true`, with the rocpd file"""

    def milliseconds(*command: object) -> float:
        start = time.perf_counter()
        run(*command)
        return (time.perf_counter() - start) * 1e3

    added = [
        milliseconds(*recorded(scratch / str(turn), "true")) - milliseconds("true") for turn in range(51)
    ]
    print(f"  wavetap  {spread(added, 1)} ms")
    verdict("50 ms or less", statistics.median(added) <= 50)


def memory_with(scratch: Path, formats: str) -> None:
    program, worst = build_markers(scratch), (0.0, 0.0)
    for events in [10_000_000, 100_000_000]:
        start = time.perf_counter()
        own, child = peak_memory(recorded(scratch / "out", program, events, formats=formats))
        seconds, size = time.perf_counter() - start, (scratch / "out" / "markers.wtap").stat().st_size
        print(f"  {events:>11,} events: program {child:.0f} MiB, wavetap {own:.0f} MiB, ", end="")
        print(f"{seconds:.1f} s in all, journal {size / events:.2f} bytes an event", flush=True)
        shutil.rmtree(scratch / "out")
        worst = (max(worst[0], child), max(worst[1], own))
    verdict("under 64 MiB in the program and 256 MiB in wavetap", worst[0] < 64 and worst[1] < 256)


def memory(scratch: Path) -> None:
    """peak resident memory, with the journal and summary"""
    memory_with(scratch, "none")


def memory_exports(scratch: Path) -> None:
    """peak resident memory, with rocpd and Perfetto too; needs 25 GB of disk"""
    memory_with(scratch, "rocpd,perfetto")


if __name__ == "__main__":
    benchmarks = {"markers": markers, "startup": startup, "memory": memory, "memory-exports": memory_exports}
    main(benchmarks, long=["memory-exports"])
