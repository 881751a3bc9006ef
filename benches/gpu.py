"""The benchmarks that need an NVIDIA GPU, nvcc and PyTorch.

NSYS names Nsight Systems if it is not on PATH. NSYS_IMPORTER names QdstrmImporter, for the copy of nsys in
Nsight Compute, which cannot find it. COPIES is how many processes of each kind are started.
"""

from __future__ import annotations

import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import WAVETAP, WORKLOADS, figure, main, peak_memory, recorded, run, spread, verdict

NSYS = os.environ.get("NSYS") or shutil.which("nsys")
COPIES, ROUNDS, STEPS, PERIOD = int(os.environ.get("COPIES", 6)), 12, 8, 20


def under_floor(scratch: Path, mode: str) -> list[object]:
    library = scratch / "floor.so"
    if not library.exists():
        run(WORKLOADS / "build-floor", library)
    return ["env", f"MODE={mode}", f"CUDA_INJECTION64_PATH={library}"]


def under_nsys(report: Path) -> list[object]:
    return [NSYS, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-o", report]


def trainers(scratch: Path, copy: int) -> dict[str, list[object]]:
    def train(name: str) -> list[object]:
        return [sys.executable, WORKLOADS / "train.py", scratch / name]

    commands = {
        "bare": train("bare"),
        "floor": [*under_floor(scratch, "kms"), *train("floor")],
        "wavetap": recorded(scratch / f"out{copy}", *train("wavetap")),
        "launch-stacks": [
            WAVETAP,
            "run",
            "-o",
            scratch / f"stacks{copy}",
            "--launch-stacks",
            "--",
            *train("launch-stacks"),
        ],
        "nsys": [*under_nsys(scratch / f"nsys{copy}"), *train("nsys")],
        "torch.profiler": [*train("torch.profiler"), "kineto"],
    }
    return {name: command for name, command in commands.items() if NSYS or name != "nsys"}


def start_trainers(
    cleanup: ExitStack, scratch: Path, copies: Sequence[Mapping[str, list[object]]]
) -> dict[str, list[socket.socket]]:
    """Each command connects to the socket that has its name, and ends when that is closed."""
    listeners = {name: cleanup.enter_context(socket.socket(socket.AF_UNIX)) for name in copies[0]}
    for name, listener in listeners.items():
        listener.bind(str(scratch / name))
        listener.listen()
        listener.settimeout(180)
    for command in (command for commands in copies for command in commands.values()):
        words, quiet = [str(word) for word in command], subprocess.DEVNULL
        cleanup.enter_context(subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=quiet))
    for listener in listeners.values():
        cleanup.callback(listener.close)
    return {
        name: [cleanup.enter_context(listener.accept()[0]) for _ in copies]
        for name, listener in listeners.items()
    }


def ask(trainer: socket.socket, request: object) -> float:
    trainer.sendall(f"{request}\n".encode())
    return float(trainer.recv(64))


def take_turns(started: Mapping[str, list[socket.socket]], rounds: int, steps: int) -> dict[str, list[float]]:
    """Each one's median step. That drifts, and differs from process to process, so the turns are short."""
    times = {trainer: list[float]() for each in started.values() for trainer in each}
    for seed in range(rounds):
        for trainer in random.Random(seed).sample(list(times), len(times)):
            times[trainer].append(ask(trainer, steps))
    return {name: [statistics.median(times[trainer]) for trainer in each] for name, each in started.items()}


def train(scratch: Path) -> None:
    """milliseconds for a step of train.py: the median of several processes, and their range"""
    with ExitStack() as cleanup:
        started = start_trainers(cleanup, scratch, [trainers(scratch, copy) for copy in range(COPIES)])
        medians = take_turns(started, ROUNDS, STEPS)

    typical = {name: statistics.median(times) for name, times in medians.items()}
    for name, times in medians.items():
        print(f"  {name:<15} {spread(times)} ms, {typical[name] / typical['bare']:.3f} x bare")
    over_floor = typical["wavetap"] / typical["floor"]
    verdict(f"within 3% of the floor, at {over_floor:.3f} x", over_floor <= 1.03)
    over_plain = typical["launch-stacks"] / typical["wavetap"]
    verdict(f"--launch-stacks at most 10% over that, at {over_plain:.3f} x", over_plain <= 1.10)
    if NSYS:
        verdict("below Nsight Systems", typical["wavetap"] < typical["nsys"])


