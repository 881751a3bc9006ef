"""Processes in containers, and those that cannot be attached: each gets its own message, and runs on."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support.stacks import is_mostly_in
from support.targets import children
from support.wavetap import EXECUTABLE, execute, flat, wait_until, wavetap

IS_ROOT = os.geteuid() == 0
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CHOICE = "ROCPROF_ATTACH_TOOL_LIBRARY"
PLAIN = '#include <stdio.h>\nint main(void) { puts("ready"), fflush(stdout), getchar(), puts("sound"); }'

as_root = pytest.mark.skipif(not IS_ROOT, reason="needs root, to be another user")


@pytest.fixture(scope="module")
def agent():
    return Path(json.loads(wavetap("check", "--json").stdout)["agent"])


@pytest.fixture
def public(attachable, roctx_stub):
    """A folder that any user may write to, with the programs."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        for file in [attachable, roctx_stub, EXECUTABLE]:
            shutil.copy(file, name)
        yield Path(name)


@pytest.fixture
def contained(start, attachable, roctx_stub, tmp_path):
    """Starts the program in namespaces of its own, with a root folder that has none of our files."""
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "--pid", "--net", "--fork"]
    if execute(*unshare, "true").returncode != 0:
        pytest.skip("needs user namespaces")

    def contained(*case, has_proc=True, files=(), setup=""):
        root = tmp_path / "root"
        root.mkdir()
        script = f"""mount -t tmpfs none {root} && cd {root} && mkdir app tmp proc old usr
            mount --rbind /usr usr && ln -s usr/lib usr/lib64 usr/bin usr/sbin .
            {setup}
            cp {attachable} {roctx_stub} {" ".join(map(str, files))} app && ln -s /app/attach_cases server
            {"mount -t proc none proc && " if has_proc else ""}pivot_root . old
            mount -t tmpfs none /old && cd / && LD_LIBRARY_PATH=/app exec /server "$@" """
        target = start(*unshare, "sh", "-ec", script, "sh", *case, env={"PATH": "/usr/bin:/usr/sbin"})
        [target.pid] = children(target.pid)
        return target

    return contained


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_container_gets_the_agent_through_memory(contained, has_proc):
    target = contained("shares", has_proc=has_proc)
    for _ in range(2):
        recording = target.attach()
        assert is_mostly_in(recording, "heavy") and recording.report["processes"][0]["pid"] == target.pid
    assert recording.by_name("samples")["heavy"]["module"] == "/app/attach_cases"
    assert ("memfd:libwavetap-agent" in target.maps()) == has_proc and not os.listdir(
        f"/proc/{target.pid}/root/tmp"
    )
    assert target.last_words() == "sound"


def test_a_container_that_has_only_glibc(contained):
    hide = "mount --bind /dev/null usr/lib/x86_64-linux-gnu/libgcc_s.so.1"
    target = contained("shares", setup=hide)
    assert is_mostly_in(target.attach(), "heavy") and "memfd:libgcc_s" in target.maps()


def test_a_container_has_its_waits_markers_and_timers(contained, sampled):
    recording = contained("busy").attach(executable=[sampled, "denies_perf", EXECUTABLE], seconds=0.6)
    report = recording.report
    assert (
        report["samples"]["count"] > 5 and report["waits"]["total_ns"] > 0 and "request" in recording.calls()
    )


def test_the_chosen_library_is_the_containers(contained, agent):
    target = contained("shares", files=[agent])
    assert "cannot open that" in target.refusal(env={CHOICE: str(agent)})
    assert "not the agent of this version" in target.refusal(env={CHOICE: "/app/libroctx64.so.4"})
    assert "wavetap" not in target.maps()
    target.attach(env={CHOICE: "/app/libwavetap-agent.so"})
    assert " /app/libwavetap-agent.so" in target.maps() and target.last_words() == "sound"


def test_our_own_library_comes_before_one_that_the_program_ships(start, attachable, agent, public):
    Path(shutil.copy(agent, public)).chmod(0o644)
    part = shutil.copy(public / "libroctx64.so.4", public / "libwavetap-part.so")
    env = {"LD_PRELOAD": str(part), "LD_LIBRARY_PATH": str(public)}
    for user, folder in [([], agent.parent), (NOBODY, public)][: 1 + IS_ROOT]:
        target = start(*user, public / "attach_cases", "shares", env=env)
        target.attach()
        assert str(folder / agent.name) in target.maps()


