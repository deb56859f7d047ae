"""Code as a model writes it, and what plain CPython and a sandbox each make of it."""

import ast
import contextlib
import io
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from agents_app.core.sandbox.protocol import Block, Ended


@dataclass
class Outcome:
    printed: str = ""
    calls: list = field(default_factory=list)
    error: str = ""
    state: bytes | None = None


def read(name):
    """Return the snippets in a file, which blank lines separate."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8").strip().split("\n\n")


def printing(code):
    """Make the code print its last expression."""
    last = ast.parse(code).body[-1]
    if not isinstance(last, ast.Expr):
        return code
    lines = code.split("\n")
    return "\n".join([*lines[: last.lineno - 1], "print(repr((" + "\n".join(lines[last.lineno - 1 :]) + ")))"])


def in_cpython(code):
    outcome, printed = Outcome(), io.StringIO()

    def refund(n):
        outcome.calls.append(n)
        return n

    with contextlib.redirect_stdout(printed):
        try:
            exec(compile(code, "snippet", "exec", dont_inherit=True), {"refund": refund, "__name__": "__main__"})
        except Exception as error:
            outcome.error = type(error).__name__
    outcome.printed = printed.getvalue().rstrip("\n")
    return outcome


def in_sandbox(sandbox, code, state=None):
    """Run a block in which `refund(n)` returns n."""
    calls = []
    at = sandbox.start(
        Block(
            code=code,
            functions={"refund": "refund"},
            variables={"inputs": {}},
            now=datetime(2025, 1, 1, tzinfo=UTC),
            seed=code,  # Each block of a run has its own.
            read_state=lambda: state,
        )
    )
    while not isinstance(at, Ended):
        calls += [args[0] for _, args, _ in at]
        at = sandbox.answer([{"result": args[0]} for _, args, _ in at])
    printed, found, error = ("\n" + at.report).partition("\nError")
    return Outcome(printed.removeprefix("\n").removeprefix("Output:\n"), calls, found.strip() + error, at.state)
