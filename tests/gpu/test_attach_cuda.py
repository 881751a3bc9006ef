"""Attaching to a PyTorch loop that is running."""

import sys
import time
from pathlib import Path

import pytest
from support.wavetap import wait_until

PROGRAM = [sys.executable, "-Wignore", Path(__file__).parent / "programs" / "torch_serve.py"]


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_20_cycles_each_have_kernels(start, mode):
    target = start(*PROGRAM, mode)
    for turn in range(20):
        recording = target.attach("-f", "none", *["--launch-stacks"][: turn % 2], seconds=0.2)
        step, kernels = recording.by_name("markers")["step"], recording.calls("kernels")
        assert step["kernels"] > 10 * step["calls"] > 50 and any("gemm" in name for name in kernels)
        assert recording.lost == 0 and ("not finalised" in recording.said) == (mode == "graph"), (
            recording.said
        )
        assert bool(recording.report["graphs"]) == (mode == "graph")
    assert not target.own_threads() and target.last_words() == "sound"


def test_a_killed_wavetap_and_then_a_program_that_ends(start):
    target = start(*PROGRAM, "graph")
    with target.attached():
        time.sleep(2)
    wait_until(lambda: not target.own_threads())
    with target.attached() as wavetap:
        time.sleep(2)
        assert target.last_words() == "sound" and wavetap.finish().report["kernels"]["count"] > 100
