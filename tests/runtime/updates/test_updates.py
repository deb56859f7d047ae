"""The typed updates of a conversation, read while real runs execute against the model server."""

import asyncio
import json
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import CodeAgent, LiteLLMModel, OpenAIModel, ask_user, delegate_to, runs, tool
from agents_app.core.errors import InvalidRequest
from agents_app.models import Run
from agents_app.runtime.infra import live
from agents_app.runtime.state import leases
from agents_app.runtime.updates import reader as reading
from agents_app.runtime.updates.cursor import Cursor
from agents_app.runtime.updates.reader import Reader, present
from agents_app.runtime.updates.types import (
    CallsChanged,
    DraftEnded,
    RunEnded,
    StatusChanged,
    StepStored,
    TextAdded,
    TurnStarted,
)
from agents_app.testing import use_model
from tests.support.formats import every_format
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import expire_leases, in_a_worker, work_off
from tests.support.streaming import held_after
from tests.support.wire import Say, use

pytestmark = pytest.mark.usefixtures("woken")
ANSWER = 'First "é" 🍵\n' + "half, " * 5 + "and the second half.\\"


def turns():
    return Run.objects.filter(thread="t")


class Client:
    """Reads as a polling client does: each time with a new reader, from a cursor that has been text."""

    def __init__(self, cursor=None):
        self.cursor, self.updates = cursor or Cursor(), []

    def read(self, most=None):
        while True:
            batch = Reader(turns(), Cursor.parse(str(self.cursor))).read()
            self.updates += (taken := batch.updates[:most])
            self.cursor = taken[-1].cursor if most and taken else batch.cursor
            if not (batch.updates or batch.has_more):
                return self

    def of(self, kind):
        return [each for each in self.updates if isinstance(each, kind)]

    @property
    def drafts(self):
        """Each draft's role, text and outcome."""
        found = {}
        for each in self.of(TextAdded | DraftEnded):
            role, text, outcome = found.get(each.draft, (None, "", None))
            assert outcome is None, f"{each} came after its draft had ended."
            is_text = isinstance(each, TextAdded)
            found[each.draft] = (each.role, text + each.text, None) if is_text else (role, text, each.outcome)
        return list(found.values())


@pytest.fixture
def go_on():
    yield (event := threading.Event())
    event.set()


def halfway(agent, go_on, most=None):
    """Run the agent. Return its drafts while its reply is held, and the client after the run has ended."""
    worker, client = in_a_worker(runs.start(agent, "Go", thread="t")), Client()
    until(lambda: live.channel().written(list(Run.objects.values_list("pk", flat=True))))
    early = until(lambda: client.read(most).drafts)
    go_on.set()
    worker.join()
    return early, client.read(most)


@every_format
@pytest.mark.parametrize("say", [use("final_answer", answer=ANSWER), Say(ANSWER + "\n")], ids=["call", "text"])
def test_an_answer_streams_and_its_draft_becomes_final(llm, agent, served, say, go_on):
    llm.script(held_after("First", say, go_on))
    [(role, text, outcome)], client = halfway(agent(**served), go_on)
    assert (role, outcome) == ("answer", None)
    assert text.startswith('First "é"')
    assert len(text) < len(ANSWER)
    assert client.drafts == [("answer", ANSWER, "final")]
    assert [(each.status, each.output) for each in client.of(RunEnded)] == [("succeeded", ANSWER)]


@every_format
def test_a_structured_answer_streams_as_the_json_that_is_stored(llm, agent, served, go_on):
    llm.script(held_after("First", use("final_answer", answer={"a": ["First", 1], "b": "x" * 30}), go_on))
    [(_, text, _)], client = halfway(agent(**served, output_schema={"type": "object"}), go_on)
    assert text.startswith('{"a":["First",1]')
    assert client.drafts == [("answer", f'{{"a":["First",1],"b":"{"x" * 30}"}}', "final")]


class Released(OpenAIModel):
    """Overrides both methods as the first release declared them, and wraps `on_text`."""

    def generate(self, request, *, profile=None, routing=True, on_text=None):
        self.heard = []
        return super().generate(request, profile=profile, routing=routing, on_text=self.heard.append)

    def send(self, fitted, on_text):
        return super().send(fitted, lambda text: on_text(text))


@pytest.mark.parametrize("kind", ["litellm", "released"])
def test_final_answer_streams_through_litellm_and_a_subclass(llm, agent, go_on, kind):
    llm.script(held_after("First", use("final_answer", answer=ANSWER), go_on))
    model = Released("m") if kind == "released" else LiteLLMModel("openai/m", base_url=llm.url)
    model.warm_up()
    with use_model(model):
        [(_, text, _)], client = halfway(agent(), go_on)
    assert text.startswith("First")
    assert len(text) < len(ANSWER)
    assert client.drafts == [("answer", ANSWER, "final")]
    assert getattr(model, "heard", []) == []


