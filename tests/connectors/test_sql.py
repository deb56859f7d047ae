import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import ConfigurationError, ToolError
from agents_app.connectors.tools import build_tool
from agents_app.core.declared.placeholders import bind_sql, sql_placeholders
from agents_app.core.jsonvalues import jsonable
from agents_app.definitions.lookup import find_tool
from tests.support.data import SHARED, needs_shared

from .conftest import ENDLESS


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
    assert (delete(), delete.tool.is_repeatable) == ({"rows_affected": 2}, False)
    assert query("DELETE FROM items RETURNING id", annotations={"read_only_hint": False})() == [{"id": 3}]
    assert query("SELECT id FROM items")() == []


def test_endless_rows_are_cut_and_the_result_says_so(query):
    result = query(ENDLESS.format("i"), {"max_rows": 2})()
    assert (result["truncated"], result["rows"]) == (True, [{"i": 1}, {"i": 2}])


def test_an_endless_query_is_stopped(query):
    with pytest.raises(ToolError, match=r"stopped after 0\.1 seconds"):
        query(ENDLESS.format("sum(i % 7)"), {"query_timeout_ms": 100})()


def test_columns_of_one_name_are_all_kept(query):
    assert query("SELECT a.id, b.id FROM items a, items b WHERE a.id = 1 AND b.id = 2")() == [{"id": 1, "id_2": 2}]


@pytest.mark.parametrize("sql", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_sqlite_reaches_no_other_file(declare, tmp_path, sql):
    sqlite3.connect(tmp_path / "a.db").close()
    with pytest.raises(ToolError):
        declare({"database": {"type": "sqlite", "file_path": "a.db"}}, sql=sql.format(tmp_path / "b.db"))()
    assert not (tmp_path / "b.db").exists()


def test_the_projects_own_database_and_a_missing_file_are_refused(declare, tmp_path, settings):
    (tmp_path / "link.db").symlink_to(settings.DATABASES["default"]["NAME"])
    with pytest.raises(ConfigurationError, match="own database"):
        declare({"database": {"type": "sqlite", "file_path": "link.db"}}, sql="SELECT 1")
    with pytest.raises(ConfigurationError, match="does not exist"):
        declare({"database": {"type": "sqlite", "file_path": "gone.db"}}, sql="SELECT 1")()


def test_colons_in_quotes_comments_and_casts_are_no_placeholders():
    sql = """SELECT ':a', ":b", x::int, $$:c$$, E'\\':d', y[1:2], :one -- :e\n /* :f */ , :two_2"""
    assert sql_placeholders(sql, "postgres") == ["one", "two_2"]


@needs_shared
def test_the_chinook_tools_give_the_expected_rows(load):
    text = (SHARED / "tool-configs/reference-config.toml").read_text()
    load(text.replace("/var/task/assets/chinook.db", str(SHARED / "chinook/Chinook_Sqlite.sqlite")))
    cases = json.loads((SHARED / "chinook/expected.json").read_text())["cases"]
    assert [build_tool(find_tool(case["tool"]))(**case["arguments"]) for case in cases] == [
        case["rows"] for case in cases
    ]


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        (
            "sqlite",
            [
                ("BLOB", "x'00ff'", {"base64": "AP8="}),
                ("TEXT", "CAST(x'ff' AS TEXT)", {"base64": "/w=="}),
                ("REAL", "9e999", "inf"),
                ("INTEGER", "9223372036854775807", 2**63 - 1),
                ("TEXT", "'a' || char(0) || '😀'", "a\0😀"),
            ],
        ),
        (
            "postgres",
            [
                ("numeric", "12345678901234567890.000000010", "12345678901234567890.000000010"),
                ("numeric", "'NaN'", "NaN"),
                ("timestamp", "'infinity'", "infinity"),
                ("date", "'0044-03-15 BC'", "0044-03-15 BC"),
                ("time", "'24:00'", "24:00:00"),
                ("interval", "'1 month 2 days'", "1 mon 2 days"),
                ("int4range", "'[1,5)'", "[1,5)"),
                ("int4multirange", "'{[1,2)}'", "{[1,2)}"),
                ("date[]", "'{2026-01-02,NULL}'", ["2026-01-02", None]),
                ("jsonb", """'{"a": [1.5, 0.12345678901234567890]}'""", {"a": [1.5, "0.12345678901234567890"]}),
                ("bytea", "'\\x00ff'", {"base64": "AP8="}),
                ("uuid", "'00000000-0000-0000-0000-000000000001'", "00000000-0000-0000-0000-000000000001"),
                ("cidr", "'127.0.0.0/8'", "127.0.0.0/8"),
                ("point", "'(1,2)'", "(1,2)"),
                ("boolean", "true", True),
            ],
        ),
        (
            "mysql",
            [
                ("DECIMAL(30, 9)", "0.000000010", "0.000000010"),
                ("BIGINT UNSIGNED", "18446744073709551615", 2**64 - 1),
                ("TIME", "'-100:00:01'", "-100:00:01"),
                ("DATE", "'0000-00-00'", "0000-00-00"),
                ("DATETIME(6)", "'2026-01-02 03:04:05.000006'", "2026-01-02T03:04:05.000006"),
                ("YEAR", "2026", 2026),
                ("BIT(8)", "b'101'", {"base64": "BQ=="}),
                ("BLOB", "x'00ff'", {"base64": "AP8="}),
                ("SET('a', 'b')", "'a,b'", "a,b"),
                ("TEXT", "'😀'", "😀"),
            ],
        ),
    ],
)
def test_every_column_type_comes_back_intact(database, kind, columns):
    definitions = ", ".join(f"c{number} {column[0]}" for number, column in enumerate(columns))
    query = database(kind, f"CREATE TABLE t ({definitions}); INSERT INTO t VALUES ({', '.join(c[1] for c in columns)})")
    [row] = jsonable(query("SELECT * FROM t")())
    assert list(row.values()) == [column[2] for column in columns]


