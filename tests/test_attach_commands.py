"""AMD's two command lines for attaching."""

import re
import subprocess

import pytest
from support.targets import children
from support.wavetap import Recording, execute, wavetap


@pytest.fixture
def shims(tmp_path):
    wavetap("shims", tmp_path / "bin")
    return tmp_path / "bin"


def names(folder):
    return {file.name for file in folder.iterdir() if file.suffix in [".pftrace", ".db"]}


@pytest.mark.parametrize(
    ("flags", "env", "parent", "kinds"),
    [
        ([], {}, "rocprof-sys-output", "t"),
        (["-o", "here", "-F", "perfetto,rocpd"], {"ROCPROFSYS_OUTPUT_PATH": "there"}, "here", "tr"),
        (["-F", "rocpd"], {"ROCPROFSYS_TRACE": "ON"}, "rocprof-sys-output", "r"),
        (
            [],
            {"ROCPROFSYS_OUTPUT_PATH": "there", "ROCPROFSYS_TRACE": "false", "ROCPROFSYS_USE_ROCPD": "true"},
            "there",
            "r",
        ),
    ],
)
def test_rocprof_sys_attach(start, attachable, shims, tmp_path, flags, env, parent, kinds):
    target = start(attachable, "busy", env={"RANK": "2"})
    for _ in range(2):
        script = '(sleep 0.3; echo) | "$@"'
        result = execute(
            "sh",
            "-c",
            script,
            "sh",
            shims / "rocprof-sys-attach",
            "-p",
            target.pid,
            *flags,
            env=env,
            cwd=tmp_path,
        )
        assert (
            result.returncode == 0 and "not supported" not in result.stderr and "cannot" not in result.stderr
        )
    files = {"t": f"perfetto-trace-{target.pid}.pftrace", "r": f"rocpd-{target.pid}.db"}
    folders = list((tmp_path / parent).iterdir())
    assert [names(folder) for folder in folders] == [{files[kind] for kind in kinds}] * 2
    report = Recording(folders[0]).report
    assert (
        re.match(r"\d{4}-\d\d-\d\d_", folders[0].name)
        and report["samples"]["count"] > 0 < report["markers"]["count"]
    )
    assert target.last_words() == "sound"


@pytest.mark.parametrize("option", ["--attach", "--pid", "-p"])
def test_rocprofv3(start, cuda, shims, tmp_path, option):
    target = start(cuda, "serve")
    flags = [
        "--attach-duration-msec",
        200,
        "--attach-sync-output",
        "--kernel-trace",
        "-f",
        "csv",
        "-d",
        "out",
        "-o",
        "%pid%",
    ]
    result = execute(shims / "rocprofv3", option, target.pid, *flags, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out" / f"{target.pid}_kernel_trace.csv").read_text().count("tick") > 20
    assert target.last_words() == "1 0"


@pytest.mark.parametrize(("flags", "count"), [([], 2), (["--attach-children=false"], 1)])
def test_rocprofv3_takes_children_unless_told(start, attachable, tmp_path, flags, count):
    target = start("sh", "-c", 'exec 3<&0; "$0" marked <&3 & exec "$0" marked', attachable)
    target.expect("ready")
    result = wavetap(
        "rocprofv3",
        "-p",
        target.pid,
        "--attach-duration-msec",
        500,
        "--marker-trace",
        "-d",
        tmp_path,
        "-o",
        "%pid%",
        *flags,
    )
    assert result.returncode == 0, result.stderr
    assert names(tmp_path) == {f"{pid}_results.db" for pid in [target.pid, *children(target.pid)][:count]}


@pytest.mark.parametrize(
    "flags", [["-P", "0:1:1"], ["--selected-regions"], ["--attach-duration-msec", "0"], ["--", "true"]]
)
def test_what_rocprofv3_refuses_with_attach(start, attachable, flags):
    assert (
        wavetap("rocprofv3", "-p", start(attachable, "shares").pid, "--kernel-trace", *flags).returncode == 2
    )
