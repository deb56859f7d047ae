import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from django.conf import settings

from agents_app import ConfigurationError, ToolError
from agents_app.connectors.tools import build_tool
from agents_app.core.tools.placeholders import sql_placeholders
from agents_app.runtime.definitions import find_tool
from tests.support.data import SHARED, needs_shared

SETUP = "CREATE TABLE items (id integer, name text); INSERT INTO items VALUES (1, 'pot'), (2, 'pan'), (3, '50% off')"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture(params=["sqlite", "postgres"])
def query(request, declare, tmp_path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            connection.executescript(SETUP)
        database = {"type": "sqlite", "file_path": "shop.db"}
    else:
        server = request.getfixturevalue("postgres")
        database = {"type": "postgres", "url": server.url(server.new_database())}
        with psycopg.connect(database["url"]) as connection:
            connection.execute(SETUP)
    return lambda sql, limits={}, **entry: declare({"database": {**database, **limits}}, sql=sql, **entry)


def test_values_are_bound_and_defaults_apply(query):
    search = query(
        "SELECT name FROM items WHERE name LIKE '%' || :text || '%' AND ':not' <> :text ORDER BY id LIMIT :limit",
        parameters=[{"name": "text", "required": True}, {"name": "limit", "type": "integer", "default": 1}],
    )
    assert search(text="p") == [{"name": "pot"}]
    assert search(text="p", limit=5) == [{"name": "pot"}, {"name": "pan"}]
    assert search(text="' OR 1=1 --") == []


def test_a_missing_optional_argument_is_null(query):
    find = query(
        "SELECT count(*) AS n FROM items WHERE (:name IS NULL OR name = :name) AND (:id IS NULL OR id = :id)",
        parameters=[{"name": "name"}, {"name": "id", "type": "integer"}],
    )
    assert [find(**arguments)[0]["n"] for arguments in ({}, {"name": "pot"}, {"id": 2})] == [3, 1, 1]


@pytest.mark.parametrize("sql", ["DELETE FROM items", "COMMIT; DELETE FROM items", "DELETE FROM items RETURNING id"])
def test_the_database_refuses_a_write_from_a_tool_that_does_not_declare_one(query, sql):
    with pytest.raises(ToolError, match="The query failed"):
        query(sql)()
    assert query("SELECT count(*) AS n FROM items")() == [{"n": 3}]


def test_a_tool_that_declares_a_write_commits_it_and_is_not_repeatable(query):
    delete = query("DELETE FROM items WHERE id < 3", annotations={"read_only_hint": False})
    assert (delete(), delete.is_repeatable) == ({"rows_affected": 2}, False)
    assert query("DELETE FROM items RETURNING id", annotations={"read_only_hint": False})() == [{"id": 3}]
    assert query("SELECT id FROM items")() == []


def test_endless_rows_are_cut_and_the_result_says_so(query):
    result = query(ENDLESS.format("i"), {"max_rows": 2})()
    assert (result["truncated"], result["rows"]) == (True, [{"i": 1}, {"i": 2}])


def test_an_endless_query_is_stopped(query):
    with pytest.raises(ToolError, match=r"stopped after 0\.1 seconds"):
        query(ENDLESS.format("max(i)"), {"query_timeout_ms": 100})()


def test_columns_of_one_name_are_all_kept(query):
    assert query("SELECT a.id, b.id FROM items a, items b WHERE a.id = 1 AND b.id = 2")() == [{"id": 1, "id_2": 2}]


@pytest.mark.parametrize("sql", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_sqlite_reaches_no_other_file(declare, tmp_path, sql):
    sqlite3.connect(tmp_path / "a.db").close()
    with pytest.raises(ToolError):
        declare({"database": {"type": "sqlite", "file_path": "a.db"}}, sql=sql.format(tmp_path / "b.db"))()
    assert not (tmp_path / "b.db").exists()


def test_the_projects_own_database_and_a_missing_file_are_refused(declare, tmp_path):
    (tmp_path / "link.db").symlink_to(settings.DATABASES["default"]["NAME"])
    with pytest.raises(ConfigurationError, match="own database"):
        declare({"database": {"type": "sqlite", "file_path": "link.db"}}, sql="SELECT 1")
    with pytest.raises(ConfigurationError, match="does not exist"):
        declare({"database": {"type": "sqlite", "file_path": "gone.db"}}, sql="SELECT 1")()


def test_colons_in_quotes_comments_and_casts_are_no_placeholders():
    sql = """SELECT ':a', ":b", x::int, $$:c$$, E'\\':d', y[1:2], :one -- :e\n /* :f */ , :two_2"""
    assert sql_placeholders(sql) == ["one", "two_2"]


@needs_shared
def test_the_chinook_tools_give_the_expected_rows(load):
    text = (SHARED / "tool-configs/reference-config.toml").read_text()
    load(text.replace("/var/task/assets/chinook.db", str(SHARED / "chinook/Chinook_Sqlite.sqlite")))
    cases = json.loads((SHARED / "chinook/expected.json").read_text())["cases"]
    assert [build_tool(find_tool(case["tool"]))(**case["arguments"]) for case in cases] == [
        case["rows"] for case in cases
    ]
