"""Runs a code agent's blocks in pydantic-monty."""

from contextlib import ExitStack
from typing import Any

from ...errors import shorten
from ...jsonvalues import JSONObject, jsonable
from .. import Limits, prelude, report
from ..protocol import Asked, Block, Ended, SandboxName, UnreadableState
from . import advice, program
from .syntax import Refused

MAX_STATE_BYTES = 8_000_000


class MontySandbox:
    name: SandboxName = "monty"

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._stack = ExitStack()
        self._report = report.Report()
        self._paused: Any = None
        self._program = program.Program("")

    def describe(self) -> str:
        return advice.DESCRIPTION

    def check(self) -> None:
        return

    def start(self, block: Block) -> list[Asked] | Ended:
        import pydantic_monty as monty

        seconds = self._limits.seconds
        limits: Any = {
            "max_feed_duration_secs": seconds,
            "max_memory": self._limits.memory_bytes,
            "max_suspensions": 10_000,
        }
        policy: Any = {"datetime": block.now, "sleep": "zero", "random_start": {"seed": block.seed}}
        self._report, self._program, state = report.Report(), program.Program(""), block.read_state()
        # Open a pool for each block, because a pool that is inherited by a fork hangs.
        pool = self._stack.enter_context(monty.Monty(max_processes=1, request_timeout=seconds + 2))
        program.load_builtins(pool)
        session = pool.checkout(limits=limits, os_policy=policy, assert_message_annotations=False)
        self._session = self._stack.enter_context(session)
        if state is None:
            self._session.feed_run(prelude.source(block.functions), inputs=block.variables)
        else:
            try:
                self._session.load_session(state)
            except monty.MontyError as error:
                raise UnreadableState(str(error)) from None
        try:
            return self._until_a_call(lambda: self._begin(block))
        except Refused as refusal:
            return self._end(f"{_error(refusal.line, str(refusal))}\nNone of this block ran.")

    def answer(self, outcomes: list[JSONObject]) -> list[Asked] | Ended:
        return self._until_a_call(lambda: self._paused.resume({"return_value": outcomes}))

    def finish(self) -> Ended:
        return self._end("")

    def stop(self, reason: str) -> Ended:
        return self._end(f"{reason} {report.UNDONE}")

    def close(self) -> None:
        self._stack.close()

    def _begin(self, block: Block) -> Any:
        self._program = program.for_block(block.code, block.functions, self._session)
        return self._session.feed_start(self._program.source, print_callback=self._print)

    def _end(self, ending: str, state: bytes | None = None) -> Ended:
        self.close()
        return Ended(self._report.text(ending), state)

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
            return self._keep("" if at.output is None else _last_value(at.output))
        except monty.MontyCrashedError as error:
            return self.stop(self._limit("TimeoutError") if error.timed_out else report.CRASHED)
        except monty.MontyError as error:
            # After a time or memory error the interpreter's state is unsafe to keep.
            if limit := self._limit(str(error)):
                return self.stop(limit)
            kind = "SyntaxError: " if isinstance(error, monty.MontySyntaxError) else ""
            message = shorten(kind + str(error).removeprefix(kind), 2000)
            return self._keep(_error(self._program.line_of(error), advice.explained(message)))

    def _limit(self, error: str) -> str:
        if error == "TimeoutError" or error.startswith("TimeoutError: feed"):
            return report.too_slow(self._limits)
        if error.startswith("MemoryError"):
            return report.too_big(self._limits)
        return ""

    def _keep(self, ending: str) -> Ended:
        import pydantic_monty as monty

        try:
            state = self._session.dump()
        except monty.MontyError:
            return self.stop(f"{ending}\nThe variables could not be saved.")
        if len(state) > MAX_STATE_BYTES:
            return self.stop(f"{ending}\nThe variables take over {MAX_STATE_BYTES // 10**6} MB, too much to keep.")
        return self._end(ending, state)

    def _print(self, stream: str, text: str) -> None:
        self._report.print(text)


def _error(line: int | None, message: str) -> str:
    return f"Error{f' on line {line}' if line else ''}: {shorten(message, 2500)}"


def _last_value(value: Any) -> str:
    try:
        return report.last_value(repr(_unwrapped(value)))
    except (ValueError, RecursionError):
        return report.last_value("too large to show")
    except TypeError as error:
        return report.last_value(f"not shown, because {error}")


def _plain(value: Any) -> Any:
    return jsonable(_unwrapped(value))


def _unwrapped(value: Any) -> Any:
    """Convert instances of classes defined in the sandbox to plain data."""
    import pydantic_monty as monty

    if isinstance(value, monty.MontyClassProxy):
        if value.name == "generator":
            raise TypeError("it holds an iterator. Put list(...) around that.")
        return _unwrapped(value.attributes["data"] if value.name == "ToolResult" else value.attributes)
    if isinstance(value, dict):
        return {key: _unwrapped(item) for key, item in value.items()}
    # Sort sets. Their order differs between processes, and a replay must pass the same arguments.
    if isinstance(value, set | frozenset):
        return sorted(map(_unwrapped, value), key=repr)
    return [_unwrapped(item) for item in value] if isinstance(value, list | tuple) else value
