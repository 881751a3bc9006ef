"""Ranges and recorded regions as `with` blocks and decorators."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, TypeVar, cast

from . import _api

Function = TypeVar("Function", bound=Callable[..., Any])


class RoctxRange:
    """A range around a block or a function. A decorator with no name takes the function's."""

    def __init__(self, msg: object = None) -> None:
        self.msg = msg

    def __enter__(self) -> int:
        return _api.rangePush("range" if self.msg is None else self.msg)

    def __exit__(self, *exception: object) -> None:
        _api.pop()

    def __call__(self, function: Function) -> Function:
        name = _api.encode(function.__qualname__ if self.msg is None else self.msg)

        def in_range(*args: Any, **kwargs: Any) -> Any:
            _api.push(name)
            try:
                return function(*args, **kwargs)
            finally:
                _api.pop()

        # Coroutines and generators take turns on a thread, so their ranges do not nest.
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
