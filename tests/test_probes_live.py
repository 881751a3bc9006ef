"""`attach --functions`: patching a process that is running, and restoring it."""

import time
from pathlib import Path

import pytest
from support import PROGRAMS
from support.probes import compiled, function_calls
from support.wavetap import wait_until

NAMES = ["live_slow", "live_loop", "live_hop", "live_caller"]


@pytest.fixture(scope="module")
def program(build):
    return build("live_cases", "-ldl")


def is_as_its_file(target, file):
    [row] = [
        row for row in map(str.split, target.maps().splitlines()) if row[1] == "r-xp" and row[-1] == str(file)
    ]
    start, end = (int(address, 16) for address in row[0].split("-"))
    with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
        memory.seek(start)
        # An attach keeps its few instructions in the zeroes that fill the last page.
        code = Path(file).read_bytes()[int(row[2], 16) :][: end - start].rstrip(b"\0")
        return memory.read(len(code)) == code


def tell(target, line):
    target.process.stdin.write(f"{line}\n")
    target.process.stdin.flush()
    target.expect("done")


def test_cycles_with_changing_functions_leave_the_code_and_the_memory_as_they_were(start, program):
    target, choices, sizes = start(program), {"^live_": NAMES, "^live_(hop|loop)": NAMES[1:3], ".": NAMES}, []
    for _ in range(5):
        for pattern, names in choices.items():
            recording = target.attach(
                "--functions", pattern, "--exe-only", "-fnone", "--frequency=20000", seconds=0.03
            )
            calls = function_calls(recording)
            assert [name for name in NAMES if calls.get(name)] == names, recording.said
            assert is_as_its_file(target, program), recording.said
        sizes.append(target.maps().count("r-xp"))
    assert len(set(sizes)) == 1 and target.last_words() == "sound"


def test_a_killed_wavetap_leaves_probes_that_the_next_takes_out(start, program):
    target = start(program)
    with target.attached("-fnone", "--functions", "^live_"):
        wait_until(lambda: not is_as_its_file(target, program))
    calls = function_calls(target.attach("-fnone", "--functions", "^live_slow$", seconds=0.05))
    assert list(calls) == ["live_slow"] and is_as_its_file(target, program) and target.last_words() == "sound"


def test_a_library_loaded_meanwhile_and_a_child_are_probed(start, program, tmp_path):
    library = compiled(
        tmp_path / "libprobed.so", "cc", "-O2", "-shared", "-fPIC", PROGRAMS / "probed_library.c"
    )
    target = start(program)
    with target.attached("-fnone", "--functions", "^(in_library|live_hop)$") as wavetap:
        tell(target, f"load {library}")
        wait_until(lambda: not is_as_its_file(target, library))
        tell(target, "fork")
        time.sleep(0.05)
        wavetap.proceed()
        recording = wavetap.finish()
    assert function_calls(recording)["in_library"] > 0 and len(recording.report["processes"]) == 2
    assert is_as_its_file(target, library) and target.last_words() == "sound"


def test_a_thread_that_is_still_borrowed_is_waited_for(start, program):
    for _ in range(3):
        target = start(program, "linger")
        recording = target.attach("-fnone", "--functions", "^live_slow$", seconds=0.25)
        assert function_calls(recording)["live_slow"] > 0 and target.process.poll() is None
        target.process.kill()