def test_mysql_reads_its_own_quotes_and_binds_against_any_collation(database):
    query = database("mysql", "CREATE TABLE t (a TEXT COLLATE utf8mb4_unicode_ci); INSERT INTO t VALUES ('x')")
    find = query("SELECT 'it\\'s :no' AS b FROM t WHERE a = :a # :nor this", parameters=[{"name": "a"}])
    assert (find(a="x"), find(a="\\' OR 1 -- ")) == ([{"b": "it's :no"}], [])


def test_a_django_database_is_used_only_if_settings_allow_it(declare, person, settings):
    person()
    alias = {"database": {"type": "django", "alias": "default"}}
    with pytest.raises(ConfigurationError, match="DATABASE_ALIASES"):
        declare(alias, sql="SELECT 1")()
    settings.AGENTS = {"DATABASE_ALIASES": ["default"]}
    with pytest.raises(ToolError, match="read_only_hint"):
        declare(alias, sql="DELETE FROM auth_user")()
    assert declare(alias, sql="SELECT username FROM auth_user")() == [{"username": "user0"}]


def test_an_undeclared_placeholder_fails_the_load(declare):
    with pytest.raises(
        ConfigurationError, match=r'tool "t": the SQL uses :order_id, which is not declared\. Declared parameters: id'
    ):
        declare(
            {"database": {"type": "sqlite", "database": ":memory:"}},
            sql="SELECT :order_id",
            parameters=[{"name": "id"}],
        )


NOISE = st.text(":a1_ -/*$%?\n'\"`", max_size=8)
PIECES = st.one_of(
    st.sampled_from(["a", "b_2"]).map(lambda name: (f":{name}", name)),
    st.tuples(st.sampled_from("'\"`"), NOISE).map(
        lambda pair: (pair[0] + pair[1].replace(pair[0], pair[0] * 2) + pair[0], None)
    ),
    NOISE.map(lambda text: ("/*" + text.replace("*/", "").replace("/", "") + "*/", None)),
    NOISE.map(lambda text: ("-- " + text.replace("\n", "") + "\n", None)),
    st.sampled_from(["x::a", "x := 1", ":1", "%", "SELECT"]).map(lambda text: (text, None)),
)


@given(st.lists(PIECES), st.sampled_from(["sqlite", "postgres", "mysql"]))
def test_only_real_placeholders_are_found_and_the_rest_is_left_as_written(pieces, dialect):
    sql = " ".join(text for text, _ in pieces)
    assert sql_placeholders(sql, dialect) == [name for _, name in pieces if name]
    assert bind_sql(sql, lambda name: "?", dialect) == " ".join("?" if name else text for text, name in pieces)


def test_an_optional_filter_on_postgres_keeps_its_columns_type(database):
    query = database(
        "postgres", "CREATE TABLE t (d date, n int); INSERT INTO t VALUES ('2026-01-01', 1), ('2026-02-01', 2)"
    )
    sql = "SELECT n FROM t WHERE (:since IS NULL OR d >= :since) AND (:ns is null OR n = ANY(:ns)) ORDER BY n"
    find = query(sql, parameters=[{"name": "since"}, {"name": "ns", "type": "array"}])
    assert (len(find()), find(since="2026-01-15"), find(ns=[1])) == (2, [{"n": 2}], [{"n": 1}])
    assert query("SELECT concat(:a, 1) AS c", parameters=[{"name": "a"}])(a="x") == [{"c": "x1"}]
