"""Builds programs, and records them with every function probed."""

from .wavetap import execute, wavetap

MODES = ["start-up", "rewritten"]
EVERY_FUNCTION = ["--functions", "."]


def compiled(output, compiler, *arguments):
    result = execute(compiler, "-o", output, *arguments)
    assert result.returncode == 0, result.stderr
    return output


def rewrite(original, output, *flags, **options):
    result = wavetap("instrument", *flags, "--rewrite", output, "--", original, **options)
    assert result.returncode == 0, result.stderr
    return output


def rewritten(original, output, *flags):
    return rewrite(original, output, *EVERY_FUNCTION, *flags)


def probed(record, mode, program, *arguments, flags=(), launcher=(), **options):
    """Only `program` gets probes. `launcher` is given its path before the arguments."""
    if mode == "rewritten":
        copy = rewritten(program, record.parent / f"{program.name}.rewritten", *flags)
        return record(*launcher, copy, *arguments, flags=["-f", "none"], **options)
    flags = [*EVERY_FUNCTION, "--modules", f"^{program.name.replace('+', '[+]')}$", *flags]
    return record(*launcher, program, *arguments, flags=flags, verb="instrument", **options)


def function_calls(recording):
    """By name, without what compilers add to their copies of a function."""
    calls = {}
    for row in recording.report["functions"]["by_name"]:
        name = row["name"].split("(")[0].split(".")[0]
        calls[name] = calls.get(name, 0) + row["calls"]
    return calls
