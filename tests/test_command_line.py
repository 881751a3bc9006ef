import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import FIXTURES
from support.wavetap import EXECUTABLE, Recording, wait_until, wavetap


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_default_folder_and_its_privacy(markers, tmp_path):
    for _ in range(2):
        assert wavetap("run", markers, "flood", 1, cwd=tmp_path).returncode == 0
    folders = list((tmp_path / "wavetap-output").iterdir())
    assert [names(folder) for folder in folders] == [["marker_cases.wtap", "marker_cases_results.db"]] * 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))
    assert "adds up 2 separate runs" in wavetap("analyze", tmp_path).stdout


@pytest.mark.parametrize(
    ("formats", "suffixes"), [("none", []), ("Perfetto,rocpd,rocpd", [".db", ".pftrace"])]
)
def test_formats(record, formats, suffixes):
    folder = record("true", flags=["-f", formats]).folder
    assert sorted(path.suffix for path in folder.iterdir()) == [*suffixes, ".wtap"]


def test_an_earlier_recording_moves_aside(markers, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for count in [1, 2, 3]:
        wavetap("run", "-o", tmp_path, "--", markers, "flood", count)
    assert names(tmp_path) == ["marker_cases.wtap", "marker_cases_results.db", "notes.txt", "previous"]
    assert Recording(tmp_path).calls() == {"work": 3}
    earlier = [Recording(folder) for folder in (tmp_path / "previous").iterdir()]
    assert sorted((each.calls()["work"], each.one("select count(*) from regions")) for each in earlier) == [
        (1, 1),
        (2, 2),
    ]


def test_a_database_with_no_journal_is_not_overwritten(tmp_path):
    (tmp_path / "true_results.db").write_text("mine")
    wavetap("run", "-o", tmp_path, "true")
    assert [file.read_text() for file in tmp_path.glob("previous/*/*")] == ["mine"]


def test_a_folder_in_use_is_refused(record, markers):
    with record.running(markers, "floods_when_told") as running:
        running.expect("ready")
        result = wavetap("run", "-o", running.folder, "true")
    assert result.returncode == 1 and "still recording" in result.stderr


def test_ranks_of_one_launch_share_a_folder(markers, tmp_path):
    def launch(rank, count):
        job = {"SLURM_JOB_ID": "12", "SLURM_STEP_ID": "0", "SLURM_PROCID": str(rank)}
        return wavetap("run", "-o", tmp_path, "--", markers, "flood", count, env=job).returncode

    for count in [10, 7]:  # The second launch has the same ids, and must not be added to the first.
        with ThreadPoolExecutor() as ranks:
            assert list(ranks.map(launch, range(4), [count] * 4)) == [0] * 4
        processes = Recording(tmp_path).report["processes"]
        assert [(row["rank"], row["markers"]) for row in processes] == [(rank, count) for rank in range(4)]

    assert (
        wavetap("convert", tmp_path, "-o", tmp_path / "all").stdout == f"{tmp_path}/all/merged_results.db\n"
    )
    assert Recording(tmp_path / "all").sql("select count(*), count(distinct pid) from regions") == [(28, 4)]


def test_a_journal_counts_once(tmp_path):
    journal = FIXTURES / "v1-cuda.wtap"
    shutil.copy(journal, tmp_path / "COPY.WTAP")
    assert (
        wavetap("analyze", "--json", journal, tmp_path, journal).stdout
        == wavetap("analyze", "--json", tmp_path).stdout
    )


def test_the_environment_is_not_recorded(record):
    recording = record("true", env={"API_TOKEN": "secret", "CUDA_VISIBLE_DEVICES": "1"})
    assert json.loads(recording.one("select environment from rocpd_info_process")) == {
        "CUDA_VISIBLE_DEVICES": "1"
    }


def test_a_quoted_command_is_split(record, tmp_path):
    assert record("printf '%s|' one 'two three' \\$HOME").stdout == "one|two three|$HOME|"
    assert record("NAME='a b' printenv NAME").stdout == "a b\n"
    spaced = Path(shutil.copy("/usr/bin/pwd", tmp_path / "with space"))
    assert record(spaced, cwd="/").stdout == "/\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["run"],
        ["run", "--trace", "kernal", "true"],
        ["run", "--duration", "-1", "true"],
        ["run", "--duration", "0", "true"],
        ["run", "--delay", "nan", "true"],
        ["run", "-f", "none,rocpd", "true"],
        ["run", "--no-such-option", "true"],
        ["run", "echo 'unclosed"],
        ["run", "echo a | cat"],
        ["convert", "-f", "none", FIXTURES],
        ["analyze"],
    ],
)
def test_wrong_usage(tmp_path, arguments):
    result = wavetap(*arguments, cwd=tmp_path)
    assert result.returncode == 2 and "error:" in result.stderr and not names(tmp_path)


