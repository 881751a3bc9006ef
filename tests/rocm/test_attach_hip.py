"""Attaching to a HIP program that is running. Its HSA must be built with rocprofiler-register."""

import time

import pytest
from support.wavetap import wait_until

ATTACHABLE = {"ROCP_TOOL_ATTACH": "1"}


def lost(recording):
    """The emulator's threads poll, and switch faster than wavetap reads."""
    return {row["cause"] for row in recording.report["lost"]["by_cause"]} - {"context_switches"}


def has_whole_steps(recording):
    kernels, steps = recording.calls("kernels"), recording.by_name("markers")["step"]
    assert not lost(recording) and steps["calls"] > 5, recording.said
    assert kernels["tick"] == pytest.approx(2 * kernels["scale"], abs=2)
    # Ranges are seen some time before the SDK has started, and launches are not.
    launches = recording.calls("api").get("hipLaunchKernel", 0)
    return steps["kernels"] >= max(launches - 6, 15)


def test_each_attach_has_its_own_settings(start, cases):
    target = start(cases, "serve", env=ATTACHABLE)
    for _ in range(3):
        plain = target.attach(seconds=1)
        copies = target.attach("--trace", "copy,hsa", seconds=1)
        kernels = target.attach("--trace", "kernel,marker", seconds=1)
        assert has_whole_steps(plain) and has_whole_steps(kernels)
        assert copies.report["kernels"]["count"] == 0 < copies.report["copies"]["count"] and not lost(copies)
        assert kernels.report["copies"]["count"] == 0 and not kernels.calls("api")
        assert "hsa_signal_store_screlease" in copies.calls("api").keys() - plain.calls("api")
    assert not target.own_threads() and target.last_words() == "sound"


def test_a_queue_that_is_made_after_the_first_attach(start, cases):
    target = start(cases, "serve", env=ATTACHABLE)
    first = target.attach(seconds=1)
    print("move", file=target.process.stdin, flush=True)
    target.expect("moved")
    second = target.attach(seconds=1)
    assert has_whole_steps(first) and has_whole_steps(second) and target.last_words() == "sound"


def test_a_killed_wavetap_and_then_a_program_that_ends(start, cases):
    target = start(cases, "serve", env=ATTACHABLE)
    with target.attached():
        wait_until(lambda: len(target.own_threads()) == 2)
        time.sleep(1)
    wait_until(lambda: not target.own_threads())
    with target.attached() as wavetap:
        time.sleep(2)
        assert target.last_words() == "sound" and has_whole_steps(wavetap.finish())


def test_a_program_that_first_uses_the_gpu_after_the_attach(start, cases):
    target = start(cases, "serve-late", env=ATTACHABLE, says="waiting")
    with target.attached() as wavetap:
        time.sleep(0.5)
        target.proceed()
        target.expect("ready")
        time.sleep(2)
        assert target.last_words() == "sound"
        recording = wavetap.finish()
    assert has_whole_steps(recording) and "ROCP_TOOL_ATTACH" not in recording.said


def test_a_program_that_has_not_used_the_gpu(start, cases):
    assert "has used the GPU" in start(cases, "serve-late", env=ATTACHABLE, says="waiting").attach().said


def test_without_its_variable_the_cpu_side_is_recorded(start, cases):
    target = start(cases, "serve")
    recording = target.attach(seconds=1)
    assert "without ROCP_TOOL_ATTACH=1" in recording.said and recording.report["kernels"]["count"] == 0
    assert recording.calls()["step"] > 5 and recording.report["waits"]["total_ns"] > 0
    assert target.last_words() == "sound"
