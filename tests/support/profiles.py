"""Other tools' profiles: the corpus's, and small ones that are made to order."""

import gzip
import json
import lzma
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from . import CORPUS
from .wavetap import wavetap

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus in ../shared")

BEFORE, AFTER = (
    CORPUS / "rocpd" / f"rocprofv3-fastmath-{when}_results.db.xz" for when in ["before", "after"]
)
TRANSPOSE = CORPUS / "rocpd" / "rocprofsys-transpose-mi308x.db.xz"
GEMM = CORPUS / "rocprofv3-csv" / "wave-gemm_kernel_trace.csv"
HOSTILE = """</script><img src=x onerror="document.title='pwned'">'); DROP TABLE x; --|`$(id)`\\"""


def succeed(*arguments, **options):
    result = wavetap(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fail(*arguments, status=1, **options):
    result = wavetap(*arguments, **options)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def analyze(*arguments):
    return json.loads(succeed("analyze", "--json", *arguments))


def query(sql, *arguments):
    return [
        tuple(row.values())
        for row in json.loads(succeed("query", *arguments, "--sql", sql, "--format", "json"))
    ]


def findings(*arguments):
    return {finding["kind"]: finding for finding in analyze(*arguments)["findings"]}


def warnings(report):
    return " ".join(note["text"] for note in report["notes"] if note["kind"] == "warning")


def unpack(source, folder, name=None):
    opener = {".xz": lzma.open, ".gz": gzip.open}.get(source.suffix)
    target = Path(folder) / (name or (source.stem if opener else source.name))
    target.parent.mkdir(parents=True, exist_ok=True)
    with (opener or open)(source, "rb") as file:
        target.write_bytes(file.read())
    return target


def alter(database, script):
    """In the script, `@` stands for the suffix of the tables."""
    with closing(sqlite3.connect(database)) as connection:
        [[table]] = connection.execute(
            "select name from sqlite_master where type = 'table' and name like 'rocpd_metadata%'"
        )
        connection.executescript(script.replace("@", table.removeprefix("rocpd_metadata")))
    return database


class Program:
    """Plays a host that queues work on a GPU, and saves it as PyTorch would. Times are microseconds."""

    def __init__(self, prefix="cuda"):
        self.prefix, self.now, self.free, self.events = prefix, 1000, {}, []

    def add(self, category, name, start, length, **details):
        self.events.append(
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": 9,
                "tid": 9,
                "ts": start,
                "dur": length,
                "args": details,
            }
        )

    def host(self, length):
        self.now += length

    def call(self, name, length):
        correlation = len(self.events) + 1
        self.add("cuda_runtime", self.prefix + name, self.now, length, correlation=correlation)
        self.host(length)
        return correlation

    def queue(self, call, category, name, length, stream=7, **details):
        correlation = self.call(call, 5)
        start = max(self.now, self.free.get(stream, 0))
        self.add(category, name, start, length, correlation=correlation, device=0, stream=stream, **details)
        self.free[stream] = start + length

    def launch(self, name, length, **details):
        self.queue("LaunchKernel", "kernel", name, length, **details)

    def model(self, length):
        for layer in range(10):
            self.launch(f"layer{layer}", length / 10)

    def copy(self, memory, size, length, stream=7):
        self.queue(
            "MemcpyAsync", "gpu_memcpy", f"Memcpy HtoD ({memory} -> Device)", length, stream, bytes=size
        )

    def wait(self, name="DeviceSynchronize", extra=2):
        self.call(name, max([self.now, *self.free.values()]) - self.now + extra)

    @contextmanager
    def range(self, name, category="user_annotation"):
        start, place = self.now, len(self.events)
        self.events.append(None)
        yield
        self.add(category, name, start, self.now - start)
        self.events[place] = self.events.pop()

    def steps(self, count=30):
        for step in range(count):
            with self.range(f"step {step}"):
                yield step
        self.wait()

    def save(self, path):
        path.write_text(json.dumps({"traceEvents": self.events}))
        return path
