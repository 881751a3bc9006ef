"""Our traces, judged by Perfetto's trace processor."""

import pytest
from support import FIXTURES
from support.perfetto import ask
from support.wavetap import Recording, wavetap

PERFETTO = ["-f", "perfetto"]
ARROWS = "flow join slice a on a.id = slice_out join slice b on b.id = slice_in"


@pytest.mark.parametrize("name", ["v1-cuda.wtap", "v1-pytorch.wtap", "v2-hip.wtap", ""])
def test_real_recordings_give_our_totals(tmp_path, name):
    report = Recording(FIXTURES / name).report
    trace = wavetap("convert", FIXTURES / name, "-o", tmp_path, *PERFETTO).stdout.strip()
    expected, calls = {}, "substr(category, 1, 4) in ('cuda', 'hip_', 'hsa_')"
    for section, condition in [
        ("kernels", "category = 'kernel'"),
        ("copies", "category = 'copy'"),
        ("memsets", "category = 'memset'"),
        ("api", calls),
    ]:
        expected[f"select count(*) from slice where {condition}"] = report[section]["count"]
        expected[f"select ifnull(sum(dur), 0) from slice where {condition}"] = report[section]["total_ns"]
    ranges, top = (
        sum(row["total_ns"] for row in report["markers"]["by_name"]),
        report["kernels"]["by_name"][0],
    )
    work = sum(report[section]["count"] for section in ["kernels", "copies", "memsets"])
    on_gpu = "in ('kernel', 'copy', 'memset')"
    expected |= {
        "select count(*) from slice where category = 'marker'": report["markers"]["count"],
        "select sum(dur) from slice where category = 'marker'": ranges,
        "select count(*) from slice where dur < 0": 0,
        "select extract_arg(arg_set_id, 'debug.name') from slice where category = 'kernel' "
        "group by 1 order by sum(dur) desc limit 1": top["name"],
        f"select count(distinct b.id) from {ARROWS} where b.category {on_gpu} and a.ts < b.ts": work,
        f"select count(*) from {ARROWS} where b.category not {on_gpu}": 0,
        "select count(*) from slice join process_track t on t.id = track_id "
        "where t.name like 'GPU % stream %'": work,
        "select count(*) from slice join thread_track t on t.id = track_id join thread using (utid) "
        f"join process p using (upid) where {calls} and p.name is not null": report["api"]["count"],
    }
    assert dict(zip(expected, ask(trace, *expected))) == expected


def test_an_arrow_leads_from_each_launch_to_its_kernel(record, cuda):
    trace = record(cuda, "every_kind", flags=PERFETTO).file("*.pftrace")
    arrows, tracks, grid = ask(
        trace,
        f"select group_concat(a.name || '>' || b.name, ' ') from {ARROWS} where b.category = 'kernel'",
        "select group_concat(distinct name) from track",
        "select extract_arg(arg_set_id, 'debug.grid') from slice where name = 'scale'",
    )
    assert arrows == "cudaLaunchKernel>scale cuLaunchKernel>triton_add cudaLaunchKernel>tick"
    # Even so short a run has a CPU sample now and then.
    tracks = set(tracks.split(",")) - {"cpu-clock"}
    assert tracks == {"GPU 0 stream 7", "GPU 0 stream 13", "ROCTx", "Unified memory"}
    assert grid == "10 x 2 x 3"


def test_overlapping_ranges_keep_their_durations(record, nvtx_markers):
    recording = record(nvtx_markers, "whole_api", flags=["-f", "perfetto,rocpd"])
    spans = "select group_concat(span, ' ') from (select {} || '+' || {} as span from {} order by 1)"
    ours = recording.one(spans.format("start", "duration", "regions_and_samples"))
    trace = recording.file("*.pftrace")
    assert ask(
        trace, spans.format("ts", "dur", "slice"), "select count(*) from thread where name = 'trainer'"
    ) == [ours, 1]


def test_hostile_names(record, markers):
    trace = record(markers, "hostile_names", flags=PERFETTO).file("*.pftrace")
    assert ask(trace, "select count(distinct name) from slice", "select max(length(name)) from slice") == [
        4,
        100_000,
    ]


def test_samples_waits_turns_and_telemetry(record, sampled):
    recording = record(sampled, "uses_things", verb="sample", flags=["-f", "perfetto"])
    in_burn = """select count(*) from perf_sample s join stack_profile_callsite c on c.id = s.callsite_id
        join stack_profile_frame f on f.id = c.frame_id where f.name = 'burn'"""
    resident = """select max(value) from counter c join process_counter_track t on t.id = track_id
        where name = 'Resident memory'"""
    samples, burning, most = ask(
        recording.file("*.pftrace"), "select count(*) from perf_sample", in_burn, resident
    )
    assert samples == recording.report["samples"]["count"] and 250 < burning < 350 and most > 200 << 20

    recording = record(sampled, "waits", verb="sample", flags=["-f", "perfetto"])
    slept = """select sum(dur) from slice
        where name = 'sleep' and extract_arg(arg_set_id, 'debug.stack') like '%on_sleep%'"""
    asleep, turns = ask(
        recording.file("*.pftrace"), slept, "select count(*) from slice where category = 'sched'"
    )
    assert 8.5e8 < asleep < 9.5e8 and turns >= 4
