import collections
import dataclasses
import datetime
import sqlite3
import uuid
from contextlib import closing
from email import message_from_string
from pathlib import PurePosixPath
from types import SimpleNamespace

import attrs
import numpy as np
import pandas as pd
import pytest
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.management import CommandError, call_command
from django.http import JsonResponse, QueryDict
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy
from pydantic import RootModel

from agents_app import LazyToolResult, Media, ToolContext, ToolError, ToolPipeline, ToolResult, runs, tool
from agents_app.runtime.engine.invoke_tool import call_tool
from tests.support.runs import calls
from tests.support.wire import use

Point = collections.namedtuple("Point", "x y")
Box = dataclasses.make_dataclass("Box", ["item"])
SALES = pd.DataFrame({"city": ["Oslo", "Oslo", "Rome"], "year": [1, 2, 1], "total": [3, 1, 2]})


@attrs.define
class Account:
    name: str
    password: str = attrs.field(repr=False)


class Opaque:
    pass


class Shown:
    def __repr__(self):
        return "Shown(id=1)"


class Printed(Shown):
    __str__ = Shown.__repr__


class ArrowLike:
    def to_pylist(self):
        return [{"a": 1}]


def outcome(value, **settings):
    return call_tool(tool(lambda: value, name="give", **settings), {}, ToolContext())


def sqlite_row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id, 2 AS id, 'a' AS name").fetchone()


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0.5, None]}), [{"a": 1, "b": 0.5}, {"a": 2, "b": None}]),
        (SALES[["total"]].sort_values("total"), [{"total": 1}, {"total": 2}, {"total": 3}]),
        (pd.DataFrame({"a": [1]}, index=[2026]), [{"index": 2026, "a": 1}]),
        (SALES.set_index(["city", "year"]).head(1), [{"city": "Oslo", "year": 1, "total": 3}]),
        (SALES.groupby("city").agg({"total": ["max"]}).head(1), [{"city": "Oslo", "total_max": 3}]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [{"a": 1, "a_2": 2}]),
        (pd.DataFrame({"at": pd.to_datetime(["2026-01-02", None])}), [{"at": "2026-01-02T00:00:00"}, {"at": None}]),
        (pd.DataFrame(), []),
        (SALES.groupby("city").total.sum(), {"Oslo": 4, "Rome": 2}),
        (SALES.set_index("city").total.head(2), [{"city": "Oslo", "total": 3}, {"city": "Oslo", "total": 1}]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        ([pd.NA, pd.NaT, np.datetime64("NaT")], [None] * 3),
        ({np.int64(1): [np.int8(2), np.bool_(True), np.float32(0.1), np.str_("a")]}, {"1": [2, True, 0.1, "a"]}),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (np.array(5), 5),
        (np.array(["2026-01-02"], dtype="datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
        (np.array([(1, 0.5)], dtype=[("id", "i4"), ("share", "f4")]), [{"id": 1, "share": 0.5}]),
        (ArrowLike(), [{"a": 1}]),
        (QueryDict("t=a&t=b&n=1"), {"t": ["a", "b"], "n": "1"}),
        (Point(1, 2), {"x": 1, "y": 2}),
        (sqlite_row(), {"id": 1, "id_2": 2, "name": "a"}),
        (Account("me", "hidden"), {"name": "me"}),
        (SimpleNamespace(at=Box(Point(1, 2))), {"at": {"item": {"x": 1, "y": 2}}}),
        (RootModel[set[int]]({1}), [1]),
        ([datetime.timedelta(minutes=90), PurePosixPath("a/b"), gettext_lazy("Plain")], ["1:30:00", "a/b", "Plain"]),
        ({uuid.UUID(int=1): frozenset([1])}, {"00000000-0000-0000-0000-000000000001": [1]}),
    ],
)
def test_a_result_keeps_its_data(value, stored):
    assert outcome(value) == outcome(ToolResult(value)) == {"result": stored}
    assert outcome({"nested": [value]}) == {"result": {"nested": [stored]}}


def test_rows_of_any_kind_can_be_chained():
    assert ToolResult(SALES).select(city="Rome").pluck("total") == [2]
    assert LazyToolResult(lambda page: SALES[page * 2 :][:2]).pluck("total").to_list() == [3, 1, 2]
    assert (ToolResult([Point(1, 2)]).pluck("y"), ToolResult(Point(1, 2))["y"]) == ([2], 2)
    assert ToolResult([sqlite_row()]).pluck("name") == ["a"]


def test_a_queryset_of_chosen_fields_is_its_rows(admin_user):
    for rows in (User.objects.values("username"), User.objects.values_list("username", named=True)):
        assert outcome(rows) == {"result": [{"username": "admin"}]}


@pytest.mark.parametrize(
    "holding",
    [
        lambda user: user,
        lambda user: User.objects.all(),
        lambda user: user.groups,
        lambda user: {user: 1},
        lambda user: {"error": KeyError(user)},
        lambda user: (each for each in [{"by": Box(user)}]),
        lambda user: SimpleLazyObject(lambda: user),
        lambda user: pd.DataFrame({"by": [user]}),
        lambda user: ToolResult([user]),
    ],
)
def test_a_model_instance_is_refused_wherever_it_is(admin_user, holding):
    error = outcome(holding(admin_user), read_only=True)["error"]
    assert error["code"] == "unusable_result"
    assert "Choose the fields" in error["message"]


@pytest.mark.parametrize(
    "value", [Opaque(), Shown(), Printed(), Opaque, len, lambda: 1, {Opaque(): 1}, SimpleLazyObject(Opaque)], ids=type
)
def test_a_repr_is_never_stored(value):
    message = outcome([value])["result"]
    assert "Only the tool's author can fix this" in message
    assert "<" not in message
    assert "id=1" not in message


class Page:
    def __init__(self):
        self.total, self.items = 50, [1, 2]

    def __iter__(self):
        return iter(self.items)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (Page(), "would lose its total"),
        (ContentFile(b"a\nb", name="a.txt"), "holds a ContentFile"),
        (message_from_string("To: a\n\nHello"), "an email message"),
        ({"chart": Media.from_bytes(b"x")}, "Return it alone"),
    ],
    ids=type,
)
def test_a_value_that_would_lose_a_part_is_refused(value, said):
    assert said in outcome(value, read_only=True)["error"]["message"]


