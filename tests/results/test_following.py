"""`runs.result`, `runs.stream` and their async forms."""

import asyncio
import threading
from contextlib import aclosing

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, transaction
from pydantic import RootModel

from agents_app import InvalidRequest, ask_user, delegate_to, runs, updates
from agents_app.models import Run
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import live
from agents_app.runtime.updates import reader
from tests.support.model_server import error
from tests.support.runs import fresh, in_a_worker, work_off
from tests.support.streaming import held_after
from tests.support.wire import Say, use

pytestmark = pytest.mark.usefixtures("woken")


def plain_stream(run, act=lambda update: None, **options):
    seen = []
    for update in runs.stream(run, **options):
        seen.append(update)
        act(update)
    return seen


@async_to_sync
async def async_stream(run, act=lambda update: None, **options):
    seen = []
    async for update in runs.astream(run, **options):
        seen.append(update)
        await sync_to_async(act)(update)
    return seen


both_results = pytest.mark.parametrize("result", [runs.result, async_to_sync(runs.aresult)], ids=["plain", "async"])
both_streams = pytest.mark.parametrize("stream", [plain_stream, async_stream], ids=["plain", "async"])
all_four = pytest.mark.parametrize(
    "wait",
    [runs.result, async_to_sync(runs.aresult), plain_stream, async_stream],
    ids=["result", "aresult", "stream", "astream"],
)


def ends(seen):
    return [(each.source.agent, each.status) for each in seen if isinstance(each, updates.RunEnded)]


@both_results
def test_result_returns_the_run_however_it_ends(llm, agent, result):
    llm.script("Done.")
    worker = in_a_worker(run := runs.start(agent(), "Go"))
    assert result(run).output == "Done."
    worker.join()

    llm.first(error(401, "No"))
    assert result(str(runs.run(agent(), "Go").pk), timeout=0).status == "failed"
    assert result(runs.cancel(runs.start(agent(), "Go")).pk).status == "cancelled"


@both_results
def test_result_returns_once_only_a_person_can_move_the_run_or_the_turn_before_it(llm, agent, result):
    llm.script(Say(calls=[("asker", {"task": "Ask"}), ("other", {"task": "Work"})]), model="boss")
    llm.script(use("ask_user", question="Which?"), model="asker")
    llm.script("Done.", model="other")
    boss = agent("boss", delegations=[delegate_to(agent("asker", tools=[ask_user])), delegate_to(agent("other"))])
    run, following = (runs.start(boss, "Go", thread="t") for _ in range(2))
    loop.advance(run.pk)
    loop.advance(run.children.get(agent="asker").pk)
    with pytest.raises(TimeoutError):
        result(run, timeout=0)

    work_off()
    assert (result(run).status, result(following).waiting_for) == ("waiting", "thread")


@all_four
def test_a_timeout_says_why_and_leaves_the_run_alone(llm, agent, wait):
    run = runs.start(agent(), "Go")
    with pytest.raises(TimeoutError, match=r"did not end within 0.1 seconds.*worker"):
        wait(run, timeout=0.1)
    assert fresh(run).status == "queued"


@all_four
def test_waiting_in_the_transaction_that_started_the_run_is_refused(llm, agent, wait):
    with transaction.atomic():
        run = runs.start(agent(), "Go")
        with pytest.raises(InvalidRequest, match="inside a transaction"):
            wait(run)
        assert wait(runs.cancel(run))


def test_an_event_loop_inside_that_transaction_is_told_that_the_run_is_not_committed(llm, agent):
    with transaction.atomic(), pytest.raises(InvalidRequest, match="has not been committed"):
        asyncio.run(runs.aresult(runs.start(agent(), "Go")))


@all_four
def test_bad_arguments_are_refused(llm, agent, wait):
    run = runs.start(agent(), "Go")
    for timeout in (-1, "5", True, float("nan")):
        with pytest.raises(InvalidRequest, match="The timeout must be"):
            wait(run, timeout=timeout)
    with pytest.raises(InvalidRequest, match="Give a run or its id"):
        wait("latest")


