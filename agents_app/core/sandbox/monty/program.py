"""Makes code ready for a Monty session: checked, rewritten, and with its helpers in place."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import refusals, scripts
from .advice import GAP_SIGNS
from .members import MEMBERS
from .rewrite import Rewriter
from .syntax import HELPERS, Refused, is_lazy, parse

_HELPERS_SOURCE = Path(__file__).with_name("helpers.txt")
_BUILTINS: dict[str, Any] = {}


@dataclass(frozen=True)
class Program:
    source: str
    tree: ast.Module | None = None
    """The tree of `source`, with the positions of the code as it was written. None if it was not rewritten."""

    def line_of(self, error: Exception) -> int | None:
        """Return the line, in the code as it was written, that raised an error."""
        import pydantic_monty as monty

        frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        if not own:
            return None
        if self.tree is None:
            return own[-1].line
        # Monty counts characters from 1, and ast counts bytes from 0.
        text = self.source.split("\n")[own[-1].line - 1]
        start = own[-1].line, len(text[: own[-1].column - 1].encode())
        line = None
        try:
            pairs: list[tuple[Any, Any]] = [(ast.parse(self.source), self.tree)]
        except (SyntaxError, RecursionError, MemoryError):
            return None
        for ran, written in pairs:
            if isinstance(ran, ast.stmt | ast.expr):
                if not (ran.lineno, ran.col_offset) <= start < (ran.end_lineno or 0, ran.end_col_offset or 0):
                    continue
                line = getattr(written, "lineno", line)
            if type(ran) is type(written) and not isinstance(ran, ast.JoinedStr):
                pairs += zip(ast.iter_child_nodes(ran), ast.iter_child_nodes(written), strict=False)
        return line


def for_block(code: str, functions: Collection[str], session: Any) -> Program:
    """Prepare a code agent's block. Raise Refused if it must not run."""
    try:
        tree = parse(code)
        refusals.check(tree, functions)
        program = _rewritten(tree, {node for node in ast.walk(tree) if is_lazy(node)}, is_script=False)
    except (RecursionError, MemoryError, ValueError):
        raise Refused(None, "The code is nested too deeply. Assign its parts to variables first.") from None
    if not _holds(session, f"{HELPERS} is not None"):
        _add_helpers(session, is_script=False)
        # A state from before the helpers existed has a prelude that does not know our generators.
        session.feed_run(f"_passable = {HELPERS}.draining(_passable)")
    needs = list(refusals.needs(tree))
    sources = list({need.source for need in needs})
    found = session.feed_run(f"[{', '.join(f'{HELPERS}.exists({source!r})' for source in sources)}]")
    exists = dict(zip(sources, found, strict=True))
    for need in needs:
        if not exists[need.source] and not _holds(session, need.unless):
            raise need.refusal
    return program


def for_script(code: str, session: Any) -> Program:
    """Prepare a script tool's code. Nothing is refused, because the script may be stored and in use."""
    try:
        tree = parse(code)
        program = _rewritten(tree, scripts.read_in_place(tree), is_script=True)
    except (Refused, RecursionError, MemoryError, ValueError):
        return Program(code)
    if HELPERS in program.source:
        _add_helpers(session, is_script=True)
    return program


def load_builtins(pool: Any) -> None:
    """Fetch Monty's `exec` from a new session, once. In a saved state, a variable may have taken its name."""
    if not _BUILTINS:
        with pool.checkout() as session:
            _BUILTINS["exec"] = session.feed_run("exec")


def _rewritten(tree: ast.Module, lazy: Collection[ast.AST], *, is_script: bool) -> Program:
    ast.fix_missing_locations(Rewriter(tree, lazy, is_script=is_script).visit(tree))
    return Program(ast.unparse(tree), tree)


def _add_helpers(session: Any, *, is_script: bool) -> None:
    run = session.feed_run("exec") if is_script else _BUILTINS["exec"]
    names = {"MEMBERS": MEMBERS, "GAP_SIGNS": GAP_SIGNS, "IS_SCRIPT": is_script}
    setup = [run, _HELPERS_SOURCE.read_text(encoding="utf-8"), names]
    code = f"_monty[0](_monty[1], _monty[2])\n{HELPERS}, _monty = _monty[2]['helpers'], None"
    session.feed_run(code, inputs={"_monty": setup})


def _holds(session: Any, expression: str) -> bool:
    import pydantic_monty as monty

    try:
        return bool(session.feed_run(expression))
    except monty.MontyRuntimeError:
        return False
