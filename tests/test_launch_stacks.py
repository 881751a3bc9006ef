"""From the stand-in GPU's kernels and idle time back to lines of code. tests/gpu has real ones."""

import sys

import pytest
from conftest import STANDIN, linking
from support import PROGRAMS
from support.perfetto import ask
from support.profiles import analyze, findings, query
from support.stacks import line_of
from support.wavetap import execute

SCRIPT, LIBRARY = PROGRAMS / "launch_cases.py", PROGRAMS / "launcher.cpp"


def place(name):
    return f"{name} (launch_cases.py:{line_of(SCRIPT, '# ' + name)})"


@pytest.fixture
def loop(record, cuda, tmp_path):
    [standin] = [
        word for word in execute("ldd", cuda).stdout.split() if word.startswith("/") and "libcupti" in word
    ]
    library, standin = tmp_path / "liblauncher.so", type(tmp_path)(standin)
    result = execute(
        "c++", "-O2", "-g", "-shared", "-fPIC", f"-I{STANDIN}", LIBRARY, "-o", library, *linking(standin)
    )
    assert result.returncode == 0, result.stderr
    env = {"LD_LIBRARY_PATH": str(standin.parent)}
    return lambda fault, *flags: record(sys.executable, SCRIPT, library, fault, flags=flags, env=env)


def test_each_launch_has_its_own_mixed_stack(loop):
    recording, native = (
        loop("none", "--launch-stacks", "-f", "rocpd,perfetto"),
        f"ops::enqueue (launcher.cpp:{line_of(LIBRARY, '// enqueue')})",
    )
    for report in [recording.report, analyze(recording.file("*.db"))]:
        found = {
            kernel["name"]: (kernel["place"]["code"], kernel["place"]["native"])
            for kernel in report["kernels"]["by_name"]
        }
        assert found == {"encoder": (place("encode"), native), "decoder": (place("decode"), native)}
        assert [total["kernels"] for total in report["launch_stacks"]["by_place"]] == [80, 80]
    innermost = """select distinct f.function from kernels k join rocpd_event e using (stack_id)
        join cpu_frames f on f.id = e.extdata ->> 'frame'"""
    assert query(innermost, recording.folder) == [("ops::enqueue(char const*, unsigned long)",)]
    stacks = f"""select count(*) from slice
        where extract_arg(arg_set_id, 'debug.stack') like '{native}%{place("decode")}%'"""
    assert ask(recording.file("*.pftrace"), stacks) == [80]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("collate", "idle_gpu", f"while {place('collate')} ran"),
        ("fetch", "idle_gpu", f"while {place('fetch')} waited"),
        ("pool", "idle_gpu", f"mostly at {place('fetch')}"),
        ("log", "needless_sync", place("log")),
    ],
)
def test_the_finding_names_the_planted_line(loop, fault, kind, words):
    recording = loop(fault)
    assert (
        words in findings(recording.folder)[kind]["cause"] and recording.report["launch_stacks"]["tree"] == []
    )


def test_idle_time_is_charged_in_full(loop):
    report = loop("fetch", "--frequency", 1000).report
    [device], code = report["devices"], report["idle_code"][0]
    assert [code["idle_ns"], code["waiting_ns"]] == pytest.approx([device["idle_ns"]] * 2, rel=0.15)


def test_a_launch_on_amd_has_its_stack(record, rocm):
    report = record(rocm, "every_kind", flags=["--launch-stacks"]).report
    assert (
        all(kernel["place"]["code"] for kernel in report["kernels"]["by_name"])
        and report["kernels"]["count"] > 0
    )
    assert "main" in [branch["name"] for branch in report["launch_stacks"]["tree"]]