@both_streams
def test_text_arrives_while_the_model_writes_and_again_after_the_end(llm, agent, stream):
    go_on = threading.Event()
    llm.script(held_after("First", Say("First half, second half."), go_on))
    worker = in_a_worker(run := runs.start(agent(), "Go"))
    try:
        seen = stream(run, lambda update: isinstance(update, updates.TextAdded) and go_on.set())
    finally:
        go_on.set()
        worker.join()

    def texts(found):
        return [each.text for each in found if isinstance(each, updates.TextAdded)]

    assert texts(seen)[0].strip() == "First half,"
    assert "".join(texts(seen)) == "First half, second half."
    assert (type(seen[0]), seen[-1].output) == (updates.TurnStarted, "First half, second half.")
    assert texts(stream(run, timeout=0)) == ["First half, second half."]


@both_streams
def test_a_stream_tells_of_a_question_and_goes_on_after_the_answer(llm, agent, stream):
    def answer(update):
        for wait in getattr(update, "waits", ()):
            runs.decide(wait.approval, "resolve", result="The red one.")
            work_off()

    llm.script(use("ask_user", question="Which?"), "Done.")
    assert stream(runs.run(agent(tools=[ask_user]), "Go"), answer)[-1].output == "Done."


@both_streams
def test_the_runs_own_end_comes_last_and_a_child_can_be_followed_alone(llm, agent, stream, monkeypatch):
    monkeypatch.setattr(reader, "BATCH", 1)
    llm.script(use("child", task="Work"))
    run = runs.start(agent("boss", delegations=[delegate_to(agent("child"))]), "Go")
    loop.advance(run.pk)
    runs.cancel(run)
    assert ends(stream(run)) == [("child", "cancelled"), ("boss", "cancelled")]
    assert {each.source.agent for each in stream(run.children.get())} == {"child"}


@both_streams
def test_a_stream_passes_over_a_failure_that_was_resumed_and_leaves_out_other_turns(llm, agent, stream):
    llm.script("Done.", "Done.", "Done.")
    runs.run(agent(), "Before", thread="t")
    llm.first(error(401, "No"))
    run = runs.finish(runs.resume(runs.run(agent(), "Go", thread="t")))
    runs.run(agent(), "After", thread="t")
    seen = stream(run)
    assert (ends(seen), {each.source.run for each in seen}) == ([("helper", "succeeded")], {run.pk})


@both_streams
def test_a_stream_of_a_run_that_is_deleted_raises(llm, agent, stream):
    with pytest.raises(Run.DoesNotExist, match="It was deleted"):
        stream(runs.start(agent(), "Go"), lambda update: Run.objects.all().delete())


def test_async_code_starts_a_run_and_reads_its_parsed_output(llm, agent):
    llm.script("[1, 2]")

    async def main():
        run = await runs.astart(agent(output_schema=RootModel[list[int]]), "Go")
        waiting = asyncio.create_task(runs.aresult(run))
        await sync_to_async(work_off)()
        return (await waiting).parsed_output.root

    assert asyncio.run(main()) == [1, 2]


@pytest.mark.parametrize("through", ["memory", "redis"])
def test_async_waits_hold_no_connection_and_end_cleanly_when_cancelled(llm, agent, request, settings, through):
    if through == "redis":
        settings.AGENTS = {**settings.AGENTS, "LIVE_URL": request.getfixturevalue("redis").url}

    async def read(run, seen):
        async with aclosing(runs.astream(run)) as found:
            async for update in found:
                seen.put_nowait(update)

    async def main():
        run, seen = await runs.astart(agent(), "Go"), asyncio.Queue()
        waits = [asyncio.create_task(each) for each in (read(run, seen), runs.aresult(run))]
        last = asyncio.create_task(read(run, asyncio.Queue()))
        await seen.get()
        assert await sync_to_async(lambda: connection.vendor == "sqlite" or connection.connection is None)()
        for task in waits:
            task.cancel()
        await asyncio.wait(waits)
        assert all(task.cancelled() for task in waits)
        assert (await sync_to_async(fresh)(run)).status == "queued"
        await sync_to_async(runs.cancel)(run)
        await last
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert live.local.channel._listeners == {}