def test_a_subclass_that_keeps_its_text_back_streams_no_final_answer(llm, agent, monkeypatch):
    class Screening(OpenAIModel):
        def generate(self, request, *, profile=None, routing=True, on_text=None):
            return super().generate(request, profile=profile, routing=routing)

    published = []
    monkeypatch.setattr(live.channel(), "write", lambda root_id, piece: published.append(piece))
    llm.script(use("final_answer", answer=ANSWER))
    with use_model(Screening("m")):
        assert (runs.run(agent(), "Go").output, published) == (ANSWER, [])


def test_the_released_event_stream_still_carries_only_the_models_text(llm, agent, go_on, admin_client):
    llm.script(held_after("First", Say(" Well, so. ", [("final_answer", {"answer": ANSWER})]), go_on))
    worker, client = in_a_worker(run := runs.start(agent(), "Go", thread="t")), Client()
    until(lambda: len(client.read().drafts) == 2)
    sent = admin_client.get(f"/api/v1/runs/{run.pk}/events/?text=true", headers={"Accept": "text/event-stream"}).text
    go_on.set()
    worker.join()
    pieces = json.loads(sent.partition("event: text\ndata: ")[2].partition("\n")[0])
    about = {"run": str(run.pk), "step": 2, "attempt": pieces[0]["attempt"]}
    assert pieces == [{**about, "index": 0, "text": " Well"}, {**about, "index": 1, "text": ", so. "}]


def test_the_draft_of_a_failed_request_is_withdrawn(llm, agent, go_on):
    llm.first(held_after("First", Say("First try, cut short."), go_on, breaks=True))
    llm.script("Second try.")
    _, client = halfway(agent(), go_on)
    assert client.drafts == [("answer", "First try,", "withdrawn"), ("answer", "Second try.", "final")]


def test_the_draft_of_a_model_that_is_fallen_back_from_is_withdrawn(llm, agent, go_on):
    llm.script(held_after("First", Say("First try, cut short."), go_on, breaks=True), model="helper")
    llm.script("The other.", model="other")
    _, client = halfway(agent(options={"retries": 0}, fallbacks=[{"model": "other"}]), go_on)
    assert client.drafts == [("answer", "First try,", "withdrawn"), ("answer", "The other.", "final")]


def test_a_refused_answer_is_withdrawn(llm, agent, go_on):
    llm.script(
        held_after("First", use("final_answer", answer="First" + "." * 30), go_on), use("final_answer", answer=7)
    )
    _, client = halfway(agent(output_schema={"type": "integer"}), go_on)
    assert [outcome for _, _, outcome in client.drafts] == ["withdrawn", "final"]
    assert client.drafts[-1] == ("answer", "7", "final")


def test_a_remark_before_a_call_ends_as_a_note(llm, agent, go_on):
    llm.script(held_after("First", Say("First I count.", [("count", {})]), go_on), "42.")
    _, client = halfway(agent(tools=[tool(lambda: 42, name="count")]), go_on)
    assert [(text[:5], outcome) for _, text, outcome in client.drafts] == [("First", "note"), ("42.", "final")]
    calls = [call for each in client.of(StepStored | CallsChanged) for call in each.calls]
    assert [(call.status, call.result) for call in calls] == [("pending", None), ("running", None), ("succeeded", 42)]


def test_text_that_a_stopped_worker_left_behind_is_not_given(llm, agent, go_on):
    llm.script(held_after("First", Say("First half, second half."), go_on))
    worker, client = in_a_worker(run := runs.start(agent(), "Go", thread="t")), Client()
    until(lambda: client.read().drafts)
    expire_leases()
    assert leases.claim(run.pk)
    assert live.channel().written([run.pk])
    assert [outcome for _, _, outcome in client.read().drafts] == ["withdrawn"]
    assert Client().read().drafts == []
    go_on.set()
    worker.join()


def test_a_code_agents_code_is_a_note_and_its_answer_comes_whole(llm, transactional_db, go_on):
    llm.script(held_after("First", Say("First this.\n<code>final_answer(6 * 7)</code>"), go_on))
    coder = type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder"})
    _, client = halfway(coder, go_on)
    assert [(role, outcome) for role, _, outcome in client.drafts] == [("note", "note"), ("answer", "final")]
    assert client.drafts[-1][1] == "42"