def periodic(scratch: Path) -> None:
    """the mean step of train.py over a whole period, when 1 s in every 20 is recorded"""

    def commands(copy: int) -> dict[str, list[object]]:
        every = [WAVETAP, "run", "-o", scratch / f"out{copy}", "--every", PERIOD, "--duration", 1, "--"]
        tools = {"floor": under_floor(scratch, "p"), "wavetap": every, "floor-twin": [], "wavetap-twin": []}
        return {
            name: [*tool, sys.executable, WORKLOADS / "train.py", scratch / name]
            for name, tool in tools.items()
        }

    # A process works throughout its period, or what it pays once in a window would count too much. Its bare
    # twin works at the same time, so that the host's drift is the same for both.
    ratios = defaultdict(list)
    with ExitStack() as cleanup, ThreadPoolExecutor(2) as pool:
        started = start_trainers(cleanup, scratch, [commands(copy) for copy in range(COPIES)])
        time.sleep(PERIOD)  # Until its first window, CUPTI costs less.
        for copy in range(COPIES):
            for name in ["wavetap", "floor"]:
                pair = [started[name][copy], started[f"{name}-twin"][copy]]
                own_ms, bare_ms = pool.map(mean_step_of_a_period, pair)
                ratios[name].append(own_ms / bare_ms)

    for name, values in ratios.items():
        print(f"  {name:<8} {spread(values, 3)} x bare")
    kernels = [kernel_count(scratch / f"out{copy}") for copy in range(COPIES)]
    print(f"  {spread(kernels, 0)} kernels recorded")
    verdict("1.03 times bare", statistics.median(ratios["wavetap"]) <= 1.03 and min(kernels) > 0)


def mean_step_of_a_period(trainer: socket.socket) -> float:
    began, steps = time.monotonic(), 0
    while time.monotonic() < began + PERIOD:
        ask(trainer, STEPS)
        steps += STEPS
    return (time.monotonic() - began) / steps * 1e3


def kernel_count(recording: Path) -> float:
    return float(json.loads(run(WAVETAP, "analyze", "--json", recording))["kernels"]["count"])


def attach(scratch: Path) -> None:
    """train.py's step after 20 attaches over that before, beside processes that were left alone"""
    modes, tools = ["eager", "graph"], ["nothing", "floor", "wavetap"]
    kinds = [(mode, tool) for mode in modes for tool in tools]
    run(WORKLOADS / "build-floor", scratch / "floor.so")
    program = ["env", "MODE=kms", sys.executable, WORKLOADS / "train.py"]
    commands = {f"{mode}-{tool}": [*program, scratch / f"{mode}-{tool}", mode] for mode, tool in kinds}

    def cycle(control: socket.socket, floor: socket.socket, target: socket.socket) -> None:
        pid = int(ask(target, "pid"))
        command = [WAVETAP, "attach", "-p", pid, "-o", scratch / str(pid), "--duration", 0.2, "-f", "none"]
        for _ in range(20):
            attached = pool.submit(run, *command)
            # A step gets slower as the model trains, so all three take the same number.
            while not attached.done():
                for trainer in [control, floor, target]:
                    ask(trainer, 1)
            attached.result()
            report = run(WAVETAP, "analyze", "--json", scratch / str(pid))
            assert json.loads(report)["kernels"]["count"] > 0 and "not finalised" not in report
            assert ask(floor, scratch / "floor.so") > 0 and ask(control, 3) and ask(target, 3)

    with ExitStack() as cleanup, ThreadPoolExecutor(4 * COPIES) as pool:
        started = start_trainers(cleanup, scratch, [commands] * COPIES)
        before = take_turns(started, 2 * ROUNDS, 3)
        triples = [three for mode in modes for three in zip(*(started[f"{mode}-{tool}"] for tool in tools))]
        for done in [pool.submit(cycle, *three) for three in triples]:
            done.result()
        after = take_turns(started, 2 * ROUNDS, 3)

    changes = {name: [new / old for new, old in zip(after[name], before[name])] for name in started}
    for mode, tool in kinds:
        drift = statistics.mean(changes[f"{mode}-nothing"])
        ratios = [change / drift for change in changes[f"{mode}-{tool}"]]
        print(f"  {mode}, {tool:<8} {spread(ratios, 3)}")
        if tool == "wavetap":
            verdict("back within 1%", statistics.median(ratios) <= 1.01)


