import json
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from agents_app.connectors.tools import build_tool
from agents_app.definitions.lookup import find_tool

SETUP = "CREATE TABLE items (id integer, name text); INSERT INTO items VALUES (1, 'pot'), (2, 'pan'), (3, '50% off')"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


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


@pytest.fixture
def service(declare, loopback):
    def make(*answers, backend={}, method="GET", path="/x", **entry):  # noqa: B006
        queue = list(answers or [{"ok": True}])
        server = loopback(lambda seen: queue.pop(0) if len(queue) > 1 else queue[0])
        settings = {"base_url": f"{server.url}/v1/", "http": {"retry_backoff_ms": 0}, **backend}
        return declare({"backend": settings}, method=method, path=path, **entry), server.requests

    return make


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def query(request, database):
    return database(request.param, SETUP)


@pytest.fixture
def database(request, declare, tmp_path):
    """Makes a database of one kind, and returns a function that declares tools on it."""

    def make(kind, setup):
        if kind == "sqlite":
            with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
                connection.executescript(setup)
            section = {"type": kind, "file_path": "shop.db"}
        else:
            server = request.getfixturevalue("mariadb" if kind == "mysql" else kind)
            section = {"type": kind, "url": server.url(name := server.new_database())}
            server.execute(name, setup)

        def query(sql, limits=(), **entry):
            if kind == "mysql":
                sql = sql.replace("'%' || :text || '%'", "CONCAT('%', :text, '%')")
                sql = sql.replace(ENDLESS.partition(" SELECT {}")[0], "").replace(
                    "FROM n", "FROM (SELECT seq AS i FROM seq_1_to_100000000000) n"
                )
            return declare({"database": {**section, **dict(limits)}}, sql=sql, **entry)

        return query

    return make
