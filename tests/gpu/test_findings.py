"""Each fault is planted in a small program. It must be found, and its repaired twin must be clean."""

import json
import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.wavetap import Recording, execute, wavetap

# With a pattern for its cause.
FAULTS = {
    "hot_kernel": "step",
    "idle_gpu": "load_batch",
    "launch_bound": "step",
    "pageable_copies": "step",
    "copy_bound": "step",
    "spills": "step",
    "needless_sync": 'cudaStreamSynchronize .*in "check_loss"',
    "allocation_in_loop": "workspace",
    "exposed_communication": "ncclDevKernel_AllReduce",
    "slow_steps": "checkpoint",
}


def causes(recording):
    return {finding["kind"]: finding["cause"] for finding in recording.report["findings"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_twin_is_clean(record, faults, fault):
    planted, repaired = (causes(record(faults, fault, twin)) for twin in ["planted", "repaired"])
    assert re.search(FAULTS[fault], planted.get(fault, "")), planted
    assert repaired == {}


def test_a_host_that_runs_ahead_has_no_slow_steps(record, faults):
    assert causes(record(faults, "runs_ahead", "repaired")) == {}


def test_the_gate_tells_a_change_from_noise(record, faults):
    first, again, slower = (
        record(faults, "hot_kernel", twin).folder for twin in ["repaired", "repaired", "planted"]
    )
    assert wavetap("diff", first, again, "--fail-over", 5).returncode == 0
    result = wavetap("diff", first, slower, "--fail-over", 5, "--json")
    changed = [
        kernel["name"] for kernel in json.loads(result.stdout)["kernels"] if kernel["verdict"] != "same"
    ]
    assert (result.returncode, changed) == (1, ["void layer<10>(long)"])


def test_an_item_in_a_pytorch_trace_is_traced_to_its_line(tmp_path):
    for twin in ["planted", "repaired"]:
        result = execute(
            sys.executable,
            Path(__file__).parent / "programs" / "torch_faults.py",
            tmp_path / f"{twin}.json",
            twin,
        )
        assert result.returncode == 0, result.stderr
    planted, repaired = (causes(Recording(tmp_path / f"{twin}.json")) for twin in ["planted", "repaired"])
    assert (
        "aten::item at " in planted["needless_sync"]
        and "torch_faults.py(8): log_loss" in planted["needless_sync"]
    )
    assert "needless_sync" not in repaired


@pytest.mark.parametrize(
    ("fault", "twin"), [("needless_sync", "planted"), ("pageable_copies", "planted"), ("graph", "repaired")]
)
def test_an_export_of_nsight_systems(faults, nsys, tmp_path, fault, twin):
    options = ["-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "--cuda-memory-usage=true"]
    execute(nsys, "profile", *options, "-o", tmp_path / "run", faults, fault, twin)
    # The copy of nsys in Nsight Compute cannot find its importer.
    if not (tmp_path / "run.nsys-rep").exists():
        execute(os.environ["NSYS_IMPORTER"], "-i", tmp_path / "run.qdstrm")
    result = execute(
        nsys, "export", "--type", "sqlite", "-o", tmp_path / "run.sqlite", tmp_path / "run.nsys-rep"
    )
    assert result.returncode == 0, result.stderr
    recording = Recording(tmp_path / "run.sqlite")
    table = "KERNEL" if twin == "planted" else "GRAPH_TRACE"
    with closing(sqlite3.connect(recording.folder)) as database:
        totals = database.execute(
            f"select count(*), sum(end - start) from CUPTI_ACTIVITY_KIND_{table}"
        ).fetchone()
    kernels = recording.report["kernels"]
    assert (kernels["count"], kernels["total_ns"]) == totals and recording.calls()["step"] == 60
    assert (
        recording.report["devices"][0]["name"].startswith("NVIDIA")
        and recording.report["allocations"]["count"] > 0
    )
    assert (
        re.search(FAULTS[fault], causes(recording)[fault])
        if fault in FAULTS
        else "idle_gpu" not in causes(recording)
    )
    assert "nsys export" in wavetap("analyze", tmp_path / "run.nsys-rep").stderr
