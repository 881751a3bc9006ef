"""AMD's command line and variables, on an NVIDIA GPU."""

import json

from support.files import column, processes, rows
from support.wavetap import Recording, execute, wavetap


def test_every_format_has_the_kernels(cases, tmp_path):
    options = ["--runtime-trace", "--stats", "-T", "-S", "-f", "csv", "json", "rocpd", "otf2", "pftrace"]
    result = wavetap("rocprofv3", *options, "-d", tmp_path, "-o", "out", "--", cases, "every-kind")
    assert result.returncode == 0 and "ROCPROFV3 SUMMARY" in result.stderr
    stats = rows(tmp_path / "out_kernel_stats.csv")
    assert {row["Name"]: row["Calls"] for row in stats} == {"scale": 301, "tiled": 1}
    [part] = processes(tmp_path / "out_results.json")
    assert (
        len(part["buffer_records"]["kernel_dispatch"])
        == Recording(tmp_path).one("select count(*) from kernels")
        == 302
    )
    calls = set(column(tmp_path / "out_hip_api_trace.csv", "Correlation_Id"))
    assert set(column(tmp_path / "out_kernel_trace.csv", "Correlation_Id")) <= calls


def test_collection_periods(launch, tmp_path):
    options = [
        "--kernel-trace",
        "-P",
        "400:100:0",
        "--collection-period-unit",
        "msec",
        "-f",
        "csv",
        "-o",
        "out",
    ]
    result = wavetap("rocprofv3", *options, "--", launch, 1_000_000, cwd=tmp_path)
    assert (result.returncode, result.stdout[:16]) == (0, "launches=1002000")
    starts = sorted(column(tmp_path / "out_kernel_trace.csv", "Start_Timestamp"))
    gaps = [(later - earlier) / 1e6 for earlier, later in zip(starts, starts[1:]) if later - earlier > 50e6]
    assert len(gaps) >= 2 and all(350 < gap < 450 for gap in gaps), (len(starts), result.stderr)
    assert Recording(tmp_path).lost == 0


def test_the_agent_alone(cases, tmp_path):
    variables = {"ROCPROF_KERNEL_TRACE": "1", "ROCPROF_OUTPUT_FILE_NAME": "out"}
    agent = json.loads(wavetap("check", "--json").stdout)["agent"]
    assert execute(cases, "every-kind", cwd=tmp_path, env={"LD_PRELOAD": agent, **variables}).returncode == 0
    assert Recording(tmp_path).one("select count(*) from kernels") == 302
