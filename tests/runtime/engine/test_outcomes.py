"""A known outcome is kept, whatever fails after it."""

import pytest
from django.core.files.storage import FileSystemStorage
from django.db import DataError, OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper

from agents_app import CodeAgent, InvalidRequest, Media, ToolCallingAgent, delegate_to, runs, signals, tool
from agents_app.models import Event, ModelCall, Run
from agents_app.runtime.engine import tool_threads
from agents_app.runtime.state import journal
from tests.support.commits import break_commit
from tests.support.files import PNG
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import calls, fresh, open_approvals, outcomes, work_off
from tests.support.wire import Say, use


def test_a_payment_is_kept_when_the_agents_code_raises_just_after_it(llm, agent):
    def build_request(self, messages):
        if len(messages) > 1:
            raise KeyError("oops")
        return ToolCallingAgent.build_request(self, messages)

    llm.script(use("pay"))
    run = runs.run(agent(tools=[tool(lambda: "paid", name="pay")], build_request=build_request), "Go")
    assert (run.error.code, outcomes(run), calls(run)[0].result) == ("internal_error", [("pay", "succeeded")], "paid")


def test_a_replys_cost_is_kept_when_reading_it_raises(llm, agent):
    run = runs.run(agent(read_reply=lambda *given: 1 / 0), "Go")
    assert (run.error.code, run.input_tokens, ModelCall.objects.count()) == ("internal_error", 100, 1)


def test_none_of_an_agents_code_runs_in_a_transaction(llm, agent):
    called, inside = set(), set()

    def watched(name):
        def method(self, *given):
            (inside if connection.in_atomic_block else called).add(name)
            return getattr(ToolCallingAgent, name)(self, *given)

        return method

    hooks = {name: watched(name) for name in ("__init__", "next_action", "build_request", "ending", "read_action")}
    llm.first(error(400, "No."))
    llm.script(Say(calls=[("child", {"task": "x"}), ("pay", {})]), "Done.", model="spare")
    helper = agent(
        tools=[tool(lambda: 1, name="pay")],
        delegations=[delegate_to(agent("child", **hooks))],
        fallbacks=[{"model": "spare"}],
        budget={"max_tokens": 99_999},
        **hooks,
    )
    run = runs.run(helper, "Go")
    assert (outcomes(run), called, inside) == ([("child", "succeeded"), ("pay", "succeeded")], set(hooks), set())


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("kind", ["tools", "code"])
def test_a_connection_that_breaks_at_every_commit_repeats_nothing(llm, agent, monkeypatch, kind, landed):
    paid, real, breaks = [], BaseDatabaseWrapper.commit, []

    def commit(self):
        # Claims are spared, since a claim that is in doubt is left to the sweep.
        if not running or (breaks and breaks[-1]):
            breaks.append(False)
            return real(self)
        breaks.append(True)
        return break_commit(self, OperationalError("The server closed the connection."), landed=landed)

    pay = tool(lambda n: paid.append(n) or "paid", name="pay")
    if kind == "code":
        llm.script("<code>pay(1)\npay(2)</code>", "<code>final_answer('Done.')</code>")
        run = runs.start(type("Coder", (CodeAgent,), {"name": "coder", "tools": [pay]}), "Go")
    else:
        llm.script(Say(calls=[("pay", {"n": 1}), ("pay", {"n": 2})]), "Done.")
        run = runs.start(agent(tools=[pay], budget={"max_tokens": 99_999}), "Go")
    running = []
    signals.run_started.connect(lambda **details: running.append(True), weak=False)
    with monkeypatch.context() as patch:
        patch.setattr(BaseDatabaseWrapper, "commit", commit)
        work_off()

    assert breaks.count(True) > 5
    assert (fresh(run).output, paid, len(llm.turns), fresh(run).input_tokens) == ("Done.", [1, 2], 2, 200)
    assert [step.number for step in run.steps.all()] == [1, 2, 3, 4]
    assert list(Event.objects.values_list("number", flat=True)) == list(range(1, fresh(run).last_event + 1))


