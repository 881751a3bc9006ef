"""The program whose functions each meet one rule of selection."""

from . import PROGRAMS
from .probes import compiled

MPIRUN = ["mpirun.openmpi", "-n", 2, "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]


def build_library(folder, name="libchoice.so", *options):
    source = PROGRAMS / "choice_library.c"
    return compiled(folder / name, "cc", "-g", "-shared", "-fPIC", f"-Wl,-soname,{name}", source, *options)


def build_program(folder, library, *options):
    """LD_LIBRARY_PATH can replace its library."""
    linking = ["-Wl,--no-as-needed", library, f"-Wl,--enable-new-dtags,-rpath,{library.parent}"]
    return compiled(folder / "app", "c++", "-O0", "-g", PROGRAMS / "choice_cases.cpp", *linking, *options)


def calls(recording):
    return {row["name"]: row["calls"] for row in recording.report["functions"]["by_name"]}


def line_of(text):
    lines = (PROGRAMS / "choice_cases.cpp").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)
