"""The program behaves as it does bare, and every descendant is recorded however it ends."""

import os
import pty
import re
import signal
import sys

import pytest
from support import PYTHON_CASES
from support.wavetap import EXECUTABLE, Recording, execute, wait_until, words


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("exit", 3),
        ("_exit", 4),
        ("abort", -signal.SIGABRT),
        ("segv", -signal.SIGSEGV),
        ("kill", -signal.SIGKILL),
    ],
)
def test_the_recording_outlives_the_program(record, markers, tmp_path, how, status):
    recording = record(markers, "ends", how, status=status, cwd=tmp_path)
    assert recording.calls() == {"work": 1000, "last": 1}
    assert recording.report["markers"]["unfinished"] == 1 and recording.lost == 0
    assert recording.one("select count(*) from regions") == 1001


def test_streams_and_arguments_pass_through(record):
    script = "import sys; print(sys.argv[1:], input()); print('own error', file=sys.stderr)"
    recording = record(sys.executable, "-c", script, "--help", "a b", "", input="typed\n")
    assert recording.stdout == "['--help', 'a b', ''] typed\n" and recording.stderr.startswith("own error\n")


@pytest.mark.parametrize("prelude", [":", "trap '' INT PIPE CHLD HUP"])
def test_signal_state_and_descriptors_are_those_of_a_bare_run(tmp_path, prelude):
    def seen_by(*wrapper):
        commands = [["grep", "^Sig[BIC]", "/proc/self/status"], ["ls", "/proc/self/fd"]]
        return [
            execute("bash", "-c", f'{prelude}; exec "$@"', "-", *wrapper, *each).stdout for each in commands
        ]

    assert seen_by(EXECUTABLE, "run", "-o", tmp_path, "--profile", "none", "--") == seen_by()
    # Sampling catches SIGURG, which is ignored by default.
    sampled = seen_by(EXECUTABLE, "run", "-o", tmp_path, "--")
    assert [text.replace("SigCgt:\t00000000004", "SigCgt:\t00000000000") for text in sampled] == seen_by()


def test_errno_and_closed_descriptors(record, markers):
    recording = record(markers, "disturbs_the_agent")
    assert recording.stdout == execute(markers, "disturbs_the_agent").stdout == "3 1 0\n"
    assert recording.calls() == {"work": 100_000, "child": 1}


def test_address_sanitizer(record, build):
    program = [build("marker_cases", "-fsanitize=address"), "flood", 5]
    assert (
        record(*program).calls()
        == record("env", "ASAN_OPTIONS=detect_leaks=0", *program).calls()
        == {"work": 5}
    )


def test_closing_stdout_is_seen_at_once(record):
    with record.running("sh", "-c", "exec >&-; read line") as running:
        assert running.process.stdout.read() == ""
        running.proceed()
        assert running.process.wait() == 0


def test_a_signal_to_the_parent_goes_to_the_real_one(tmp_path):
    script = (
        """trap 'echo told' USR1; "$0" run -o "$1" -- sh -c 'kill -USR1 $PPID; sleep 0.5; echo alive'; :"""
    )
    assert execute("sh", "-c", script, EXECUTABLE, tmp_path).stdout == "alive\ntold\n"


def test_a_program_that_suspends_itself_suspends_the_job(tmp_path):
    script = (
        """set -m; "$0" run -o "$1" -- sh -c 'kill -TSTP $$; echo resumed'; echo $?; kill -CONT %1; wait"""
    )
    assert execute("bash", "-c", script, EXECUTABLE, tmp_path, timeout=30).stdout.split() == [
        "148",
        "resumed",
    ]


def test_main_thread_ends_first(record, markers):
    assert record(markers, "main_thread_ends_first").calls() == {"after main": 5, "at exit": 1}


def test_workers_ended_by_signals_keep_their_markers(record, markers):
    recording = record(markers, "killed_workers")
    assert [process["markers"] for process in recording.report["processes"]] == [0, *[10_000] * 4]


def test_a_thousand_forks_among_busy_threads(record, markers):
    recording = record(markers, "forks_among_threads")
    assert recording.calls() == {"parent": int(recording.stdout), "child": 1000, "around the forks": 1}
    processes = dict(recording.sql("select name, count(distinct pid) from regions group by name"))
    assert processes == {"parent": 1, "child": 1000, "around the forks": 1} and recording.lost == 0


def test_many_brief_threads_and_many_at_once(record, markers):
    recording = record(markers, "many_threads")
    assert recording.calls() == {"brief": 12_000, "together": 1500} and recording.lost == 0


@pytest.mark.parametrize(
    "how", ["execl", "execle", "execlp", "execve", "execvp", "fexecve", "posix_spawn", "vfork"]
)
def test_the_next_program_is_recorded_whatever_its_environment(record, markers, how):
    recording = record(markers, "runs_another", how)
    assert recording.calls() == {"before": 1, "work": 7}
    assert len(recording.report["processes"]) == (1 if "exec" in how else 2)
    assert "flood 7" in recording.report["processes"][-1]["command"]


