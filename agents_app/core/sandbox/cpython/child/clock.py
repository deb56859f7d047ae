"""Stops the wall clock, so that a block reads the same time when it is run again. Sleeping takes no time."""

import ctypes
import gc
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any

from .libraries import after_import


class Clock:
    def __init__(self) -> None:
        self.now = time.time()
        local, universal, as_text, formatted = time.localtime, time.gmtime, time.asctime, time.strftime
        vars(time).update(
            time=_Builtin(lambda: self.now),
            time_ns=_Builtin(lambda: round(self.now * 10**6) * 1000),
            localtime=_Builtin(lambda seconds=None: local(self.now if seconds is None else seconds)),
            gmtime=_Builtin(lambda seconds=None: universal(self.now if seconds is None else seconds)),
            ctime=_Builtin(lambda seconds=None: as_text(time.localtime(seconds))),
            asctime=_Builtin(lambda moment=None: as_text(moment or time.localtime())),
            strftime=_Builtin(lambda pattern, moment=None: formatted(pattern, moment or time.localtime())),
            sleep=_Builtin(lambda seconds, sleep=time.sleep: sleep(min(seconds, 0))),
        )
        _set_class_method(date, "today", lambda cls: cls.fromtimestamp(self.now))
        _set_class_method(datetime, "now", lambda cls, tz=None: cls.fromtimestamp(self.now, tz))
        _set_class_method(datetime, "utcnow", lambda cls: cls.fromtimestamp(self.now, UTC).replace(tzinfo=None))
        after_import("asyncio", _skip_sleep)


class _Builtin:
    """Like a built-in function, it does not become a method when a class holds it, as logging.Formatter does."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_time, tuple(name for name, value in vars(time).items() if value is self)


def _from_time(name: str) -> Any:
    return getattr(time, name)


def _set_class_method(cls: type, name: str, function: Callable[..., Any]) -> None:
    """Change a built-in class in place. Compiled libraries such as pandas break if `datetime` is another class."""
    function.__name__ = name
    [attributes] = gc.get_referents(vars(cls))
    attributes[name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _skip_sleep(asyncio: Any) -> None:
    real = asyncio.sleep

    async def sleep(delay: float, result: Any = None) -> Any:
        return await real(0, result)

    sleep.__module__, sleep.__qualname__ = "asyncio", "sleep"
    asyncio.sleep = sleep