def test_a_views_response_is_refused():
    assert "Return the data itself" in outcome(JsonResponse({"id": 1}))["result"]


def test_keys_that_would_overwrite_each_other_are_refused():
    assert "Rename one" in outcome({1: "a", "1": "b"})["result"]


def test_after_a_side_effect_the_model_is_told_not_to_repeat_it_and_the_author_why(llm, agent, caplog):
    llm.script(use("enrol"), "Done.")
    [made] = calls(runs.run(agent(tools=[tool(lambda: User.objects.create(username="new"), name="enrol")]), "Go"))
    assert made.status == "succeeded"
    assert "do not call it again" in llm.turns[1].results[0]
    assert "Django model User. Choose the fields" in made.result
    assert "Django model User. Choose the fields" in caplog.text


def test_the_command_fails_on_a_result_that_cannot_be_used(admin_user):
    tool(lambda: User.objects.all(), name="users", read_only=True)
    with pytest.raises(CommandError, match="Choose the fields"):
        call_command("agents_tool", "users")
    tool(lambda: User(username="new"), name="enrol")
    with pytest.raises(CommandError, match=r"The tool finished.*Choose the fields"):
        call_command("agents_tool", "enrol")


def test_rendering_and_pipelines_refuse_it_too(admin_user, caplog):
    users = ToolResult(User.objects.all())
    assert users.pluck("username") == ["admin"]
    assert str(users).startswith("Error: The result holds the Django model")
    for render in (users.as_json, users.as_table, users.as_markdown):
        with pytest.raises(ToolError, match="Choose the fields"):
            render()
    pipeline = ToolPipeline().step(tool(lambda: admin_user, name="enrol")).transform(ToolResult.as_table)
    assert "do not call it again" in call_tool(pipeline.as_tool(), {}, ToolContext())["error"]["message"]
    assert "Choose the fields" in caplog.text
