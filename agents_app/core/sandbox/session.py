"""One block of a code agent's Python, which can stop at each call and be run again from the start."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import shorten
from ..jsonvalues import JSONObject, clean, jsonable
from . import Limits

MAX_OUTPUT_CHARACTERS = 16_000
MAX_STATE_BYTES = 8_000_000
_PRELUDE = Path(__file__).with_name("prelude.txt")
UNDONE = "What this block did to variables is undone."

Asked = tuple[str, list[Any], JSONObject]
"""A function's real name, with its positional and its named arguments."""


class UnreadableState(Exception):
    pass


@dataclass(frozen=True)
class Ended:
    report: str
    state: bytes | None = None
    """The saved interpreter after the block, or None if it must not be kept."""


class Block:
    """Runs one block. The clock is frozen and `random` is seeded, so that a replay makes the same calls."""

    def __init__(self, code: str, *, functions: Mapping[str, str], now: datetime, seed: str, limits: Limits) -> None:
        self._code, self._functions, self._limits = code, functions, limits
        self._policy: Any = {"datetime": now, "sleep": "zero", "random_start": {"seed": seed}}
        self._stack = ExitStack()
        self._printed: list[str] = []
        self._printed_size = 0
        self._paused: Any = None

    def start(self, state: bytes | None, variables: JSONObject) -> list[Asked] | Ended:
        import pydantic_monty as monty

        seconds = self._limits.seconds
        limits: Any = {
            "max_feed_duration_secs": seconds,
            "max_memory": self._limits.memory_bytes,
            "max_suspensions": 10_000,
        }
        # Open a pool for each block, because a pool that is inherited by a fork hangs.
        pool = self._stack.enter_context(monty.Monty(max_processes=1, request_timeout=seconds + 2))
        self._session = self._stack.enter_context(pool.checkout(limits=limits, os_policy=self._policy))
        if state is None:
            definitions = "".join(_definition(name, real) for name, real in self._functions.items())
            self._session.feed_run(_PRELUDE.read_text(encoding="utf-8") + definitions, inputs=variables)
        else:
            try:
                self._session.load_session(state)
            except monty.MontyError as error:
                raise UnreadableState(str(error)) from None
        return self._until_a_call(lambda: self._session.feed_start(self._code, print_callback=self._print))

    def answer(self, outcomes: list[JSONObject]) -> list[Asked] | Ended:
        """Carry on with `{"result": ...}` or `{"error": text}` for each call that was asked for."""
        return self._until_a_call(lambda: self._paused.resume({"return_value": outcomes}))

    def cut_short(self, reason: str) -> Ended:
        return Ended(self._report(f"{reason} {UNDONE}" if reason else ""))

    def close(self) -> None:
        self._stack.close()

    def _until_a_call(self, proceed: Any) -> list[Asked] | Ended:
        import pydantic_monty as monty

        try:
            at = proceed()
            while not isinstance(at, monty.MontyComplete):
                if isinstance(at, monty.FunctionSnapshot) and at.function_name == "_host":
                    try:
                        self._paused = at
                        return [(str(name)[:200], list(args), dict(named)) for name, args, named in _plain(at.args[0])]
                    except (ValueError, TypeError, IndexError, RecursionError) as error:
                        at = at.resume({"exception": TypeError(f"The arguments cannot be passed: {error}")})
                else:
                    at = at.resume_auto()
            return self._keep("" if at.output is None else f"Last value: {_shown(at.output)}")
        except monty.MontyCrashedError as error:
            return self.cut_short(self._limit("TimeoutError") if error.timed_out else "The code crashed its sandbox.")
        except monty.MontyError as error:
            # After a time or memory error the interpreter's state is unsafe to keep.
            if limit := self._limit(str(error)):
                return self.cut_short(limit)
            frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
            own = [frame.line for frame in frames if frame.filename == frames[0].filename]
            kind = "SyntaxError: " if isinstance(error, monty.MontySyntaxError) else ""
            message = shorten(kind + str(error).removeprefix(kind), 2000)
            return self._keep(f"Error{f' on line {own[-1]}' if own else ''}: {message}")

    def _limit(self, error: str) -> str:
        if error == "TimeoutError" or error.startswith("TimeoutError: feed"):
            return f"The code was stopped after {self._limits.seconds:g} seconds. Do less in one block."
        if error.startswith("MemoryError"):
            return (
                f"The code went over its {self._limits.memory_bytes // 10**6} MB of memory. Work on less data at once."
            )
        return ""

    def _keep(self, ending: str) -> Ended:
        import pydantic_monty as monty

        try:
            state = self._session.dump()
        except monty.MontyError:
            return self.cut_short(f"{ending}\nThe variables could not be saved.")
        if len(state) > MAX_STATE_BYTES:
            return self.cut_short(f"{ending}\nThe variables take over {MAX_STATE_BYTES // 10**6} MB, too much to keep.")
        return Ended(self._report(ending), state)

    def _print(self, stream: str, text: str) -> None:
        if self._printed_size < MAX_OUTPUT_CHARACTERS:
            self._printed.append(text[: MAX_OUTPUT_CHARACTERS - self._printed_size])
        self._printed_size += len(text)

    def _report(self, ending: str) -> str:
        printed = "".join(self._printed).rstrip("\n")
        if self._printed_size > MAX_OUTPUT_CHARACTERS:
            printed += f"\n[Cut: {self._printed_size} characters were printed. Print a slice to see more.]"
        return clean("\n".join(filter(None, [f"Output:\n{printed}" if printed else "", ending.strip()])))


def _definition(name: str, real: str) -> str:
    return f"def {name}(*args, **named):\n    return _call_one({real!r}, args, named)\n_functions[{name}] = {real!r}\n"


def _shown(value: Any) -> str:
    try:
        text = repr(_unwrapped(value))
        return (
            text if len(text) <= 2000 else f"{text[:2000]} [Cut from {len(text)} characters. Print a slice for more.]"
        )
    except (ValueError, RecursionError):
        return "too large to show"


def _plain(value: Any) -> Any:
    return jsonable(_unwrapped(value))


def _unwrapped(value: Any) -> Any:
    """Convert instances of classes defined in the sandbox to plain data."""
    import pydantic_monty as monty

    if isinstance(value, monty.MontyClassProxy):
        return _unwrapped(value.attributes["data"] if value.name == "ToolResult" else value.attributes)
    if isinstance(value, dict):
        return {key: _unwrapped(item) for key, item in value.items()}
    # Sort sets. Their order differs between processes, and a replay must pass the same arguments.
    if isinstance(value, set | frozenset):
        return sorted(map(_unwrapped, value), key=repr)
    return [_unwrapped(item) for item in value] if isinstance(value, list | tuple) else value
