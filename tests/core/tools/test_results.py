import copy
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import ConfigurationError, LazyToolResult, ToolError, ToolResult, fluent, tool

ROWS = [{"id": 1, "kind": "a", "at": {"n": 3}}, {"id": 2, "kind": "b"}, {"id": 3, "kind": "a", "at": {"n": 1}}]
ITEMS = st.lists(
    st.integers(0, 3) | st.none() | st.dictionaries(st.sampled_from("ab"), st.lists(st.integers(0, 1), max_size=1))
)


def test_operations_chain_and_keep_the_name_and_metadata():
    result = ToolResult(ROWS, tool_name="t", metadata={"page": 1})
    chained = result.select(kind="a").sort_by("at.n").pluck("id")
    assert (chained.data, chained.tool_name, dict(chained.metadata)) == ([3, 1], "t", {"page": 1})
    assert result.reject(lambda row: row["id"] > 1).pluck("id", "kind") == [{"id": 1, "kind": "a"}]
    assert result.sort_by("at.n", reverse=True).pluck("id") == [1, 3, 2]
    assert result.group_by("kind").data == {"a": [ROWS[0], ROWS[2]], "b": [ROWS[1]]}
    assert (result.unique("kind").map(len), result.first(), result.first(1), result.drop(9).first()) == (
        [3, 2],
        ROWS[0],
        ROWS[:1],
        None,
    )


def test_nothing_can_change_a_result():
    rows = copy.deepcopy(ROWS)
    result = ToolResult(rows)
    for row in (rows[0], result.data[0], result[0], result.first()):
        row["at"].clear()
    result.map(lambda row: row.clear())
    assert result == ROWS == copy.deepcopy(result)
    with pytest.raises(AttributeError):
        result.tool_name = "other"
    with pytest.raises(TypeError):
        result.metadata["a"] = 1


def test_it_works_in_match():
    def describe(result):
        match result:
            case ToolResult(ok=False, error=error):
                return str(error)
            case ToolResult({"total": total}):
                return total
            case []:
                return "none"
            case [{"id": first}, *rest]:
                return first, len(rest)

    results = [ToolResult(error="Down"), ToolResult({"total": 5}), ToolResult([]), ToolResult(ROWS)]
    assert list(map(describe, results)) == ["Down", 5, "none", (1, 2)]


def test_an_error_passes_along_a_chain_and_never_looks_like_no_rows():
    failed = ToolResult(error="Down", tool_name="t")
    for result in (failed.select("a").sort_by("a").group_by("a").take(1), failed + ROWS, ToolResult(ROWS) | failed):
        assert (bool(result), result.as_json(), result.tool_name) == (False, '{"error": "Down"}', "t")
        with pytest.raises(ToolError, match="Down"):
            list(result)


def test_it_renders_rows_as_text():
    result = ToolResult([{"a": "x|y\nz", "b": None}, {"c": [1]}])
    assert result.as_markdown() == "| a | b | c |\n| --- | --- | --- |\n| x\\|y z |  |  |\n|  |  | [1] |"
    assert result.as_table() == "a      b  c\n-----  -  ---\nx|y z\n          [1]"
    assert (ToolResult(["a", 1]).as_markdown(), ToolResult({"k": 1}).as_markdown(), str(ToolResult("text"))) == (
        "- a\n- 1",
        "- **k**: 1",
        "text",
    )


@given(ITEMS, ITEMS, st.integers(0, 5))
def test_the_operations_agree_with_lists(left, right, count):
    result = ToolResult(left)
    joined = left + right
    assert result + ToolResult(right) == joined
    assert result | ToolResult(right) == [item for at, item in enumerate(joined) if item not in joined[:at]]
    assert result.take(count) + result.drop(count) == result
    assert (result.select(), len(result.reject())) == ([item for item in left if item], sum(not item for item in left))
    assert json.loads(result.as_json()) == left
    assert hash(result) == hash(ToolResult(list(left)))
    assert len(result.as_table().splitlines()) <= len(left) + 2


@given(ITEMS, st.integers(1, 4), st.integers(0, 5))
def test_a_lazy_result_gives_what_an_eager_one_does(items, page_size, count):
    for lazy in (
        LazyToolResult.from_list(items, page_size=page_size),
        LazyToolResult.from_iterable(iter(items), page_size=page_size),
    ):
        assert lazy.unique().drop(1).take(count).to_tool_result() == ToolResult(items).unique().drop(1).take(count)
        assert list(lazy) == items