def test_delay_and_duration(record, markers):
    recording = record(markers, "ticks", 150, flags=["--delay", 0.4, "--duration", 0.5])
    assert 10 < recording.calls()["tick"] <= 50
    assert recording.by_name("markers")["whole run"]["total_ns"] == 500_000_000
    assert (recording.report["recording"]["delay_ns"], recording.report["recording"]["duration_ns"]) == (
        4e8,
        5e8,
    )


def test_the_files_come_when_the_duration_ends_and_the_program_runs_on(record, markers):
    with record.running(markers, "floods_when_told", flags=["--duration", 1]) as running:
        running.expect("ready")
        wait_until(lambda: list(running.folder.glob("*_results.db")))
        running.proceed()
        recording = running.finish()
    assert (recording.status, recording.stdout, recording.calls()) == (5, "finished\n", {"before": 1000})
    assert "died" not in recording.said


def test_an_empty_result_says_why(record, markers):
    assert "ended before --delay" in record(markers, "flood", 1, flags=["--delay", 30]).said
    assert "no ROCTx or NVTX call came" in record("true").said
    assert (
        "markers were recorded: they were not asked for"
        in record(markers, "flood", 1, flags=["--trace", "kernel"]).said
    )
    assert "no process started CUDA or ROCm" in record("true", flags=["--trace", "hip,kernel"]).said


def test_json_has_every_fixed_key_when_empty(record):
    report = record("true").report
    fixed = {
        "kernels": {"count": 0, "total_ns": 0, "union_ns": 0, "span_ns": 0, "by_name": []},
        "copies": {"count": 0, "total_ns": 0, "bytes": 0},
        "api": {"count": 0, "total_ns": 0, "by_name": []},
        "markers": {"count": 0, "by_name": []},
        "functions": {"count": 0, "by_name": []},
        "samples": {"count": 0, "truncated": 0},
        "counters": {"totals": {}, "by_kernel": []},
        "instructions": {"latency_cycles": 0, "stall_cycles": 0, "pc_samples": 0, "top": []},
        "lost": {"events": 0},
    }
    assert {name: {key: report[name][key] for key in keys} for name, keys in fixed.items()} == fixed
    [process] = report["processes"]
    assert (report["schema"], report["findings"], process["command"], process["rank"]) == (
        1,
        [],
        "true",
        None,
    )


def test_a_closed_pipe_is_no_failure():
    process = subprocess.Popen([EXECUTABLE, "analyze", "--json", FIXTURES], stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0


def test_check():
    result = wavetap("check", "--json")
    found = json.loads(result.stdout)
    checks = {check["name"]: check for check in found["checks"]}
    assert result.returncode == 0 and checks["markers"]["ok"] and Path(found["agent"]).is_file()
    assert checks["nvidia-gpu"]["ok"] == bool(found["gpus"]) and checks["nvidia-gpu"]["detail"]
    assert checks["cpu-samples"]["ok"] and checks["cpu-waits"]["ok"]
    assert "ok  markers" in wavetap("check").stdout


def test_the_agent_is_unpacked_only_where_no_one_else_can_write(record, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")
    (temporary / f"wavetap-{os.geteuid()}").mkdir(mode=0o755)
    script = "import os; print(os.environ['LD_PRELOAD'])"
    agent = Path(record(sys.executable, "-c", script, env={"TMPDIR": str(temporary)}).stdout.strip())
    assert temporary not in agent.parents and agent.parents[1].stat().st_mode & 0o077 == 0
