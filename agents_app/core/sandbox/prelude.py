"""The source that defines `parallel`, `ToolResult` and the agent's functions inside a sandbox. It calls `_host`."""

from collections.abc import Mapping
from pathlib import Path

_SOURCE = Path(__file__).with_name("prelude.txt")


def source(functions: Mapping[str, str]) -> str:
    return _SOURCE.read_text(encoding="utf-8") + "".join(_definition(name, real) for name, real in functions.items())


def _definition(name: str, real: str) -> str:
    return f"def {name}(*args, **named):\n    return _call_one({real!r}, args, named)\n_functions[{name}] = {real!r}\n"