def test_a_client_that_stops_after_every_update_gets_each_once(llm, agent, go_on):
    say = Say("<think>Hm.</think> Well, it is like this, you see.", [("final_answer", {"answer": ANSWER})])
    llm.script(held_after("First", say, go_on))
    worker, eager, halting = in_a_worker(runs.start(agent(), "Go", thread="t")), Client(), Client()
    until(lambda: len(eager.read().drafts) == 3)
    halting.read(most=1)
    go_on.set()
    worker.join()
    assert halting.read(most=1).drafts == [
        ("note", "<think>Hm.</think>", "note"),
        ("answer", "Well, it is like this, you see.", "note"),
        ("answer", ANSWER, "final"),
    ]
    assert (eager.read().drafts, len(halting.of(RunEnded))) == (halting.drafts, 1)


def test_a_thread_is_followed_through_sub_agents_a_question_a_failure_and_a_resume(llm, agent, monkeypatch):
    boss = agent(delegations=[delegate_to(agent("clerk"))], tools=[ask_user])
    llm.script("Inner.", model="clerk")
    llm.script(use("clerk", task="x"), "One.", use("ask_user", question="Which?"), "Two.")
    client = Client()
    runs.run(boss, "First", thread="t")
    second = runs.run(boss, "Second", thread="t")
    [wait] = client.read().of(StatusChanged)[-1].waits
    assert (wait.kind, wait.call.arguments) == ("question", {"question": "Which?"})
    llm.first(error(401, "Bad key"))
    runs.decide(wait.approval, "resolve", result="Red")
    work_off()
    assert client.read().updates[-1].error.code == "authentication"
    runs.finish(runs.resume(second))

    assert [(each.source.turn, each.task) for each in client.read().of(TurnStarted)] == [(1, "First"), (2, "Second")]
    assert [(each.source.agent, each.source.is_root, each.status, each.output) for each in client.of(RunEnded)] == [
        ("clerk", False, "succeeded", "Inner."),
        ("helper", True, "succeeded", "One."),
        ("helper", True, "failed", None),
        ("helper", True, "succeeded", "Two."),
    ]
    # Afterwards the failure is only a status, and the stream is the same however it is cut.
    whole = [replace(each, cursor=None) for each in Client().read().updates]
    assert [each.status for each in whole if isinstance(each, RunEnded)] == ["succeeded"] * 3
    assert [replace(each, cursor=None) for each in Client().read(most=1).updates] == whole
    monkeypatch.setattr(reading, "BATCH", 3)
    monkeypatch.setattr(reading, "_MOST_TURNS", 2)
    assert [replace(each, cursor=None) for each in Client().read().updates] == whole


def test_turns_that_queue_up_are_announced_at_once_and_the_cursor_stays_short(llm, agent, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_TURNS", 4)
    runs.run(helper := agent(), "0", thread="t")
    client = Client(present(turns()))
    started = [runs.start(helper, f"{n}", thread="t") for n in range(1, 10)]
    runs.cancel(started[1])
    assert [each.task for each in client.read().of(TurnStarted)][:4] == ["1", "2", "3", "4"]
    assert [each.status for each in client.of(RunEnded)] == ["cancelled"]
    work_off()
    assert sorted(each.source.turn for each in client.read().of(RunEnded)) == list(range(2, 11))
    assert list(client.cursor.events) == [10]
    with CaptureQueriesContext(connection) as queries:
        assert Reader(turns(), client.cursor).read().is_idle
    assert len(queries) == 1


@pytest.mark.parametrize("text", ["", "12", "é:\x00", str(Cursor()) + "x"], ids=["empty", "number", "odd", "altered"])
def test_a_made_up_cursor_is_refused(text):
    with pytest.raises(InvalidRequest, match="cursor is not valid"):
        Cursor.parse(text)


@pytest.mark.parametrize("channel", ["local", "redis"])
def test_following_gives_text_as_it_is_written_and_goes_on_to_the_next_turn(
    llm, agent, go_on, channel, request, settings
):
    if channel == "redis":
        settings.AGENTS = {**getattr(settings, "AGENTS", {}), "LIVE_URL": request.getfixturevalue("redis").url}
    llm.script(held_after("First", use("final_answer", answer=ANSWER), go_on), "Next.")
    helper, client = agent(), Client()
    worker = in_a_worker(runs.start(helper, "Go", thread="t"))

    async def follow():
        async with aclosing(Reader(turns()).follow()) as batches:
            async for batch in batches:
                client.updates += batch.updates
                if client.drafts:
                    go_on.set()
                if batch.is_idle and len(client.of(RunEnded)) == 2:
                    return
                if batch.is_idle:
                    await asyncio.to_thread(lambda: in_a_worker(runs.start(helper, "More", thread="t")).join())

    asyncio.run(asyncio.wait_for(follow(), 45))
    worker.join()
    assert client.drafts == [("answer", ANSWER, "final"), ("answer", "Next.", "final")]
    assert len(client.of(TextAdded)) > 2
