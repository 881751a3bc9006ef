"""`--every`, on the stand-in GPUs. The programs themselves say when they are traced."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest import approx
from support.wavetap import Recorder, wait_until, wavetap

LENGTH, STRIDE = 0.5, 3.6
PERIODIC = ["--duration", LENGTH, "--every", STRIDE, "--frequency", 1000, "--profile", "cpu,memory"]


def clocks(*pids):
    return sum(Path(f"/proc/{pid}/maps").read_text().count("perf_event") for pid in pids)


def wake_ups(pid):
    lines = [line for file in Path(f"/proc/{pid}/task").glob("*/status") for line in file.open()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))


def follow_two_windows(program, recorder_pid, program_pid):
    """Returns in the second rest, with how often wavetap woke in a second of the first."""
    program.expect("on")
    program.expect("off")
    wait_until(lambda: clocks(recorder_pid, program_pid) == 0, seconds=2)
    before, began = wake_ups(recorder_pid), time.monotonic()
    time.sleep(1)
    rate = (wake_ups(recorder_pid) - before) / (time.monotonic() - began)
    program.expect("on")
    program.expect("off")
    return rate


def check_two_windows(recording):
    origin = recording.report["recording"]["origin_ns"]

    def windows(query):
        times = [(time - origin) / 1e9 for [time] in recording.sql(query)]
        assert all(time % STRIDE < LENGTH + 0.02 for time in times), query
        return [sum(time // STRIDE == window for time in times) for window in range(3)]

    kernels = windows("select start from kernels where name like 'tick%'")
    assert kernels[1] > 5 and kernels[2] == 0
    assert {loss["cause"] for loss in recording.report["lost"]["by_cause"]} <= {"context_switches"}
    assert windows("select start from regions where name = 'step'")[1] == approx(kernels[1], abs=2)
    assert (
        recording.one("select count(*) - count(distinct stack_id) from kernels where name like 'tick%'") == 0
    )
    assert windows("select timestamp from rocpd_sample")[1] > 0
    assert recording.one("select max(end - start) from regions") < LENGTH * 1e9
    assert "cuLaunchKernel" not in recording.calls("api")

    second = wavetap("analyze", "--json", "--start", f"{STRIDE}s", recording.folder)
    report = json.loads(second.stdout)
    assert 0 < report["samples"]["total_ns"] < 1.1 * LENGTH * 1e9 and report["telemetry"]
    assert any(
        function["name"] == "work_and_tell" and function["self_ns"]
        for function in report["samples"]["by_name"]
    )


def test_all_is_off_between_windows_and_on_again_in_the_next(tmp_path, start, cuda, rocm):
    def launched(name, *command):
        with Recorder(tmp_path / name).running(*command, flags=PERIODIC) as running:
            running.expect("ready")
            children = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
            assert follow_two_windows(running, running.pid, children[-1]) < 40
            recording = running.finish()
        check_two_windows(recording)
        return recording.stdout

    def attached(name, target):
        target.recorder = Recorder(tmp_path / name)
        with target.attached(*PERIODIC) as running:
            assert follow_two_windows(target, running.pid, target.pid) < 80
            running.proceed()
            recording = running.finish()
        check_two_windows(recording)
        return target.last_words()[-3:], "not finalised" in recording.said

    plain, with_graph = start(cuda, "switched"), start(cuda, "switched", "graph")
    with ThreadPoolExecutor(4) as pool:
        outcomes = [
            pool.submit(launched, "cuda", cuda, "switched", "graph"),
            pool.submit(launched, "rocm", rocm, "switched"),
            pool.submit(attached, "plain", plain),
            pool.submit(attached, "graph", with_graph),
        ]
    # Times finalised, and whether CUPTI still has a subscriber.
    assert [outcome.result() for outcome in outcomes] == ["0 1\n", "", ("1 0", False), ("0 0", True)]


def test_shares_are_of_the_time_in_the_windows(record):
    recording = record("sleep", 1.9, flags=["--duration", 0.2, "--every", 1])
    assert recording.report["recording"]["recorded_ns"] == approx(0.4e9, rel=0.5)
    assert " recorded in windows over " in recording.said


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--every 20", 2, "--duration"),
        ("--every 1 --duration 1", 2, "longer than --duration"),
        ("--every 2 --duration 1", 0, "stays on"),
    ],
)
def test_periods_that_make_no_sense(record, flags, status, words):
    assert words in record("true", flags=flags.split(), status=status).said