@as_root
def test_users(start, public, tmp_path):
    env, as_nobody = {"LD_LIBRARY_PATH": str(public)}, [*NOBODY, public / EXECUTABLE.name]
    ours, theirs = [start(*user, public / "attach_cases", "shares", env=env) for user in [[], NOBODY]]
    ours.recorder.parent = public
    assert "CAP_SYS_PTRACE" in ours.refusal(executable=as_nobody)
    assert is_mostly_in(theirs.attach(), "heavy") and "memfd:libwavetap-agent" in theirs.maps()
    assert is_mostly_in(theirs.attach(executable=as_nobody), "heavy")

    confined = start(*NOBODY, public / "attach_cases", "confined", "harmless", env=env)
    assert "--despite-seccomp" in confined.refusal(executable=as_nobody)
    confined.attach("--despite-seccomp", executable=as_nobody)
    assert [target.last_words() for target in [ours, theirs, confined]] == ["sound"] * 3


@pytest.mark.parametrize("filter", ["fatal", "strict", "harmless"])
def test_seccomp(start, attachable, filter):
    target = start(attachable, "confined", filter)
    can_read_filters = IS_ROOT and "Seccomp:\t0" in Path("/proc/self/status").read_text()
    if filter == "harmless" and can_read_filters:
        assert is_mostly_in(target.attach(), "heavy")
    else:
        assert "confined by seccomp" in target.refusal() and "wavetap" not in target.maps()
    assert target.last_words() == "sound"


def test_one_confined_thread_is_enough(start, attachable):
    target = start(attachable, "one_confined_thread")
    assert "some of its threads are confined" in target.refusal()
    assert is_mostly_in(target.attach("--despite-seccomp"), "heavy") and target.status("Threads") == "2"


def test_a_program_without_its_main_thread(start, attachable):
    target = start(attachable, "ends_by_threads")
    target.proceed()
    wait_until(lambda: target.status("State") == "Z")
    assert "main thread has ended" in target.refusal()


@pytest.mark.parametrize(
    ("compiler", "cause"), [(["cc", "-static"], "statically linked"), (["musl-gcc"], "built on musl")]
)
def test_programs_that_cannot_load_the_agent(start, tmp_path, compiler, cause):
    execute(*compiler, "-xc", "-", "-o", tmp_path / "plain", input=PLAIN)
    target = start(tmp_path / "plain")
    assert cause in target.refusal() and target.last_words() == "sound"


def test_a_stopped_program_stays_stopped(start, attachable):
    target = start(attachable, "shares")
    os.kill(target.pid, signal.SIGSTOP)
    wait_until(lambda: target.status("State") == "T")
    assert f"kill -CONT {target.pid}" in target.refusal() and target.status("State") == "T"
    os.kill(target.pid, signal.SIGCONT)
    assert target.last_words() == "sound"


def test_a_debugger_comes_first(start, attachable):
    target = start(attachable, "marked")
    tracer = start("strace", "-o", os.devnull, "-p", target.pid, says=None)
    wait_until(lambda: target.status("TracerPid") != "0")
    assert f"strace (pid {tracer.pid}), is attached" in target.refusal() and target.last_words() == "sound"


def test_one_attach_at_a_time(start, attachable):
    target = start(attachable, "shares")
    with target.attached() as first:
        assert "another wavetap is attached" in target.refusal()
        first.proceed()
        assert first.finish().status == 0 and target.last_words() == "sound"


def test_no_safe_point(start, attachable):
    target = start(attachable, "in_handler")
    assert (
        "safe point" in target.refusal() and "wavetap" not in target.maps() and target.last_words() == "sound"
    )


def test_wrong_ids(start, attachable, contained, tmp_path):
    def said(pid, *before):
        result = execute(*before, EXECUTABLE, "attach", "-p", pid, cwd=tmp_path)
        assert result.returncode == 1 and not (tmp_path / "wavetap-output").exists()
        return flat(result.stderr)

    busy, inside = start(attachable, "busy"), ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    thread = sorted(map(int, os.listdir(f"/proc/{busy.pid}/task")))[1]
    assert "no such process" in said(2**31 - 1) and f"Give -p {busy.pid}" in said(thread)
    assert "PID namespace" in said(busy.pid, *inside, "--mount-proc")
    assert "/proc belongs to another PID namespace" in said(busy.pid, *inside)
    assert all(wavetap("attach", *words).returncode == 2 for words in [[], ["-p", "0"], ["-p", "x"]])