def test_a_chosen_environment_keeps_its_own_variables(record):
    lines = record("env", "-i", "A=b=c", "LD_PRELOAD=libm.so.6", "/usr/bin/env").stdout.splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    assert len(variables) == len(lines) and variables["A"] == "b=c"
    assert re.fullmatch(r"libm.so.6:/\S+/libwavetap-agent.so", variables["LD_PRELOAD"])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_python_start_methods(record, method):
    processes = record(*PYTHON_CASES, "pool", method).report["processes"]
    assert [process["markers"] for process in processes if process["markers"]] == [100] * 3


def test_python_child_with_its_own_environment(record):
    assert record(*PYTHON_CASES, "child_with_own_environment").calls() == {"work": 5}


def test_a_worker_that_briefly_outlives_its_parent(record, markers):
    recording = record(markers, "leaves_a_worker", 0.3)
    assert recording.calls() == {"early": 1, "late": 1} and "still running" not in recording.said


def test_a_worker_that_has_not_begun_when_its_parent_ends(record, markers):
    assert record("sh", "-c", '(sleep 0.2; exec "$0" flood 3) &', markers).calls() == {"work": 3}


def test_a_worker_that_lives_on_is_named_or_waited_for(record, markers):
    recording = record(markers, "leaves_a_worker", 4)
    assert recording.calls() == {"early": 1}
    assert f"still running: marker_cases (pid {recording.report['processes'][1]['pid']})" in recording.said
    assert record(markers, "leaves_a_worker", 3, flags=["--wait-children"]).calls() == {"early": 1, "late": 1}


def test_a_recording_inside_a_recording(record, markers, tmp_path):
    outer = record(EXECUTABLE, "run", "-o", tmp_path / "inner", "--", markers, "flood", 9)
    assert Recording(tmp_path / "inner").calls() == {"work": 9} and outer.calls() == {}


def test_ctrl_c_on_a_server_gives_eight_whole_ranks(record):
    with record.running(*PYTHON_CASES, "server") as running:
        for _ in range(8):
            running.expect("ready")
        os.killpg(running.pid, signal.SIGINT)
        recording = running.finish()
    assert recording.status == -signal.SIGINT and recording.report["markers"]["unfinished"] == 0
    ranks = {row["rank"]: row["markers"] for row in recording.report["processes"] if row["rank"] is not None}
    assert ranks == dict.fromkeys(range(8), 1002)
    assert recording.one("select count(distinct pid) from regions") == 8


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN])
@pytest.mark.parametrize(("send", "where"), [(os.kill, ""), (os.killpg, ""), (os.killpg, "own-group")])
def test_a_signal_reaches_the_program_once(record, markers, number, send, where):
    with record.running(markers, "counts_signals", where) as running:
        running.expect("ready")
        send(running.pid, number)
        recording = running.finish()
    assert (recording.status, recording.stdout, recording.calls()) == (0, "1\n", {"clean up": 1})


def test_sigterm_ends_the_program_and_not_the_recording(record):
    with record.running(*PYTHON_CASES, "worker") as running:
        running.expect("ready")
        running.process.terminate()
        recording = running.finish()
    assert recording.status == -signal.SIGTERM and recording.report["recording"]["complete"]
    assert recording.one("select count(*) from regions") == 1001


class Terminal:
    def __init__(self, *command):
        self.pid, self.keyboard = pty.fork()
        if self.pid == 0:
            os.execve(EXECUTABLE, words(EXECUTABLE, *command), {**os.environ, "TERM": "xterm"})
        self.screen = b""

    def shows(self, text):
        self.screen += os.read(self.keyboard, 4096) if text not in self.screen else b""
        return text in self.screen

    def press_ctrl_c_on(self, text):
        wait_until(lambda: self.shows(text))
        os.write(self.keyboard, b"\x03")

    def status(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def test_ctrl_c_at_a_terminal(markers, tmp_path):
    terminal = Terminal("run", "-o", tmp_path, markers, "counts_signals")
    terminal.press_ctrl_c_on(b"ready")
    wait_until(lambda: terminal.shows(b"wrote"))
    assert b"^C1\r\n" in terminal.screen and terminal.status() == 0


def test_a_long_export_shows_progress_and_can_be_skipped(markers, tmp_path):
    terminal = Terminal("run", "-o", tmp_path, markers, "flood", 20_000_000)
    terminal.press_ctrl_c_on(b"Writing")
    wait_until(lambda: terminal.shows(b"wavetap convert"))
    assert terminal.status() == 0 and b"%" in terminal.screen
    assert [file.suffix for file in tmp_path.iterdir()] == [".wtap"]

    terminal = Terminal("convert", tmp_path)
    terminal.press_ctrl_c_on(b"Writing")
    assert terminal.status() == -signal.SIGINT
    assert [file.suffix for file in tmp_path.iterdir()] == [".wtap"]
    assert Recording(tmp_path).calls() == {"work": 20_000_000}
