"""Each failure gives a clear message, leaves the program unharmed, and keeps what was recorded."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import FIXTURES
from support.wavetap import EXECUTABLE, Recording, execute, flat, wait_until, wavetap

JOURNAL = (FIXTURES / "v1-cuda.wtap").read_bytes()


@pytest.fixture
def unshare():
    """A command prefix, under which mounts are the test's own."""
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if execute(*prefix, "true").returncode != 0:
        pytest.skip("needs a mount namespace")
    return prefix


def test_missing_program(tmp_path):
    result = wavetap("run", "--", "no-such-program", cwd=tmp_path)
    assert result.returncode == 127 and "no-such-program: no such program" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("content", "mode"), [("#!/bin/sh\n", 0o644), ("#!/no/such/shell\n", 0o755)])
def test_program_that_cannot_run(tmp_path, content, mode):
    script = tmp_path / "script"
    script.write_text(content)
    script.chmod(mode)
    result = wavetap("run", "-o", tmp_path / "out", "--", script)
    assert result.returncode == 126 and f"cannot run {script}" in result.stderr
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("folder", ["/proc/nowhere", "/proc", "/dev/null"])
def test_unwritable_folder(folder):
    result = wavetap("run", "-o", folder, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot record into {folder}" in result.stderr and "-o" in result.stderr


def with_file_size_limit(kibibytes, *arguments):
    return execute("bash", "-c", f'ulimit -f {kibibytes}; exec "$@"', "-", EXECUTABLE, *arguments)


def test_journal_that_cannot_grow(markers, tmp_path):
    command = ["--", "sh", "-c", '"$0" flood 20000000; echo finished; exit 6', markers]
    wavetap("check")  # Unpacks the agent, which is larger than the limit.
    recording = Recording(tmp_path, with_file_size_limit(1000, "run", "-o", tmp_path, *command))
    assert (recording.status, recording.stdout) == (6, "finished\n")
    assert f"cannot write {tmp_path}/sh.wtap" in recording.said and "runs on unprofiled" in recording.said
    assert 0 < recording.calls()["work"] < 20_000_000 and not recording.report["recording"]["complete"]
    assert [file.name for file in tmp_path.iterdir()] == ["sh.wtap"]


def test_export_that_cannot_be_written(markers, tmp_path):
    recording = Recording(
        tmp_path, with_file_size_limit(2000, "run", "-o", tmp_path, markers, "flood", 200_000)
    )
    assert recording.status == 0 and recording.calls() == {"work": 200_000}
    assert "cannot write" in recording.said and "wavetap convert" in recording.said

    result = with_file_size_limit(2000, "convert", tmp_path, "-f", "rocpd,perfetto")
    assert result.returncode == 1 and "cannot write" in result.stderr
    assert [file.suffix for file in tmp_path.iterdir()] == [".wtap"]


def test_a_full_disk_costs_the_export_and_not_the_journal(markers, tmp_path, unshare):
    script = """mount -t tmpfs -o size=12m none "$1" &&
        "$2" run -o "$1" -- sh -c 'for i in 1 2 3 4 5 6; do "$0" flood 100000; sleep 0.3; done' "$3" &&
        ls -A "$1" && "$2" analyze "$1"
    """
    result = execute(*unshare, "sh", "-c", script, "-", tmp_path, EXECUTABLE, markers, env={"TMPDIR": "/tmp"})
    assert result.returncode == 0 and "Not all files were written" in result.stderr, result.stderr
    assert result.stdout.startswith("sh.wtap\nsh -c") and "600,000 markers" in result.stdout
    assert "nothing lost" in result.stdout


def test_a_kernel_that_does_not_trust_the_tsc(cuda, tmp_path, unshare):
    (tmp_path / "source").write_text("hpet\n")
    script = """mount --bind "$1/source" /sys/devices/system/clocksource/clocksource0/current_clocksource &&
        "$2" check && "$2" run -o "$1" -- "$3" paced 100"""
    recording = Recording(tmp_path, execute(*unshare, "sh", "-c", script, "-", tmp_path, EXECUTABLE, cuda))
    assert "CLOCK_BOOTTIME" in recording.stdout and recording.calls("kernels") == {"paced": 100}
    assert recording.report["kernels"]["total_ns"] == pytest.approx(100 * 20_000 / 1.02, rel=0.01)


def test_dead_collector(record, markers):
    with record.running(markers, "floods_when_told") as running:
        running.expect("ready")
        wait_until(lambda: '"count": 1000' in wavetap("analyze", "--json", running.folder).stdout)
        running.process.kill()
        running.process.wait()
        running.proceed()
        recording = running.finish()
    assert (recording.status, recording.stdout) == (-signal.SIGKILL, "finished\n")
    assert recording.said.count("the collector died") == 1
    assert recording.calls() == {"before": 1000}
    assert "is cut short" in flat(wavetap("analyze", recording.folder).stdout)


def test_static_program(record, tmp_path):
    (tmp_path / "static.c").write_text('int puts(const char *); int main() { puts("ran"); return 7; }')
    assert execute("cc", "-static", tmp_path / "static.c", "-o", tmp_path / "static").returncode == 0
    recording = record(tmp_path / "static", status=7)
    assert recording.stdout == "ran\n" and "statically linked" in recording.said
    assert (
        recording.report["processes"] == [] and "Link it dynamically" in recording.report["notes"][0]["text"]
    )

    for start in ['"$0"; exit $?', 'exec env PATH="${0%/*}" static']:
        recording = record("sh", "-c", start, tmp_path / "static", status=7)
        assert (
            f"{tmp_path}/static is statically linked" in recording.said
            and "nothing lost" not in recording.said
        )


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
def test_a_descendant_of_another_user_runs_as_it_would(record):
    script = "import os; os.setuid(65534); os.execv('/usr/bin/id', ['id', '-u'])"
    recording = record(sys.executable, "-c", script)
    assert recording.stdout == "65534\n" and "ld.so" not in recording.stderr
    assert "/usr/bin/id runs as another user" in recording.said


def test_an_empty_journal_among_good_ones(tmp_path):
    (tmp_path / "rank0.wtap").write_bytes(JOURNAL)
    (tmp_path / "rank1.wtap").touch()
    report = Recording(tmp_path).report
    assert report["kernels"]["count"] == 302 and "rank1.wtap is empty" in report["notes"][0]["text"]


def test_setuid_program(record, tmp_path):
    if os.geteuid() == 0:
        program = Path(shutil.copy("/usr/bin/id", tmp_path))
        os.chown(program, 65534, 0)
        program.chmod(0o4755)
        command = [program, "-u"]
    else:
        command = ["mount", "--version"]
    recording = record(*command)
    assert recording.stdout == execute(*command).stdout and "is setuid" in recording.said


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (JOURNAL[:30], "cut before its first block"),
        (b"name,duration\n", "is not a wavetap journal"),
        (JOURNAL[:8] + b"\x63\0\0\0" + JOURNAL[12:], "journal version 99"),
        (JOURNAL[:70] + bytes(8) + JOURNAL[78:], "damaged at its start"),
    ],
    ids=["empty", "cut", "foreign", "newer", "damaged"],
)
@pytest.mark.parametrize("command", ["analyze", "convert"])
def test_journal_that_cannot_be_read(tmp_path, command, content, message):
    journal = tmp_path / "bad.wtap"
    journal.write_bytes(content)
    result = wavetap(command, journal)
    assert (result.returncode, result.stdout) == (1, "")
    assert str(journal) in result.stderr and message in result.stderr
    assert list(tmp_path.iterdir()) == [journal]


@pytest.mark.parametrize("harm", ["cut short", "damaged"])
def test_a_harmed_journal_opens_and_says_so(record, markers, harm):
    recording = record(markers, "flood", 1_000_000, flags=["-f", "none"])
    journal = recording.file("*.wtap")
    content, middle = journal.read_bytes(), journal.stat().st_size // 2
    journal.write_bytes(
        content[:middle] + (b"overwritten" + content[middle + 11 :] if harm == "damaged" else b"")
    )

    kept = recording.calls()["work"]
    assert 100_000 < kept < 1_000_000 and f"is {harm}" in recording.report["notes"][0]["text"]
    result = wavetap("convert", journal)
    assert result.returncode == 0 and f"is {harm}" in result.stderr
    assert recording.one("select count(*) from rocpd_region") == kept


def test_paths_with_no_recording(tmp_path):
    for path, message in [(tmp_path, "holds no recording"), (tmp_path / "absent", "No such file")]:
        result = wavetap("analyze", path)
        assert result.returncode == 1 and str(path) in result.stderr and message in result.stderr
