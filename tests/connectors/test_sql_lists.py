import pytest

from agents_app import ToolError
from tests.support.services import PgBouncer

from .conftest import SETUP

IDS = {"name": "ids", "type": "array", "items": {"type": "integer"}}
WRITES = {"read_only_hint": False}


def ids(rows):
    return sorted(row["id"] for row in rows)


def test_in_and_not_in_take_a_list_however_they_are_written(query):
    spellings = ["(:ids)", "( :ids )", "(\n:ids -- the ids, or none)\n)", "/* in ( */ (:ids)", ":ids", "((:ids))"]
    for spelling in spellings:
        for word, expected in (("in", [[1, 3], [], []]), ("NOT\nIN", [[2], [1, 2, 3], []])):
            find = query(f"SELECT id FROM items WHERE id {word} {spelling} AND 'in (:ids)' <> ''", parameters=[IDS])
            assert [ids(find(**given)) for given in ({"ids": [1, 3]}, {"ids": []}, {})] == expected, (word, spelling)


def test_a_list_may_stand_beside_other_members_recur_and_be_optional(query):
    parameters = [IDS, {"name": "names", "type": "array"}, {"name": "ids_0", "type": "integer"}]
    mixed = query("SELECT id FROM items WHERE id IN (:ids_0, :ids, abs(-9)) OR name IN (:names)", parameters=parameters)
    assert ids(mixed(ids=[1], ids_0=2, names=["') OR 1=1 --"])) == [1, 2]
    assert ids(mixed(ids=[], ids_0=2, names=["50% off"])) == [2, 3]
    nested = "SELECT id FROM items WHERE (:ids IS NULL OR id IN (SELECT id FROM items WHERE id IN (:ids)))"
    optional = query(nested, parameters=[IDS])
    assert (ids(optional()), ids(optional(ids=[2])), optional(ids=[])) == ([1, 2, 3], [2], [])


def test_a_write_touches_only_the_rows_meant_and_a_long_list_works(query):
    delete = query("DELETE FROM items WHERE id NOT IN (:ids)", parameters=[IDS], annotations=WRITES)
    assert delete() == {"rows_affected": 0}
    assert delete(ids=list(range(2, 10_002))) == {"rows_affected": 1}
    loose = query("SELECT id FROM items WHERE id NOT IN (:ids)", parameters=[{"name": "ids", "type": "array"}])
    for wrong in ([1, None], [[1]], [{}], [1] * 10_001):
        with pytest.raises(ToolError, match='"ids": IN takes up to 10,000 plain values'):
            loose(ids=wrong)


@pytest.mark.parametrize(
    ("kind", "test"),
    [
        ("sqlite", "id IN (SELECT value FROM json_each(:ids))"),
        ("postgres", "id = ANY(:ids)"),
        ("postgres", "id IN (SELECT unnest(:ids::int[]))"),
        ("mysql", "JSON_CONTAINS(:ids, CAST(id AS CHAR))"),
    ],
)
def test_a_list_outside_in_is_still_one_value(database, kind, test):
    find = database(kind, SETUP)(f"SELECT id FROM items WHERE {test} AND id IN (:ids)", parameters=[IDS])
    assert ids(find(ids=[1, 3])) == [1, 3]


@pytest.mark.parametrize("member", ["lower(:ids)", "SELECT :ids", "VALUES (:ids)"])
def test_a_list_that_in_would_get_as_one_value_is_warned_of(load, member):
    report = load(f"""
        database = {{ type = "sqlite", file_path = ":memory:" }}
        tools = [{{ name = "t", sql = "SELECT 1 IN ({member})", parameters = [{{ name = "ids", type = "array" }}] }}]
    """)
    assert "the list :ids is bound as one value" in report.warnings[0]


def test_postgres_reads_a_lists_texts_as_the_columns_type(database):
    query = database("postgres", "CREATE TABLE t (id int, day date); INSERT INTO t VALUES (1, '2026-01-02')")
    find = query("SELECT id FROM t WHERE day IN (:days)", parameters=[{"name": "days", "type": "array"}])
    assert (ids(find(days=["2026-01-02"])), find(days=[])) == ([1], [])


def test_reads_and_writes_work_again_and_again_behind_pgbouncer(postgres, declare, request):
    request.addfinalizer((bouncer := PgBouncer(postgres)).close)
    postgres.execute(name := postgres.new_database(), SETUP)

    def query(sql, **entry):
        return declare({"database": {"type": "postgres", "url": bouncer.url(name), "max_rows": 9}}, sql=sql, **entry)

    add = query(
        "INSERT INTO items VALUES (:id, concat(:id))", parameters=[{**IDS["items"], "name": "id"}], annotations=WRITES
    )
    assert [add(id=number) for number in (4, 5)] == [{"rows_affected": 1}] * 2
    assert query("SELECT generate_series(1, 100000)")()["truncated"]
    clear = query("DELETE FROM items WHERE id < 3", annotations=WRITES)
    assert (clear(), clear()) == ({"rows_affected": 2}, {"rows_affected": 0})
    with pytest.raises(ToolError, match="multiple commands"):
        query("SELECT 1; DELETE FROM items", annotations=WRITES)()
    assert ids(query("SELECT id FROM items")()) == [3, 4, 5]