def launch(scratch: Path) -> None:
    """launch.cu: nanoseconds a launch, and seconds from its exit to a finished SQLite file"""
    run("nvcc", "-O2", "-arch=native", WORKLOADS / "launch.cu", "-o", scratch / "launch")
    program = ["sh", "-c", '"$0" && date +exit=%s.%N', scratch / "launch"]

    def with_nsys(turn: int) -> str:
        report = scratch / f"nsys{turn}"
        output = run(*under_nsys(report), *program)
        if not report.with_suffix(".nsys-rep").exists():
            run(os.environ["NSYS_IMPORTER"], "-i", report.with_suffix(".qdstrm"))
        run(
            NSYS,
            "export",
            "-t",
            "sqlite",
            "-o",
            report.with_suffix(".sqlite"),
            report.with_suffix(".nsys-rep"),
        )
        return output

    tools = {
        "bare": lambda _: run(*program),
        "floor": lambda _: run(*under_floor(scratch, "kms"), *program),
        "wavetap": lambda turn: run(*recorded(scratch / f"out{turn}", *program)),
        **({"nsys": with_nsys} if NSYS else {}),
    }
    costs, waits = defaultdict(list), defaultdict(list)
    for turn in range(5):
        for name, tool in tools.items():
            output = tool(turn)
            waits[name].append(time.time() - figure("exit", output))
            costs[name].append(figure("ns_per_launch", output))
    for name in tools:
        wait = f", finished after {spread(waits[name])} s" if name in ["wavetap", "nsys"] else ""
        print(f"  {name:<8} {spread(costs[name], 0)} ns{wait}")
    verdict("1 s or less", statistics.median(waits["wavetap"]) <= 1)


def memory(scratch: Path) -> None:
    """peak resident MiB while a graph of 1,000 kernels replays, with the journal and summary"""
    program = scratch / "cases"
    run(
        "nvcc",
        "-O2",
        "-arch=native",
        WORKLOADS.parents[1] / "tests/gpu/programs/cases.cu",
        "-lcuda",
        "-o",
        program,
    )
    floor, _ = peak_memory([*under_floor(scratch, "kms"), program, "replay", 1000, 2000, 0])
    print(f"  program under the floor: {floor:.0f} MiB")
    for replays in [10_000, 100_000]:
        own, child = peak_memory(
            recorded(scratch / "out", program, "replay", 1000, replays, 0, formats="none")
        )
        print(f"  {replays * 1000:>11,} kernels: program {child:.0f} MiB, wavetap {own:.0f} MiB", flush=True)
    verdict(
        "under 64 MiB over the floor in the program, and 256 MiB in wavetap", child - floor < 64 and own < 256
    )


def counters(scratch: Path) -> None:
    """stream.cu: seconds until the same counters are on disk, each tool in turn"""
    program, out = scratch / "stream", scratch / "out"
    run("nvcc", "-O2", "-arch=native", WORKLOADS / "stream.cu", "-o", program)
    ours: list[object] = [WAVETAP, "run", "--counters", "-o", out, "--", program]
    run(*ours)
    metrics = ",".join(json.loads(run(WAVETAP, "analyze", "--json", out))["counters"]["totals"])
    # Locking the clocks would change the GPU's settings, and only add to its time.
    ncu = ["ncu", "--clock-control", "none", "--metrics", metrics, "-f", "-o", scratch / "ncu", program]
    commands: dict[str, Sequence[object]] = {"bare": [program], "wavetap": ours, "ncu": ncu}
    times = defaultdict(list)
    for _ in range(COPIES):
        for name, command in commands.items():
            began = time.monotonic()
            run(*command)
            times[name].append(time.monotonic() - began)
    for name, seconds in times.items():
        print(f"  {name:<8} {spread(seconds)} s")
    ratio = statistics.median(times["wavetap"]) / statistics.median(times["ncu"])
    verdict(f"half of Nsight Compute's time, at {ratio:.2f} x", ratio <= 0.5)


if __name__ == "__main__":
    main(
        {job.__name__: job for job in [train, periodic, attach, launch, counters, memory]},
        long=["memory"],
    )
