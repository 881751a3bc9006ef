"""Runs the real program, and reads what it wrote."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from . import ROOT

EXECUTABLE = Path(os.environ.get("WAVETAP", ROOT / "target" / "release" / "wavetap")).resolve()
TIME_LIMIT = 240


def words(*parts):
    return [str(part) for part in parts]


def execute(*command, env=None, **options):
    options = {"capture_output": True, "errors": "replace", "timeout": TIME_LIMIT, **options}
    return subprocess.run(words(*command), env={**os.environ, **(env or {})}, **options)


def wavetap(*arguments, **options):
    return execute(EXECUTABLE, *arguments, **options)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def flat(text):
    """Undoes the summary's line wrapping."""
    return " ".join(text.split())


class Recording:
    def __init__(self, folder, result=None):
        self.folder = Path(folder)
        if result:
            self.status, self.stdout, self.stderr = result.returncode, result.stdout, result.stderr
            self.said = flat(result.stderr)

    def file(self, pattern):
        [found] = self.folder.glob(pattern)
        return found

    @cached_property
    def report(self):
        result = wavetap("analyze", "--json", self.folder)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @property
    def lost(self):
        return self.report["lost"]["events"]

    def by_name(self, section):
        return {row.get("short_name", row["name"]): row for row in self.report[section]["by_name"]}

    def calls(self, section="markers"):
        return {name: row["calls"] for name, row in self.by_name(section).items()}

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.file("*_results.db"))) as database:
            return database.execute(query, values).fetchall()

    def one(self, query, *values):
        [[value]] = self.sql(query, *values)
        return value

    def kernels_and_launches(self):
        """For each kernel: its start, its end, and its call's name and start."""
        calls = {row[0]: row[1:] for row in self.sql("select stack_id, name, start from regions")}
        kernels = self.sql("select start, end, stack_id from kernels order by start")
        return [(start, end, *calls[call]) for start, end, call in kernels]


class Recorder:
    """Each recording gets a folder of its own."""

    def __init__(self, parent):
        self.parent, self.count = parent, 0

    def folder(self):
        self.count += 1
        return self.parent / f"recording{self.count}"

    def __call__(self, *command, flags=(), status=0, verb="run", **options):
        folder = self.folder()
        result = wavetap(verb, "-o", folder, *flags, "--", *command, **options)
        assert status is None or result.returncode == status, result.stderr
        return Recording(folder, result)

    @contextmanager
    def running(self, *command, flags=(), env=None):
        """Gives a `Running` in a process group of its own, which is killed afterwards."""
        folder = self.folder()
        process = subprocess.Popen(
            words(EXECUTABLE, "run", "-o", folder, *flags, "--", *command),
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
        try:
            yield Running(process, folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Running:
    def __init__(self, process, folder):
        self.process, self.folder, self.pid = process, folder, process.pid

    def expect(self, line):
        assert self.process.stdout.readline() == line + "\n"

    def proceed(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self):
        stdout, stderr = self.process.communicate(timeout=TIME_LIMIT)
        return Recording(
            self.folder, subprocess.CompletedProcess([], self.process.returncode, stdout, stderr)
        )
