"""The ROCTx C functions, wherever in this process they are. The names are AMD's."""

from __future__ import annotations

import ctypes
import threading
from typing import Callable

# PyDLL keeps the GIL, which costs less than letting go of it for so short a call.
_process = ctypes.PyDLL(None)


def _bind(name: str, result: type | None = ctypes.c_int) -> Callable[..., int]:
    function = getattr(_process, name, None)
    if function is None:
        return lambda *_: 0
    function.restype = result
    bound: Callable[..., int] = function
    return bound


push = _bind("roctxRangePushA")
pop = _bind("roctxRangePop")
_start = _bind("roctxRangeStartA", ctypes.c_uint64)
_stop = _bind("roctxRangeStop", None)
_mark = _bind("roctxMarkA", None)
_name_thread = _bind("roctxNameOsThread")
_pause = _bind("roctxProfilerPause")
_resume = _bind("roctxProfilerResume")


def encode(text: object) -> bytes:
    return text if isinstance(text, bytes) else str(text).encode(errors="backslashreplace")


def mark(msg: object) -> None:
    """Records an instant."""
    _mark(encode(msg))


def rangePush(msg: object) -> int:
    """Opens a range on this thread, and returns its depth, from 0."""
    return push(encode(msg))


def rangePop() -> int:
    """Closes this thread's innermost range, and returns its depth, or -1 if none was open."""
    return pop()


def rangeStart(msg: object) -> int:
    """Opens a range that any thread may stop, and returns its id."""
    return _start(encode(msg))


def rangeStop(id: int = 0) -> None:
    _stop(ctypes.c_uint64(id))


def nameOsThread(name: object) -> int:
    return _name_thread(encode(name))


def nameHipDevice(name: object, device_id: int = 0) -> int:
    """Accepted and ignored: devices keep their own names."""
    return 0


def getThreadId() -> int:
    return threading.get_native_id()


def profilerPause(tid: int = 0) -> int:
    """Stops recording the thread `tid`, or the whole process for 0."""
    return _pause(ctypes.c_uint64(tid))


def profilerResume(tid: int = 0) -> int:
    return _resume(ctypes.c_uint64(tid))
