"""The agent under LD_PRELOAD, with rocprofv3's variables and no wavetap command."""

import json
import signal

import pytest
from support.files import column, names, rows
from support.wavetap import Recording, execute, wait_until, wavetap

KERNELS = {"ROCPROF_KERNEL_TRACE": "1", "ROCPROF_OUTPUT_FILE_NAME": "out"}


@pytest.fixture
def preloaded(tmp_path):
    agent = json.loads(wavetap("check", "--json").stdout)["agent"]

    def preloaded(*command, status=0, **variables):
        # With no pipe to wait on, the files must be whole the moment the program has ended.
        with open(tmp_path.with_suffix(".log"), "w+") as log:
            options = {"capture_output": False, "stdout": log, "stderr": log, "cwd": tmp_path}
            result = execute(*command, env={"LD_PRELOAD": agent, **variables}, **options)
            log.seek(0)
            said = log.read()
        assert result.returncode == status, said
        return said

    return preloaded


def test_traces_and_names_come_from_the_variables(preloaded, rocm, tmp_path):
    said = preloaded(
        rocm,
        "every_kind",
        ROCPROF_KERNEL_TRACE="1",
        ROCPROF_HSA_API_TRACE="true",
        ROCPROF_HSA_IMAGE_EXT_API_TRACE="0",
        ROCPROF_MARKER_API_TRACE="ON",
        ROCPROF_DEMANGLE_KERNELS="0",
        ROCPROF_OUTPUT_PATH="folder",
        ROCPROF_OUTPUT_FILE_NAME="p%pid%",
        ROCPROF_OUTPUT_FORMAT="CSV,rocpd",
    )
    stem = "folder/p" + said.split()[1]
    endings = [
        "agent_info.csv",
        "hsa_api_trace.csv",
        "kernel_trace.csv",
        "marker_api_trace.csv",
        "results.db",
    ]
    assert names(tmp_path) == [f"{stem}.wtap", *(f"{stem}_{ending}" for ending in endings)]
    assert column(tmp_path / f"{stem}_kernel_trace.csv", "Kernel_Name")[1:] == ["tick.kd"] * 2
    domains = set(column(tmp_path / f"{stem}_hsa_api_trace.csv", "Domain"))
    assert domains == {"HSA_CORE_API", "HSA_AMD_EXT_API", "HSA_FINALIZE_EXT_API"}


def test_nvidia(preloaded, cuda, tmp_path):
    preloaded(cuda, "every_kind", **KERNELS)
    assert Recording(tmp_path).one("select count(*) from kernels") == 3


@pytest.mark.parametrize(("ending", "status"), [("failure", 7), ("_exit", 0), ("exec", 0)])
def test_the_files_are_whole_when_the_program_ends(preloaded, rocm, tmp_path, ending, status):
    preloaded(rocm, "ends", ending, status=status, **KERNELS)
    assert Recording(tmp_path).one("select count(*) from kernels") == 100


def test_a_killed_program_keeps_its_recording(preloaded, rocm, tmp_path):
    preloaded(rocm, "ends", "killed", status=-signal.SIGKILL, **KERNELS)
    wait_until((tmp_path / "out_results.db").exists)
    assert Recording(tmp_path).one("select count(*) from kernels") == 100


def test_a_shells_children_share_its_recording(preloaded, rocm, tmp_path):
    script = f"{rocm} launches 1; {rocm} launches 2 & wait"
    preloaded("bash", "-c", script, ROCPROF_OUTPUT_FORMAT="csv", **KERNELS)
    assert len(rows(tmp_path / "out_kernel_trace.csv")) == 3


def test_a_program_with_no_events_leaves_nothing(preloaded, tmp_path):
    assert (preloaded("true", ROCPROF_KERNEL_TRACE="1"), preloaded("true"), [*tmp_path.iterdir()]) == (
        "",
        "",
        [],
    )


def test_a_later_command_finds_the_files_where_they_were(preloaded, rocm):
    preloaded(rocm, "launches", 2, ROCPROF_OUTPUT_FORMAT="csv", **KERNELS)
    assert preloaded("grep", "-c", "tick", "out_kernel_trace.csv", **KERNELS) == "2\n"


def test_a_wrong_variable_is_named_and_the_program_runs(preloaded, rocm, tmp_path):
    said = preloaded(rocm, "ends", "failure", status=7, ROCPROF_OUTPUT_FORMAT="xml", **KERNELS)
    assert "runs unprofiled: ROCPROF_OUTPUT_FORMAT: invalid value 'xml'" in said and names(tmp_path) == []
