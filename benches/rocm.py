"""The ROCm back end against a tool that does nothing. Only `real` needs ROCm."""

from __future__ import annotations

import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from harness import WAVETAP, WORKLOADS, figure, main, peak_memory, run, spread, verdict

STANDIN = WORKLOADS.parents[1] / "tests" / "standin" / "rocm"
ROUNDS = 9


def library(output: Path, source: Path) -> Path:
    run(
        "cc",
        "-O2",
        "-std=gnu17",
        "-shared",
        "-fPIC",
        "-pthread",
        f"-Wl,-soname,{output.name}",
        "-o",
        output,
        source,
        "-ldl",
    )
    return output


def build_on_standin(scratch: Path) -> Path:
    library(scratch / "librocprofiler-sdk.so.1", STANDIN / "sdk.c")
    runtime, program = library(scratch / "libamdhip64.so.7", STANDIN / "runtime.c"), scratch / "rocm_launch"
    run(
        "cc",
        "-O2",
        f"-I{STANDIN}",
        "-o",
        program,
        WORKLOADS / "rocm_launch.c",
        runtime,
        f"-Wl,-rpath,{scratch}",
    )
    os.environ["LD_LIBRARY_PATH"] = str(scratch)
    return program


def recorded(scratch: Path, command: Sequence[object], formats: str = "none") -> list[object]:
    return [WAVETAP, "run", "--trace", "kernel,hip-all", "-f", formats, "-o", scratch / "out", "--", *command]


def compare(scratch: Path, label: str, *command: object) -> None:
    tool = library(scratch / "null_tool.so", WORKLOADS / "null_tool.c")
    floor = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {tool}"}
    pairs = [
        (figure("ns", run(*command, env=floor)), figure("ns", run(*recorded(scratch, command))))
        for _ in range(ROUNDS)
    ]
    added = [ours - theirs for theirs, ours in pairs]
    floors = [theirs for theirs, _ in pairs]
    print(f"  {label}, ns a record: the floor {spread(floors, 0)}, added {spread(added, 0)},")
    print(f"    ratio {spread([ours / theirs for theirs, ours in pairs])}")
    verdict("at most 100 ns added", statistics.median(added) <= 100)


def standin(scratch: Path) -> None:
    """2 million launches or calls in a row, on the stand-in"""
    program = build_on_standin(scratch)
    compare(scratch, "a call", program, "call", 2_000_000)
    compare(scratch, "a launch with its dispatch", program, "launch", 2_000_000)


def memory(scratch: Path) -> None:
    """peak memory after 2 and after 20 million launches, on the stand-in"""
    program = build_on_standin(scratch)
    short, long = (
        peak_memory(recorded(scratch, [program, "launch", count])) for count in [2_000_000, 20_000_000]
    )
    for name, before, after in zip(["wavetap", "the program"], short, long):
        print(f"  {name}: {before:.0f} MiB, then {after:.0f}")
    verdict("at most 10% more", sum(long) <= 1.1 * sum(short))


def real(scratch: Path) -> None:
    """300,000 calls of hipGetDevice, on AMD's SDK"""
    run(
        "hipcc",
        "-O2",
        f"--offload-arch={os.environ.get('WAVETAP_HIP_ARCH', 'native')}",
        "-o",
        scratch / "calls",
        WORKLOADS / "hip_calls.hip",
    )
    compare(scratch, "a call", scratch / "calls", 300_000)


if __name__ == "__main__":
    main({"standin": standin, "memory": memory, "real": real}, long=["real"])
