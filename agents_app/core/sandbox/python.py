"""Runs a script tool's Python in pydantic-monty."""

import ast
import time
from typing import Any

from ..errors import ConfigurationError, ToolError, shorten
from ..jsonvalues import JSONObject
from . import Abort, Host, Limits
from .monty import advice, program

# Sleep needs its own limit, because it counts neither as execution time nor as a host call.
_LONGEST_SLEEP = 10


def check(code: str) -> None:
    try:
        ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ConfigurationError(f"the Python does not compile: {error}") from None


def run(code: str, *, prelude: str, inputs: JSONObject, host: Host, limits: Limits) -> Any:
    """Run the code, and return its result or its last expression's value. In it, `host` is named `_host`."""
    import pydantic_monty as monty

    script = program.Program(code)
    deadline = time.monotonic() + limits.seconds
    resources: monty.ResourceLimits = {
        "max_feed_duration_secs": limits.seconds,
        "max_memory": limits.memory_bytes,
        "max_total_sleep_secs": min(limits.seconds, _LONGEST_SLEEP),
    }
    try:
        # Open a pool for each script. It costs milliseconds, and a pool that is inherited by a fork hangs.
        with (
            monty.Monty(max_processes=1, request_timeout=limits.seconds + 1) as pool,
            pool.checkout(script_name="script", limits=resources) as session,
        ):
            session.feed_run(prelude)
            script = program.for_script(code, session)
            state = session.feed_start(script.source, inputs=inputs, print_callback=lambda stream, text: None)
            while not isinstance(state, monty.MontyComplete):
                if time.monotonic() > deadline:
                    raise _too_slow(limits)
                called = isinstance(state, monty.FunctionSnapshot) and state.function_name == "_host"
                state = _answer(state, host) if called else state.resume_auto()
            return state.output
    except Abort as abort:
        raise abort.error from None
    except monty.MontyCrashedError as error:
        raise (_too_slow(limits) if error.timed_out else ToolError("The script crashed its sandbox.")) from None
    except monty.MontyError as error:
        if str(error).startswith("TimeoutError: feed"):
            raise _too_slow(limits) from None
        line = script.line_of(error)
        raise ToolError(
            f"The script failed{f' at line {line}' if line else ''}: {advice.explained(shorten(str(error), 2000))}"
        ) from None


def _answer(state: Any, host: Host) -> Any:
    try:
        value = host(*state.args)
    except ToolError as error:
        return state.resume({"exception": RuntimeError(error.message)})
    return state.resume({"return_value": value})


def _too_slow(limits: Limits) -> ToolError:
    return ToolError(f"The script was stopped after {limits.seconds:.3g} seconds.", code="timeout")