def test_an_error_that_is_no_outage_fails_the_run_and_repeats_no_request(llm, agent, monkeypatch):
    def refuse(*given):
        raise DataError("value too long")

    monkeypatch.setattr(journal, "add_reply", refuse)
    run = runs.run(agent(), "Go")
    assert (run.error.message, len(llm.turns), run.input_tokens) == ("DataError: value too long", 1, 100)


def test_both_attempts_are_on_record_when_the_first_returns_after_a_retry(gate, agent, admin_client):
    run = runs.run(agent(tools=[gate.tool(timeout=0.2)]), "Go")
    runs.decide(open_approvals()[0], "retry")
    runs.finish(run)

    gate.open.set()
    until(lambda: calls(run)[0].earlier_attempts[0]["late_outcome"])

    [call] = admin_client.get(f"/api/v1/runs/{run.pk}/steps/").json()["results"][1]["tool_calls"]
    [first] = call["earlier_attempts"]
    assert (call["attempts"], call["result"], call["late_outcome"]) == (2, "result 2", None)
    assert (first["number"], first["late_outcome"]) == (1, {"result": "result 1"})
    assert first["problem"] == "The call did not finish within 0.2 seconds."
    page = admin_client.get(run.get_absolute_url()).text
    assert ("result 1" in page, "result 2" in page) == (True, True)


def test_an_outcome_that_came_before_the_retry_stays_on_record(gate, agent):
    run = runs.run(agent(tools=[gate.tool(timeout=0.2)]), "Go")
    gate.open.set()
    until(lambda: calls(run)[0].late_outcome)
    runs.decide(open_approvals()[0], "retry")
    runs.finish(run)
    assert [each["late_outcome"] for each in calls(run)[0].earlier_attempts] == [{"result": "result 1"}]


def test_a_tool_that_keeps_hanging_is_refused_and_others_still_run(gate, llm, agent, monkeypatch):
    monkeypatch.setattr(tool_threads, "MAX_HUNG_PER_TOOL", 2)
    stuck = tool(lambda: gate.open.wait(30), name="work", timeout=0.05, on_unknown="tell_model")
    llm.script(Say(calls=[("work", {}), ("fine", {})]), "Done.")
    helper = agent(tools=[stuck, tool(lambda: 1, name="fine")])

    ends = [outcomes(runs.run(helper, "Go")) for _ in range(3)]

    assert [end[0][1] for end in ends] == ["outcome_unknown", "outcome_unknown", "tool_hangs"]
    assert ends[2][1] == ("fine", "succeeded")
    gate.open.set()
    until(lambda: not tool_threads.refusal("work"))


def test_an_upload_is_made_outside_any_transaction_and_leaves_no_orphan(llm, agent, monkeypatch, settings, tmp_path):
    settings.MEDIA_ROOT, inside, save = tmp_path, [], FileSystemStorage._save
    monkeypatch.setattr(
        FileSystemStorage, "_save", lambda *given: inside.append(connection.in_atomic_block) or save(*given)
    )
    runs.start(agent(), "Go", files=[PNG], thread="mine")
    with pytest.raises(InvalidRequest, match="conversation with"):
        runs.start(agent("other"), "Go", files=[PNG], thread="mine")
    assert (set(inside), len([each for each in tmp_path.rglob("*") if each.is_file()])) == ({False}, 1)
    assert Run.objects.get().attachments.get().file.read() == PNG


def test_a_tool_whose_file_cannot_be_stored_has_still_succeeded(llm, agent, monkeypatch):
    def full(*given):
        raise OSError("No space left on device")

    monkeypatch.setattr(FileSystemStorage, "_save", full)
    llm.script(use("print_label"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: Media.from_bytes(PNG, "image/png"), name="print_label")]), "Go")
    assert calls(run)[0].result == "The tool finished, but its file cannot be stored: OSError."
