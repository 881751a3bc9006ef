"""Attaching to programs on the stand-in GPUs. tests/gpu and tests/rocm do so on the vendors' own software."""

import time

import pytest
from pytest import approx
from support.wavetap import wait_until


def has_whole_steps(recording, steps_without_gpu=2):
    kernels, steps = recording.calls("kernels"), recording.by_name("markers")["step"]
    assert (
        recording.lost == 0 and steps["calls"] > 20 and kernels["tick"] == approx(3 * kernels["node"], abs=4)
    )
    assert steps["kernels"] == approx(4 * steps["calls"], abs=4 * steps_without_gpu)
    return recording.report["devices"][0]["name"] == "Stand-in GPU"


def wait_for_cupti(target):
    wait_until(lambda: "wavetap-flush\n" in target.own_threads())


def proceed_once_traced(target):
    wait_for_cupti(target)
    time.sleep(0.1)
    target.proceed()


def test_cupti_is_started_and_finalised_at_each_attach(start, cuda):
    target = start(cuda, "serve")
    first, second = target.attach(), target.attach("--trace", "copy,cuda-all")
    third = target.attach("--launch-stacks")
    assert has_whole_steps(first) and has_whole_steps(third) and third.report["launch_stacks"]["by_place"]
    assert second.report["kernels"]["count"] == 0 < second.report["memsets"]["count"]
    assert "cudaGetDevice" in second.calls("api") and not {"cudaGetDevice", "cuLaunchKernel"} & set(
        third.calls("api")
    )
    assert not target.own_threads() and target.last_words() == "3 0"


def test_a_graph_is_traced_until_cupti_is_finalised(start, cuda):
    target = start(cuda, "serve", "graph")
    first, allocations, last = target.attach(), target.attach("--trace", "alloc"), target.attach()
    assert has_whole_steps(first) and has_whole_steps(last) and last.report["graphs"]
    assert not any("not finalised" in recording.said for recording in [first, allocations, last])
    with target.attached():
        wait_for_cupti(target)
        time.sleep(0.2)
    wait_until(lambda: not target.own_threads())
    assert target.last_words() == "4 0"


@pytest.mark.parametrize(
    ("case", "cause"), [("graph on threads", "several threads"), ("after another profiler", "traced earlier")]
)
def test_cupti_is_only_switched_off_where_a_graph_could_break(start, cuda, case, cause):
    target = start(cuda, "serve", case)
    for recording in [target.attach(), target.attach()]:
        assert cause in recording.said and recording.lost == 0 < recording.report["kernels"]["count"]
        assert "wrong launches" not in recording.said
    assert target.last_words() == "0 0"


def test_a_graph_that_rests_at_one_detach_rules_out_finalising_at_the_next(start, cuda):
    target = start(cuda, "serve", "graph that rests")
    with target.attached("--duration", "1") as wavetap:
        proceed_once_traced(target)
        target.expect("ready")
        assert "no launch of a CUDA graph came in time" in wavetap.finish().said
    target.proceed()
    target.expect("ready")
    assert "traced earlier" in target.attach().said and target.last_words() == "0 0"


def test_a_detach_during_a_long_call_is_owned_up_to_and_mended_by_the_next(start, cuda):
    target = start(cuda, "serve", "long wait")
    with target.attached("--duration", "0.5") as wavetap:
        proceed_once_traced(target)
        assert "no CUDA call came in time" in wavetap.finish().said
    target.expect("ready")
    second, third = target.attach(), target.attach()
    assert "wrong launches" in second.said and "wrong launches" not in third.said and has_whole_steps(third)


def test_an_idle_program_is_left_after_a_time_limit(start, cuda):
    target = start(cuda, "serve", "idle")
    assert "not finalised" in target.attach().said and target.last_words() == "0 0"


def test_an_old_cupti_is_only_switched_off(start, build_on_standin):
    target = start(build_on_standin(12), "serve")
    assert (
        has_whole_steps(target.attach()) and has_whole_steps(target.attach()) and target.last_words() == "0 0"
    )


@pytest.mark.parametrize(("case", "last_words"), [("late", "0 1"), ("own profiler", "0 1 0")])
def test_a_program_that_starts_cuda_or_its_own_profiler_and_exits(start, cuda, case, last_words):
    target = start(cuda, "serve", case)
    with target.attached() as wavetap:
        if case == "late":
            time.sleep(0.2)
            target.proceed()
            target.expect("ready")
        time.sleep(0.6)
        assert target.last_words() == last_words and has_whole_steps(wavetap.finish(), 200)


def test_cupti_is_finalised_when_wavetap_is_killed(start, cuda):
    target = start(cuda, "serve")
    with target.attached():
        wait_for_cupti(target)
    wait_until(lambda: not target.own_threads())
    assert has_whole_steps(target.attach()) and target.last_words() == "2 0"


def test_amd_takes_new_settings_at_each_attach(start, rocm, rocm_libraries):
    target = start(rocm, "serve", env={**rocm_libraries, "ROCP_TOOL_ATTACH": "1"})
    first, second, third = target.attach(), target.attach("--trace", "copy,hip-all"), target.attach()
    for recording in [first, third]:
        steps, tick = recording.by_name("markers")["step"], recording.by_name("kernels")["tick"]
        assert steps["kernels"] == approx(2 * steps["calls"], abs=4) and steps["calls"] > 20
        assert (
            recording.lost == 0 and tick["registers"] == 40 and "hipGetDevice" not in recording.calls("api")
        )
    assert second.report["kernels"]["count"] == second.lost == 0 < second.report["copies"]["count"]
    assert "hipGetDevice" in second.calls("api") and target.last_words() == "clean"


@pytest.mark.parametrize("ends", ["before it", "during it"])
def test_amd_work_that_outlasts_one_attach_costs_the_next_nothing(start, rocm, rocm_libraries, ends):
    target = start(rocm, "serve_slowly", env={**rocm_libraries, "ROCP_TOOL_ATTACH": "1"})
    with target.attached("--duration", "0.5") as wavetap:
        wait_until(lambda: len(target.own_threads()) == 2)
        target.proceed()
        assert wavetap.finish().lost == 1
    if ends == "before it":
        target.expect("ready")
    second = target.attach(seconds=0.5 if ends == "before it" else 2)
    assert second.lost == 0 and list(second.calls("kernels")) == ["tick"]


def test_amd_without_its_variable_gets_the_cpu_side_and_the_reason(start, rocm, rocm_libraries):
    target = start(rocm, "serve", env=rocm_libraries)
    recording = target.attach()
    assert "without ROCP_TOOL_ATTACH=1" in recording.said and recording.report["kernels"]["count"] == 0
    assert (
        recording.calls()["step"] > 20
        and recording.report["waits"]["total_ns"] > 0
        and target.last_words() == "clean"
    )
