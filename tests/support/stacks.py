"""Sampled stacks, as the folded file and the report have them."""

from collections import Counter

from .wavetap import wavetap


def folded(recording):
    """The samples of each stack, which is a tuple of frames from the outermost."""
    result = wavetap(
        "convert", recording.folder, "-f", "folded", "-o", recording.folder.with_suffix(".folded")
    )
    assert result.returncode == 0, result.stderr
    with open(result.stdout.strip()) as file:
        pairs = [line.rsplit(" ", 1) for line in file]
    return Counter({tuple(frames.split(";")): int(count) for frames, count in pairs})


def has_in_order(stack, frames):
    rest = iter(stack)
    return all(frame in rest for frame in frames)


def under(stacks, *frames):
    return sum(count for stack, count in stacks.items() if has_in_order(stack, frames))


def shares(recording):
    """Each function's percentage of the CPU time, with what it calls."""
    whole = recording.report["samples"]["total_ns"]
    return {name: 100 * row["total_ns"] / whole for name, row in recording.by_name("samples").items()}


def is_mostly_in(recording, function):
    """Without the kernel's time, where one stall of a busy machine can outweigh a short recording."""
    samples = recording.report["samples"]
    return 2 * recording.by_name("samples")[function]["total_ns"] > samples["total_ns"] - samples["kernel_ns"]


def notes(recording):
    return [note["text"] for note in recording.report["notes"]]


def line_of(source, comment):
    [number] = [
        at for at, line in enumerate(source.read_text().splitlines(), 1) if line.endswith(f" {comment}")
    ]
    return number
