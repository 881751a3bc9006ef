"""The ROCm back end against a tool that does nothing. Only `real` needs ROCm."""

from __future__ import annotations

import os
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
    pairs = [(run(*command, env=floor), run(*recorded(scratch, command))) for _ in range(ROUNDS)]
    theirs, ours = (min(figure("fastest", output) for output in side) for side in zip(*pairs))
    ratios = [figure("mean", pair[1]) / figure("mean", pair[0]) for pair in pairs]
    print(f"  {label}: the floor {theirs:.0f} ns a record, wavetap {ours:.0f}, ratio {ours / theirs:.2f};")
    print(f"    over whole runs, the collector's share of the cores included, {spread(ratios)}")
    verdict("at most 100 ns added", ours - theirs <= 100)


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
    # The shared memory, which both count, is touched as far as the collector has ever lagged.
    verdict("no more growth than the 24 MiB buffer", all(b - a <= 24 for a, b in zip(short, long)))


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