def test_only_the_pages_that_are_needed_are_fetched():
    fetched = []
    numbers = LazyToolResult(lambda page: fetched.append(page) or range(page * 10, page * 10 + 10))
    evens = numbers.select(lambda n: n % 2 == 0).map(str)
    assert fetched == []
    assert (numbers.take(10).to_list()[-1], fetched) == (9, [0])
    assert (evens.take(6).to_list()[-1], evens.first(), fetched) == ("10", "0", [0, 1])


def test_each_page_is_fetched_once_across_threads():
    fetched, together = [], threading.Barrier(8)

    def fetch(page):
        fetched.append(page)
        time.sleep(0.005)
        return [page] * (2 if page < 3 else 1)

    lazy = LazyToolResult(fetch, page_size=2)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: [together.wait(), list(lazy)][1], range(8))) == [[0, 0, 1, 1, 2, 2, 3]] * 8
    assert fetched == [0, 1, 2, 3]


def test_a_failed_fetch_is_tried_again_and_never_taken_for_the_end():
    attempts = itertools.count()
    lazy = LazyToolResult(lambda page: [1 / next(attempts)], page_size=2).map(int)
    with pytest.raises(ZeroDivisionError):
        list(lazy)
    assert list(lazy) == [1]
    generated = LazyToolResult.from_iterable(1 / n for n in (1, 0))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            list(generated)


def test_fluent_tools_are_scoped_to_their_block_and_thread():
    fake = tool(lambda text: f"fake {text}", name="fake")
    with fluent.tools(search=fake, visit=fake), fluent.tools(calculate=fake), ThreadPoolExecutor(1) as pool:
        assert [fluent("a").search(), fluent("b").visit(), fluent("c").calculate()] == ["fake a", "fake b", "fake c"]
        assert pool.submit(lambda: fluent("1 + 1").calculate()).result() == 2
    assert fluent("2 * 3").calculate() == 6
    assert not hasattr("", "search")


def test_fluent_lists_and_dicts():
    operations = [("select", lambda row: row["id"] > 1), ("pluck", "kind"), "unique", lambda result: result.sort_by()]
    assert (fluent(ROWS).transform(operations), fluent(ROWS).to_tool_result("t").tool_name) == (["a", "b"], "t")
    data = fluent({"a": {"b": ROWS}})
    assert [
        data.dig_path(path) for path in ("a.b[0].at.n", "a.b[-1].id", "a.b[9].id", "a.b.pop", "a.b[0].kind.__class__")
    ] == [3, 3, None, None, None]
    assert data.query("a.b[?kind == 'a'].id") == [1, 3]
    with pytest.raises(ValueError, match="is not a path"):
        data.dig_path("a..b[")
    with pytest.raises(ConfigurationError, match='Did you mean "select"'):
        fluent(ROWS).transform(["selct"])


def test_a_failed_result_does_not_match_no_rows_and_any_collection_is_rows(admin_user):
    with pytest.raises(ToolError, match="Down"):  # noqa: PT012
        match ToolResult(error="Down"):
            case []:
                pytest.fail("It looked empty.")
    assert ToolResult(type(admin_user).objects.values("username")).pluck("username") == ["admin"]


def test_a_lazy_result_is_false_when_empty_and_renders_and_joins_like_an_eager_one():
    endless = LazyToolResult(lambda page: [{"n": page}])
    assert [bool(each) for each in (endless, endless.take(0), LazyToolResult.from_list([None]))] == [True, False, True]
    assert not LazyToolResult.from_list([])
    two = ToolResult([{"n": 0}, {"n": 1}])
    for render in ("as_table", "as_markdown", "as_json"):
        assert getattr(endless.take(2), render)() == getattr(two, render)()
    assert (endless.take(1) | endless).take(2).to_tool_result() == two
    assert type(endless.take(2)) is LazyToolResult


def test_any_exception_can_be_a_results_error():
    failed = ToolResult(error=ValueError())
    assert repr(failed) == "ToolResult(error='ValueError', tool_name='')"
    assert (failed.as_json(), failed.as_table()) == ('{"error": "ValueError"}', "Error: ValueError")
    assert isinstance(failed.error, ValueError)


def test_a_dict_gives_the_values_to_match_or_the_named_arguments():
    operations = [("select", {"kind": "a"}), ("sort_by", "id", {"reverse": True}), ("pluck", "id")]
    assert fluent(ROWS).transform(operations) == [3, 1]
    assert ToolResult(ROWS).reject({"at.n": 3}, kind="a").pluck("id") == [2, 3]
