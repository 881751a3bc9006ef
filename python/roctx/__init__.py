"""ROCTx ranges and marks for Python, recorded by wavetap.

    @roctx.range("load")
    def load(): ...

    with roctx.range("step"):
        roctx.mark("checkpoint")

AMD's spellings (`rangePush`, `RoctxRange` and the rest) work too. Without a profiler the calls do nothing.
"""

from __future__ import annotations

from ._api import (
    getThreadId,
    mark,
    nameHipDevice,
    nameOsThread,
    profilerPause,
    profilerResume,
    rangePop,
    rangePush,
    rangeStart,
    rangeStop,
)
from .context_decorators import RoctxProfiler, RoctxRange

range = RoctxRange

__all__ = [
    "RoctxProfiler",
    "RoctxRange",
    "getThreadId",
    "mark",
    "nameHipDevice",
    "nameOsThread",
    "profilerPause",
    "profilerResume",
    "range",
    "rangePop",
    "rangePush",
    "rangeStart",
    "rangeStop",
]
