"""Reading and converting large profiles, each beside its peers. The inputs are made from ../shared/corpus.

HolisticTraceAnalysis is timed if this Python has it, and AMD's rocpd if it is on PATH.
"""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from harness import WAVETAP, WORKLOADS, main, run, spread, verdict
from rocm import build_on_standin, recorded

SHARED = WORKLOADS.parents[2] / "shared"
ROUNDS = 7
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""


def measure(*command: object) -> tuple[float, float]:
    """Seconds, and the most MiB that it had resident."""
    words, start = [str(word) for word in command], time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def alternate(ours: list[object], peer: list[object], label: str) -> tuple[float, float]:
    """Gives our median time as a part of the peer's, and our memory."""
    pairs = [(measure(*ours), measure(*peer)) for _ in range(ROUNDS + 1)][1:]
    for name, side in zip(["wavetap", label], zip(*pairs)):
        print(
            f"  {name}: {spread([seconds for seconds, _ in side])} s, {max(size for _, size in side):.0f} MiB"
        )
    ratios = [own[0] / theirs[0] for own, theirs in pairs]
    print(f"  ratio: {spread(ratios)}")
    return statistics.median(ratios), max(own[1] for own, _ in pairs)


def inflate(kind: str, source: str, output: Path) -> Path:
    run(sys.executable, SHARED / "workloads" / "inflate.py", kind, SHARED / "corpus" / source, output)
    return output


def inflated_database(scratch: Path) -> Path:
    return inflate("rocpd", "rocpd/rocprofv3-fastmath-before_results.db.xz", scratch / "big.db")


def rocpd(scratch: Path) -> None:
    """a database of 1 million kernels and 1 million calls"""
    database = inflated_database(scratch)
    peer: list[object] = ["sqlite3", database, "select * from top_kernels"]
    ratio, _ = alternate([WAVETAP, "analyze", database], peer, "top_kernels")
    verdict("at most 1.5 times top_kernels", ratio <= 1.5)
    if shutil.which("rocpd"):
        print(
            "  rocpd summary, once: {:.1f} s, {:.0f} MiB".format(*measure("rocpd", "summary", "-i", database))
        )


def kineto(scratch: Path) -> None:
    """200 MB of PyTorch's JSON"""
    trace = inflate("kineto", "kineto/nvidia-ns-resolution.json.gz", scratch / "big.json")
    peer: list[object] = [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", trace]
    ratio, memory = alternate([WAVETAP, "analyze", trace], peer, "json.load")
    verdict("5 times as fast as json.load, in under 250 MiB", ratio <= 1 / 5 and memory < 250)
    if find_spec("hta"):
        print(
            "  HolisticTraceAnalysis, once: {:.1f} s, {:.0f} MiB".format(
                *measure(sys.executable, "-c", HTA, scratch)
            )
        )


def record_launches(scratch: Path, count: int) -> Path:
    run(*recorded(scratch, [build_on_standin(scratch), "launch", count]))
    return scratch / "out"


def journal(scratch: Path) -> None:
    """a journal of 10 million kernels and 10 million calls, recorded on the stand-in"""
    folder = record_launches(scratch, 10_000_000)
    report = json.loads(run(WAVETAP, "analyze", "--json", folder))
    events = report["kernels"]["count"] + report["api"]["count"]
    results = [measure(WAVETAP, "analyze", folder) for _ in range(ROUNDS)]
    rates = [events / seconds / 1e6 for seconds, _ in results]
    print(f"  {spread(rates, 1)} million events a second, {max(size for _, size in results):.0f} MiB")
    verdict("10 million a second", statistics.median(rates) >= 10)


def convert_once(label: str, source: Path, scratch: Path) -> tuple[float, float]:
    """Gives millions of rows a second, and MiB."""
    results = [measure(WAVETAP, "convert", source, "-o", scratch / "converted") for _ in range(3)]
    [file] = (scratch / "converted").iterdir()
    with closing(sqlite3.connect(file)) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        rows = sum(database.execute(f'select count(*) from "{name}"').fetchone()[0] for [name] in tables)
    file.unlink()
    rates, memory = [rows / seconds / 1e6 for seconds, _ in results], max(size for _, size in results)
    print(f"  {label}: {rows:,} rows, {spread(rates)} million a second, {memory:.0f} MiB")
    return statistics.median(rates), memory


def convert(scratch: Path) -> None:
    """conversion to rocpd"""
    short, long = (
        convert_once("a journal", record_launches(scratch, count), scratch) for count in [500_000, 5_000_000]
    )
    imported = convert_once("the rocpd database", inflated_database(scratch), scratch)
    verdict("1 million rows a second", min(short[0], long[0], imported[0]) >= 1)
    verdict("flat memory", long[1] <= 1.2 * short[1])


if __name__ == "__main__":
    main({"rocpd": rocpd, "kineto": kineto, "journal": journal, "convert": convert})
