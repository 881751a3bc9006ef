"""Python's frames among native ones, for each CPython that is found."""

import os
import shutil
import sys

import pytest
from pytest import approx
from support import PROGRAMS, ROOT
from support.stacks import folded, line_of, under

SOURCE = PROGRAMS / "mixed_cases.py"


def interpreter(version):
    """From the folders that WAVETAP_TEST_PYTHONS lists, or else as scripts/test installed it."""
    listed = [
        *os.environ.get("WAVETAP_TEST_PYTHONS", "").split(":"),
        ROOT / "target" / "test-tools" / "pythons" / version / "bin",
    ]
    found = shutil.which(f"python{version}", path=":".join(map(str, listed)))
    if version == "{}.{}".format(*sys.version_info):
        return found or sys.executable
    return found or pytest.skip(f"needs CPython {version}, which is fetched if micromamba is on PATH")


def frame(name, comment=None):
    return f"{name} (mixed_cases.py:{line_of(SOURCE, '# ' + (comment or name))})"


@pytest.mark.parametrize("minor", range(9, 15))
def test_frames_sit_in_their_place(record, libraries, minor):
    recording = record(interpreter(f"3.{minor}"), SOURCE, libraries[0], verb="sample")
    stacks, constructor = folded(recording), "Model.__init__" if minor >= 11 else "__init__"
    outer = ["_start", frame("<module>", "module"), frame(constructor, "__init__"), frame("generate")]
    assert under(stacks, *outer, "first_library", frame("größe"), frame("spin")) == approx(300, rel=0.2)
    deepest = max(sum(name.startswith("nest (") for name in stack) for stack in stacks)
    assert deepest == 151 and recording.report["samples"]["truncated"] <= 3
    [nap] = [wait for wait in recording.report["waits"]["by_place"] if wait["place"]["code"] == frame("nap")]
    assert (nap["reason"], nap["total_ns"]) == ("sleep", approx(3e8, rel=0.1))


def test_an_unknown_python_gives_native_stacks_and_a_note(record, libraries):
    recording = record(interpreter("3.8"), SOURCE, libraries[0], verb="sample")
    assert under(folded(recording), "_start", "first_library") > 200 and "unknown Python" in recording.said


@pytest.mark.parametrize("minor", range(9, 15))
def test_frames_that_come_and_go_at_ten_kilohertz(record, minor):
    program = """
import threading, time
def deep(depth): return deep(depth - 1) if depth else [each for each in map(lambda x: x, range(3))]
def work():
    end = time.monotonic() + 0.7
    while time.monotonic() < end:
        deep(600)
        exec("def made(): return sum(x for x in range(50))\\nmade()", {})
threads = [threading.Thread(target=work) for _ in range(2)]
[thread.start() for thread in threads]
threading.Thread(target=lambda: [work() for _ in range(9)], daemon=True).start()
work()
print("survived")"""
    recording = record(interpreter(f"3.{minor}"), "-c", program, flags=["--frequency", 10_000, "-f", "none"])
    samples = recording.report["samples"]
    assert recording.stdout == "survived\n" and samples["truncated"] < samples["count"] / 50
    assert "deep" in recording.by_name("samples")


def test_the_interpreter_does_not_hide_a_hot_python_function(record):
    script = "def hot():\n for turn in range(2_000_000): str({turn: [turn]}).split()\nhot()"
    recording = record(sys.executable, "-c", script, verb="sample")
    hot = recording.by_name("samples")["hot"]
    assert hot["own_ns"] == hot["total_ns"] > 0.8 * recording.report["samples"]["total_ns"]
    assert (
        "CPU time by Python function" in recording.said
        and "hot" in recording.report["headline"] + recording.said
    )
