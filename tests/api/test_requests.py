"""The request behind each step is the one that the model server was sent."""

import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.models import ModelProfile
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.wire import Say, use

echo = tool(lambda n: n, name="echo", read_only=True)


@pytest.fixture
def rebuilt(admin_client):
    def rebuilt(run):
        numbers = run.steps.exclude(model_call=None).values_list("number", flat=True)
        return [admin_client.get(f"/api/v1/runs/{run.pk}/steps/{n}/request/").json() for n in numbers]

    return rebuilt


def sent(turns):
    return [{"body": turn.body, "exact": True} for turn in turns]


@pytest.mark.parametrize("backend", [None, {"endpoint": "responses"}, {"provider": "anthropic", "thinking": "low"}])
def test_with_plans_thinking_files_a_last_chance_and_a_thread(llm, agent, rebuilt, backend):
    llm.script(lambda turn: Say(calls=[("echo", {"n": len(llm.turns)})], thinking="Hm"))
    agent(tools=[echo], planning_interval=2, max_steps=3, instructions="Be {{ tone }}.")
    first = runs.run("helper", "Go", inputs={"tone": "brief"}, files=[GIF], backend=backend)
    second = runs.run("helper", "Again", thread=first.thread, backend=backend)
    assert (first.error_code, rebuilt(first) + rebuilt(second)) == ("max_steps", sent(llm.turns))


def test_after_a_rejected_option_a_fallback_and_a_resume(llm, agent, rebuilt):
    refusal = error(400, "Unsupported parameter: temperature")
    llm.first(refusal, use("echo", n=1), error(401, "No"), use("echo", n=2), error(401, "No"))
    run = runs.run(agent(tools=[echo], options={"temperature": 0}, fallbacks=["anthropic"]), "Go")
    runs.finish(runs.resume(run, note="Mended"))
    assert rebuilt(run) == sent(llm.turns[at] for at in (1, 3, 5))


def test_for_code_and_for_a_summary(llm, transactional_db, rebuilt):
    ModelProfile.objects.create(pattern="*", context_size=50_000)
    overflow = error(400, "Too long", code="context_length_exceeded")
    llm.first("<code>print(echo(1))</code>", overflow, "A summary.", "<code>final_answer(1)</code>")
    run = runs.run(type("Coder", (CodeAgent,), {"name": "coder", "tools": [echo]}), "Go")
    assert rebuilt(run) == sent(llm.turns[at] for at in (0, 2, 3))


def test_a_request_that_can_no_longer_be_rebuilt_as_it_was_says_so(llm, agent, rebuilt, admin_client, monkeypatch):
    run = runs.run(agent(tools=[echo]), "Go")
    assert "It matches the digest" in admin_client.get(f"/runs/{run.pk}/steps/2/request/").text
    monkeypatch.setattr(echo, "description", "Changed by a deploy")
    assert [each["exact"] for each in rebuilt(run)] == [False]
    assert [admin_client.get(f"/api/v1/runs/{run.pk}/steps/{n}/request/").status_code for n in (0, 1, 3, 9)] == [
        404
    ] * 4


def test_the_request_that_ended_a_run_can_be_read_too(llm, agent, admin_client):
    llm.first(use("echo", n=1), error(400, "Not like that"))
    run = runs.run(agent(tools=[echo]), "Go")
    assert f"/runs/{run.pk}/steps/3/request/" in admin_client.get(run.get_absolute_url()).text
    assert admin_client.get(f"/api/v1/runs/{run.pk}/steps/3/request/").json() == {
        "body": llm.turns[1].body,
        "exact": None,
    }
