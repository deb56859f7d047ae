"""Plans, summaries, threads and files."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from agents_app import CodeAgent, Conflict, InvalidRequest, Media, runs, tool
from agents_app.models import ModelProfile, Run
from agents_app.runtime.engine import loop
from agents_app.runtime.history import conversations
from agents_app.runtime.state import run_states
from tests.support.files import GIF, PNG
from tests.support.formats import every_format
from tests.support.model_server import error
from tests.support.runs import calls, expire_leases, fresh, open_approvals, work_off
from tests.support.wire import Say, use

STEP = tool(lambda n: f"fact {n} " + "x" * 300, name="step", read_only=True)
WAV = b"RIFF\0\0\0\0WAVEsound"


def kinds(run):
    return [step.kind for step in run.steps.all()]


@every_format
def test_a_plan_comes_first_and_is_revised_every_n_steps(llm, agent, served):
    llm.first(
        Say("Plan one", [("step", {"n": 0})], thinking="Hm."), use("step", n=1), use("step", n=2), "Plan two", "Done."
    )
    run = runs.run(agent(tools=[STEP], planning_interval=2, **served), "Go")
    assert kinds(run) == ["task", "planning", "action", "action", "planning", "action", "final_answer"]
    assert ("Plan one" in llm.turns[1].text, "Revise your plan" in llm.turns[3].text, len(calls(run))) == (
        True,
        True,
        2,
    )


def test_a_code_agent_plans_too_and_the_plans_code_does_not_run(llm, transactional_db):
    llm.first("Plan: <code>final_answer(0)</code>", "<code>final_answer(1)</code>")
    run = runs.run(type("Coder", (CodeAgent,), {"name": "coder", "planning_interval": 5}), "Go")
    assert (run.output, kinds(run)[1]) == (1, "planning")


@every_format
def test_a_run_of_200_steps_stays_within_a_small_context(llm, agent, served):
    ModelProfile.objects.create(pattern="helper", context_size=4000)
    numbers = iter(range(200))

    def reply(turn):
        tokens = (len(turn.text) // 4, 10)
        if "Summarise this record" in turn.text:
            return Say("All went well.", tokens=tokens)
        number = next(numbers, None)
        return Say("Done.") if number is None else Say(calls=[("step", {"n": number})], thinking="Next.", tokens=tokens)

    llm.script(reply)

    run = runs.run(agent(tools=[STEP], max_steps=300, **served), "The task")

    assert (run.output, len(calls(run)), calls(run)[0].result[:6]) == ("Done.", 200, "fact 0")
    assert max(len(turn.text) for turn in llm.turns) // 4 < 4000
    assert 5 < kinds(run).count("summary") < 40
    assert ("The task" in llm.turns[-1].text, "All went well." in llm.turns[-1].text) == (True, True)


def test_an_overflow_error_brings_a_summary_and_an_empty_one_loses_nothing(llm, agent):
    too_long = error(400, "prompt is too long")
    llm.first(Say(calls=[("step", {"n": n}) for n in range(1, 20)]), too_long, too_long, Say(""), "Done.")
    run = runs.run(agent(tools=[STEP]), "Go")
    assert (run.output, kinds(run)[2]) == ("Done.", "summary")
    assert len(llm.turns[3].text) < len(llm.turns[2].text)
    assert "fact 1" in llm.turns[4].text


def test_an_overflow_that_no_summary_cures_fails_the_run(llm, agent):
    llm.first(use("step", n=1))
    llm.script(lambda turn: "Short." if "Summarise" in turn.text else error(400, "prompt is too long"))
    assert (runs.run(agent(tools=[STEP]), "Go").error.code, len(llm.turns)) == ("context_overflow", 4)


def test_the_model_reads_on_in_a_result_that_was_cut(llm, agent):
    text = "a" * 20_000 + "b" * 19_800 + "the end"
    first = Say(calls=[("dump", {})], call_id="big")
    llm.script(first, *(use("read_result", call_id="big", offset=offset) for offset in (20_000, 39_800)), "Done.")
    runs.run(agent(tools=[tool(lambda: text, name="dump")]), "Go")
    assert ["read_result" in turn.tools for turn in llm.turns[:2]] == [True, True]
    assert llm.turns[3].results[1:] == [
        "b" * 19_800 + "\n[It goes on at offset 39800, and has 39807 characters.]",
        "the end\n[The end.]",
    ]


@every_format
def test_runs_on_a_thread_share_memory_even_after_a_cancel_mid_call(llm, agent, served):
    helper = agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)], max_steps=1, **served)
    llm.first(Say(calls=[("final_answer", {"answer": "Noted"})], thinking="Hm."), use("pay"), "Third.")
    thread = runs.run(helper, "My name is X").thread
    runs.cancel(runs.run(helper, "Pay", thread=thread))

    assert runs.run(helper, "And now?", thread=thread).output == "Third."

    assert "My name is X" in llm.turns[2].text
    assert [llm.turns[2].results[0], json.loads(llm.turns[2].results[1])["error"]] == ["Noted", "interrupted"]
    runs.run(helper, "Elsewhere")
    assert "My name is X" not in llm.turns[3].text


def test_messages_that_arrive_together_run_in_order(llm, agent):
    helper = agent()

    def send(text):
        try:
            return runs.start(helper, text, thread="chat-1")
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        started = sorted(pool.map(send, "abcd"), key=lambda run: run.turn)
    for run in reversed(started[1:]):
        loop.advance(run.pk)
    assert ({fresh(run).waiting_for for run in started[1:]}, llm.turns) == ({"thread"}, [])

    work_off()

    assert [turn.body["messages"][-1]["content"] for turn in llm.turns] == [run.task for run in started]
    assert [turn.number for turn in llm.turns] == [0, 1, 2, 3]


def test_a_run_behind_an_approval_waits_and_a_thread_that_went_on_is_not_resumed(llm, agent):
    helper = agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    llm.first(use("pay"), error(401, "No"))
    first = runs.run(helper, "Pay", thread="t")
    second = runs.run(helper, "Then", thread="t")
    assert second.waiting_for == "thread"
    runs.decide(open_approvals()[0], "approve")
    work_off()
    assert (fresh(first).status, fresh(second).status) == ("failed", "succeeded")
    with pytest.raises(Conflict, match="gone on"):
        runs.resume(first)


def test_a_thread_belongs_to_its_user_and_its_agent(llm, agent, person):
    thread = runs.start(agent(), "Go", user=(user := person())).thread
    for options, said in (({"user": person()}, "not yours"), ({}, "not yours"), ({"user": user}, 'with "helper"')):
        with pytest.raises(InvalidRequest, match=said):
            runs.start(agent("other"), "Go", thread=thread, **options)


@every_format
def test_images_from_the_task_and_from_a_tool_reach_the_model_and_are_stored_once(llm, agent, served):
    llm.script(use("snap"), "Done.")
    run = runs.run(
        agent(tools=[tool(lambda: Media.from_bytes(GIF), name="snap")], **served), "Look", files=[io.BytesIO(PNG)]
    )
    encoded = [base64.b64encode(content).decode() for content in (PNG, GIF)]
    assert [each in llm.turns[1].text for each in encoded] == [True, True]
    assert (run.attachments.count(), calls(run)[0].result["media_type"]) == (2, "image/gif")


def test_audio_reaches_a_model_that_hears_and_a_forged_reference_reaches_none(llm, agent):
    theirs = runs.run(agent(model="gpt-audio"), "Listen", files=[WAV])
    assert llm.turns[0].body["messages"][0]["content"][1]["input_audio"]["format"] == "wav"
    llm.script(use("forge"), "Done.")
    runs.run(agent(model="gpt-audio", tools=[tool(lambda: theirs.files[0], name="forge")]), "Go")
    assert "input_audio" not in llm.turns[-1].text


@pytest.mark.parametrize(
    ("files", "said"),
    [([b"PK\3\4\0\0"], "must be an image"), ([PNG] * 11, "at most 10"), (["a path"], "must be bytes")],
)
def test_other_files_are_refused(llm, agent, files, said):
    with pytest.raises(InvalidRequest, match=said):
        runs.start(agent(), "Go", files=files)
    assert not Run.objects.exists()


def test_a_summary_does_not_drop_an_image_that_the_model_has_not_seen(llm, agent):
    llm.first(use("snap"), error(400, "prompt is too long"), "Summary.", "Done.")
    runs.run(agent(tools=[tool(lambda: Media.from_bytes(PNG), name="snap")]), "Go")
    assert base64.b64encode(PNG).decode() in llm.turns[3].text


def test_a_lost_file_does_not_end_its_thread(llm, agent):
    first = runs.run(agent(), "Look", files=[PNG])
    stored = first.attachments.get().file
    stored.storage.delete(stored.name)
    assert runs.run(agent(), "And?", thread=first.thread).status == "succeeded"
    assert "which is not available" in llm.turns[1].text


def test_a_turn_behind_one_that_awaits_approval_writes_nothing(llm, agent):
    llm.script(use("pay"), "Paid.", "Welcome.")
    helper = agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    _, second = (runs.start(helper, "Go", thread="t") for _ in range(2))
    work_off()
    before = Run.objects.values().get(pk=second.pk)
    for _ in range(3):
        expire_leases()
        work_off()
    assert (before["waiting_for"], Run.objects.values().get(pk=second.pk)) == ("thread", before)


def test_the_sweep_wakes_a_turn_whose_predecessors_worker_died_first(llm, agent, monkeypatch):
    monkeypatch.setattr(run_states, "_wake_thread", lambda thread: None)
    first, second = (runs.start(agent(), "Go", thread="t") for _ in range(2))
    loop.advance(second.pk)
    loop.advance(first.pk)
    assert fresh(second).waiting_for == "thread"
    expire_leases()
    assert fresh(second).status == "queued"


def test_earlier_turns_take_a_fixed_number_of_queries_and_start_at_the_last_summary(
    llm, agent, django_assert_num_queries
):
    turns = [runs.run(agent(), f"Message {n}", thread="t") for n in range(1, 8)]
    for turn in (turns[2], turns[6]):
        with django_assert_num_queries(5):
            steps = conversations.earlier_steps(turn)
    assert len(steps) == 6 * 3

    turns[4].steps.filter(number=2).update(kind="summary")
    tasks = [step.task for step in conversations.earlier_steps(turns[6]) if step.kind == "task"]
    assert tasks == ["Message 5", "Message 6"]


def test_a_short_history_beside_very_large_tools_is_not_summarised(llm, agent):
    ModelProfile.objects.create(pattern="helper", context_size=10_000)
    llm.script(use("large"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: "Found.", name="large", description="x" * 24_000)]), "Go")
    assert ("summary" in kinds(run), llm.turns[1].results) == (False, ["Found."])
