"""Ranges and recorded regions as `with` blocks and decorators."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType
from typing import Any, Callable, TypeVar, cast

from . import _api

Function = TypeVar("Function", bound=Callable[..., Any])


# Code with these flags takes turns with other code on its thread, so its ranges do not nest.
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class RoctxRange:
    """A range around a block or a function. A decorator with no name takes the function's."""

    def __new__(cls, msg: object = None) -> Any:
        return cls()(msg) if inspect.isroutine(msg) else super().__new__(cls)

    def __init__(self, msg: object = None) -> None:
        self.msg = msg
        self._started: dict[FrameType, list[int]] = {}

    def __enter__(self) -> int:
        name, frame = "range" if self.msg is None else self.msg, sys._getframe(1)
        if not frame.f_code.co_flags & _SUSPENDS:
            return _api.rangePush(name)
        self._started.setdefault(frame, []).append(_api.rangeStart(name))
        return 0

    def __exit__(self, *exception: object) -> None:
        frame = sys._getframe(1)
        if frame not in self._started:
            _api.pop()
            return
        _api.rangeStop(self._started[frame].pop())
        if not self._started[frame]:
            del self._started[frame]

    def __call__(self, function: Function) -> Function:
        name = _api.encode(function.__qualname__ if self.msg is None else self.msg)

        def in_range(*args: Any, **kwargs: Any) -> Any:
            _api.push(name)
            try:
                return function(*args, **kwargs)
            finally:
                _api.pop()

        async def awaited_in_range(*args: Any, **kwargs: Any) -> Any:
            started = _api.rangeStart(name)
            try:
                return await function(*args, **kwargs)
            finally:
                _api.rangeStop(started)

        def iterated_in_range(*args: Any, **kwargs: Any) -> Any:
            started = _api.rangeStart(name)
            try:
                return (yield from function(*args, **kwargs))
            finally:
                _api.rangeStop(started)

        wrapper: Callable[..., Any] = in_range
        if inspect.iscoroutinefunction(function):
            wrapper = awaited_in_range
        elif inspect.isgeneratorfunction(function):
            wrapper = iterated_in_range
        return cast(Function, functools.wraps(function)(wrapper))


class RoctxProfiler:
    """Resumes recording for a block or a function, and pauses it afterwards."""

    def __init__(self, tid: int = 0) -> None:
        self.tid = tid

    def __enter__(self) -> int:
        return _api.profilerResume(self.tid)

    def __exit__(self, *exception: object) -> None:
        _api.profilerPause(self.tid)

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(Function, recorded)
