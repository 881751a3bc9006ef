"""From the GPU's idle time and kernels back to lines of code."""

import sys
from pathlib import Path

import pytest
from pytest import approx
from support.stacks import line_of
from support.wavetap import execute

PROGRAM = Path(__file__).parent / "programs" / "torch_host.py"


def line(comment):
    return f"torch_host.py:{line_of(PROGRAM, '# ' + comment)})"


def causes(recording):
    return {finding["kind"]: finding["cause"] for finding in recording.report["findings"]}


@pytest.mark.parametrize(
    ("fault", "kind", "comment"),
    [
        ("collate", "idle_gpu", "collate"),
        ("sleep", "idle_gpu", "sleep"),
        ("workers", "idle_gpu", "sleep"),
        ("item", "needless_sync", "item"),
    ],
)
def test_the_finding_names_the_planted_line(record, fault, kind, comment):
    recording = record(sys.executable, PROGRAM, fault)
    assert line(comment) in causes(recording)[kind]
    assert recording.report["samples"]["truncated"] < recording.report["samples"]["count"] / 20


def test_the_repaired_loop_with_launch_stacks_and_telemetry(record):
    recording = record(sys.executable, PROGRAM, "none", flags=["--launch-stacks", "--profile", "gpu"])
    assert not {"idle_gpu", "needless_sync"} & set(causes(recording)) and recording.lost == 0
    places = recording.report["launch_stacks"]["by_place"]
    assert sum(total["kernels"] for total in places) == recording.report["kernels"]["count"]
    kernels = {total["place"]["code"]: total["kernels"] for total in places}
    assert kernels[f"main ({line('step')}"] == 150 and kernels[f"main ({line('forward')}"] >= 6 * 150
    assert "[truncated]" not in [branch["name"] for branch in recording.report["launch_stacks"]["tree"]]

    tracks = {track["name"]: track for track in recording.report["telemetry"]}
    asked = execute(
        "nvidia-smi", "--query-gpu=temperature.gpu,power.limit", "--format=csv,noheader,nounits", "-i", 0
    )
    temperature, most_power = map(float, asked.stdout.split(","))
    assert (
        tracks["GPU 0 temperature"]["mean"] == approx(temperature, abs=15) and tracks["GPU 0 use"]["max"] > 80
    )
    assert 50 < tracks["GPU 0 power"]["max"] < 1.2 * most_power and tracks["GPU 0 memory"]["max"] > 5e8
