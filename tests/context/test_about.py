"""What a run is about, and how that and its context reach tools."""

import dataclasses
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from django.contrib.contenttypes.models import ContentType
from django.contrib.sessions.models import Session
from django.db import models
from django.db.backends.utils import CursorWrapper
from django.test.utils import isolate_apps
from django.utils.functional import SimpleLazyObject

from agents_app import InvalidRequest, Tool, ToolContext, ToolPipeline, delegate_to, runs, tool
from agents_app.models import Event, Run, about
from tests.shop.models import Order
from tests.support.runs import calls, fresh
from tests.support.wire import Say, use

from .support import coder, tried

SCOPE = {"account": "org:7", "context": {"org": 7}}
SEEN = ["org:7", "Secret teapot", {"org": 7}]


@tool(read_only=True)
def look(context: ToolContext) -> list:
    return [context.account, context.about and context.about.item, dict(context.values)]


def test_a_run_can_be_about_a_row_with_any_key(agent, llm, order):
    helper = agent()
    session = Session.objects.create(session_key='a, "b"', expire_date=datetime.now(UTC))
    with_uuid = runs.start(helper, "Go")
    with_two_columns = Event.objects.first()
    for instance in (order, session, with_uuid, with_two_columns, SimpleLazyObject(lambda: order.owner)):
        run = runs.start(helper, "Go", about=instance)
        assert (fresh(run).about, list(runs.about(instance))) == (instance, [run])


@isolate_apps("tests.shop")
@pytest.mark.parametrize(
    ("field", "written", "read"),
    [
        (models.DecimalField, "10", Decimal("10.00")),
        (models.UUIDField, "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        (models.BinaryField, b"\0\xff", memoryview(b"\0\xff")),
        (
            models.DateTimeField,
            datetime(2020, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))),
            datetime(2020, 1, 1, tzinfo=UTC),
        ),
    ],
)
def test_two_forms_of_one_key_name_the_same_row(transactional_db, field, written, read):
    key = field(primary_key=True)
    thing = type("Thing", (models.Model,), {"__module__": "tests.shop.models", "key": key})
    stored = about.columns(thing(written))
    assert stored == about.columns(thing(read))
    assert key.to_python(stored["about_id"]) == key.to_python(read)


@isolate_apps("tests.shop")
def test_a_proxy_counts_as_its_model(agent, llm, order):
    meta = type("Meta", (), {"proxy": True})
    proxy = type("Paid", (Order,), {"__module__": "tests.shop.models", "Meta": meta}).objects.get()
    run = runs.start(agent(), "Go", about=proxy)
    assert (list(runs.about(order)), list(runs.about(proxy)), run.about) == ([run], [run], order)


def test_a_run_outlives_its_object_and_that_objects_model(agent, llm, order):
    llm.script(use("look"), "Done.")
    run = runs.start(agent(tools=[look]), "Go", about=order)
    order.delete()
    assert (calls(runs.finish(run))[0].result, run.about, list(runs.about(order))) == (["", None, {}], None, [])
    Run.objects.update(about_type=ContentType.objects.create(app_label="removed", model="thing"))
    assert fresh(run).about is None


def test_what_cannot_be_stored_is_refused(agent, order):
    loop = {}
    loop["again"] = loop
    for options, said in (
        ({"about": 7}, "model instance only"),
        ({"about": Order}, "model instance only"),
        ({"about": Session(session_key="unsaved")}, "Save this Session first"),
        ({"context": [1]}, "names and values"),
        ({"context": {"org": order}}, "give its pk"),
        ({"context": loop}, "plain data"),
        ({"context": {"a": "x" * 100_000}}, "at most 100,000"),
    ):
        with pytest.raises(InvalidRequest, match=said):
            runs.start(agent(), "Go", **options)
    assert not Run.objects.exists()


def test_each_call_gets_the_object_as_it_is_now_and_its_own_values(agent, llm, order):
    @tool
    def change(context: ToolContext) -> None:
        Order.objects.update(item="Pan")
        context.about.item, context.values["org"] = "Unsaved", 9

    llm.script(use("look"), use("change"), use("look"), "Done.")
    run = runs.run(agent(tools=[look, change]), "Go", about=order, **SCOPE)
    assert [call.result for call in calls(run)] == [SEEN, None, ["org:7", "Pan", {"org": 7}]]


def test_the_object_is_read_only_by_a_tool_that_asks_for_it(agent, llm, order, monkeypatch):
    reads, execute = [], CursorWrapper._execute

    def spy(cursor, sql, *rest):
        if "shop_order" in sql:
            reads.append(cursor.db.in_atomic_block)
        return execute(cursor, sql, *rest)

    @tool
    def other(context: ToolContext) -> int:
        return context.within(5).values["org"]

    @tool
    async def later() -> int:
        return 1

    chain = ToolPipeline("chain").step(other).as_tool()
    llm.script(Say(calls=[("other", {}), ("later", {}), ("chain", {})]), "Done.")
    helper = agent(tools=[look, other, later, chain])
    with monkeypatch.context() as patch:
        patch.setattr(CursorWrapper, "_execute", spy)
        assert [call.result for call in calls(runs.run(helper, "Go", about=order, **SCOPE))] == [7, 1, 7]
        assert reads == []
        llm.script(use("look"), "Done.")
        runs.run(helper, "Go", about=order, **SCOPE)
    assert reads == [False]


def test_async_tools_pipelines_and_nested_calls_get_the_scope(agent, llm, order):
    @tool
    async def awaited(context: ToolContext) -> list:
        return look.function(context)

    class Streamed(Tool):
        name = "streamed"

        async def execute(self, context):
            for each in look.function(context):
                yield each

    @tool
    def nested() -> list:
        return look().unwrap()

    @tool
    def yielded():
        yield from ToolPipeline().step(look).run().output

    tools = [awaited, Streamed(), nested, yielded, ToolPipeline("chain").step(look).as_tool()]
    llm.script(Say(calls=[(each.name, {}) for each in tools]), "Done.")
    run = runs.run(agent(tools=tools), "Go", about=order, **SCOPE)
    assert {call.name: call.error or call.result for call in calls(run)} == {each.name: SEEN for each in tools}
    assert look().unwrap() == ["", None, {}]
    assert look(context=ToolContext(account="org:7", about=order, values={"org": 7})).unwrap() == SEEN


def test_a_context_is_still_a_plain_dataclass(agent, llm):
    @dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
    class Own(ToolContext):
        extra: int = 1

    @tool(read_only=True)
    def probe(context: ToolContext) -> list:
        copied = dataclasses.replace(context)
        return [copied == context, hash(copied) == hash(context), json.loads(json.dumps(vars(context)))["about"]]

    llm.script(use("probe"), "Done.")
    assert calls(runs.run(agent(tools=[probe]), "Go"))[0].result == [True, True, None]
    shorter = Own(extra=2, about="kept").within(1)
    assert (shorter.extra, shorter.about) == (2, "kept")


def test_children_code_branches_and_trials_inherit_the_scope(agent, llm, order):
    child = coder(llm, "final_answer(look())", tools=[look])
    llm.script(use("coder", task="Look"), "Done.")
    llm.script(use("coder", task="Look in another way"), "Done.", model="cheap")
    run = runs.run(agent(delegations=[delegate_to(child)]), "Go", about=order, **SCOPE)
    trial = tried("helper")
    branch = runs.finish(runs.branch(run, 1))
    assert [calls(each)[0].result for each in (run, trial, branch)] == [SEEN] * 3
    assert list(runs.about(order)) == [branch, run]
    assert runs.about(order).filter(origin=None).get() == run
