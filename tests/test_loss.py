"""Nothing is lost unannounced: what is kept and what is reported lost add up to what was sent."""

import os
import signal

TINY_BUFFER = ["--buffer-size", 32, "-f", "none"]


def test_a_flood_is_counted_and_spares_a_slow_counter(record, markers):
    recording = record(markers, "flood_beside_a_counter", flags=["--lossy", *TINY_BUFFER])
    ticks = int(recording.stdout)
    assert recording.calls()["tick"] == ticks and recording.lost > 0
    assert recording.report["markers"]["count"] + recording.lost == 3_000_000 + ticks
    assert f"Lost {recording.lost:,} events: the buffer was full" in recording.said


def test_without_lossy_the_program_waits_and_nothing_is_lost(record, markers):
    recording = record(markers, "flood", 500_000, flags=TINY_BUFFER)
    assert recording.calls() == {"work": 500_000} and recording.lost == 0


def test_a_stalled_collector_holds_the_program_up_only_so_long(record, markers):
    with record.running(markers, "floods_when_told", flags=["-f", "none"]) as running:
        running.expect("ready")
        os.kill(running.pid, signal.SIGSTOP)
        running.proceed()
        running.expect("finished")
        os.kill(running.pid, signal.SIGCONT)
        recording = running.finish()
    assert recording.status == 5 and recording.lost > 0
    assert recording.report["markers"]["count"] + recording.lost == 3_001_000


def test_a_resume_gets_through_a_full_buffer(record, markers):
    with record.running(markers, "resumes_with_a_full_buffer", flags=["--lossy", *TINY_BUFFER]) as running:
        running.expect("ready")
        os.kill(running.pid, signal.SIGSTOP)
        running.proceed()
        running.expect("resumed")
        os.kill(running.pid, signal.SIGCONT)
        running.proceed()
        recording = running.finish()
    assert recording.report["markers"]["count"] + recording.lost == 100_100


def test_markers_in_signal_handlers(record, markers):
    recording = record(markers, "markers_in_signal_handlers", flags=["-f", "none"])
    calls = recording.calls()
    assert calls["work"] == 2_000_000 and int(recording.stdout) > 100
    assert calls.get("in handler", 0) + recording.lost == int(recording.stdout)


def test_ranges_that_are_never_closed(record, markers):
    recording = record(markers, "never_pops", flags=["-f", "none"])
    assert recording.report["markers"]["unfinished"] == 65_535 == 70_000 - recording.lost
    assert "missing pop" in recording.said
