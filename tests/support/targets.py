"""Programs that are already running, and wavetaps that attach to them."""

import ctypes
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from .wavetap import EXECUTABLE, Recording, Running, execute, flat, wavetap, words

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
PR_SET_PTRACER = 0x59616D61


def let_anyone_trace():
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)


@contextmanager
def started(*command, env=None, **options):
    variables = {**os.environ, **(env or {})}
    options = {**PIPES, "start_new_session": True, "preexec_fn": let_anyone_trace, **options}
    with subprocess.Popen(words(*command), env=variables, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Target(Running):
    def __init__(self, process, recorder):
        super().__init__(process, None)
        self.recorder = recorder

    def attach(self, *flags, seconds=0.3, executable=None, **options):
        folder = self.recorder.folder()
        arguments = ["attach", "-p", self.pid, "-o", folder, "--duration", seconds, *flags]
        options = {"stdin": subprocess.DEVNULL, **options}
        result = execute(*executable, *arguments, **options) if executable else wavetap(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return Recording(folder, result)

    @contextmanager
    def attached(self, *flags, **options):
        """Gives the wavetap, once it is inside."""
        folder = self.recorder.folder()
        with started(EXECUTABLE, "attach", "-p", self.pid, "-o", folder, *flags, **options) as process:
            assert "attached to" in (said := process.stderr.readline()), said
            yield Running(process, folder)

    def refusal(self, *flags, executable=(EXECUTABLE,), **options):
        folder = self.recorder.folder()
        result = execute(
            *executable, "attach", "-p", self.pid, "-o", folder, "--duration", 0.1, *flags, **options
        )
        assert result.returncode == 1 and not list(folder.glob("*")), result.stderr
        return flat(result.stderr)

    def last_words(self):
        """Tells the program to end."""
        stdout, stderr = self.process.communicate("\n", timeout=60)
        assert (self.process.returncode, stderr) == (0, ""), stdout
        return stdout.strip()

    def status(self, key):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{key}:"))

    def maps(self):
        return Path(f"/proc/{self.pid}/maps").read_text()

    def own_threads(self):
        names = []
        for file in Path(f"/proc/{self.pid}/task").glob("*/comm"):
            with suppress(OSError):
                names.append(file.read_text())
        return [name for name in names if name.startswith("wavetap")]
