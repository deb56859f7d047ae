import json
from functools import partial

import pytest

from agents_app.connectors.tools import build_tool
from agents_app.definitions.lookup import find_tool


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.fixture
def declare(load):
    """Loads one tool from a file, and returns a function that gives its raw value or raises."""

    def declare(connection, **entry):
        load(
            "\n".join(
                f"{key} = {toml(value)}" for key, value in {**connection, "tools": [{"name": "t", **entry}]}.items()
            )
        )
        made = build_tool(find_tool("t"))
        raw = partial(made, wrap_result=False)
        raw.tool = made
        return raw

    return declare
