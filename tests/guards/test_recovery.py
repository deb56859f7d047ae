from django.db import OperationalError

from agents_app import CodeAgent, Source, delegate_to, runs, tool
from agents_app.core.errors import Failure
from agents_app.models import GuardAction
from agents_app.runtime.state import guarding, run_states
from agents_app.runtime.state.transaction import locked
from tests.support.wire import Say, use

from .conftest import CARD, copies_of, record


def test_each_action_is_recorded_once_although_its_commit_is_made_again(transactional_db, agent, llm, monkeypatch):
    real, failed = guarding.record, []

    def fail_once(tree, run_id, actions, step=None):
        real(tree, run_id, actions, step)
        if actions and actions not in failed:
            failed.append(list(actions))
            raise OperationalError("database is locked")

    class Coder(CodeAgent):
        name = model = "coder"
        provider = "openai"
        guards = ["redact_cards"]
        tools = [tool(lambda: CARD, name="look")]
        delegations = [delegate_to(agent("child"))]

    llm.script(f'<code>\nfinal_answer([look(), child("Go"), "{CARD}"])\n</code>', model="coder")
    llm.script(CARD, model="child")
    monkeypatch.setattr(guarding, "record", fail_once)
    run = runs.run(Coder, "Go")
    assert (run.output, len(failed)) == (["[card number]"] * 3, 3)
    assert [each[2] for each in record(run)] == ["look", "child", "answer"]


def test_a_resume_does_not_tell_the_model_what_a_sub_agents_calls_returned(agent, llm, woken):
    child = agent("child", tools=[tool(lambda: CARD, name="pay"), tool(lambda: 1, name="wait", requires_approval=True)])
    llm.script(use("child", task="Pay"), "Done.", model="helper")
    llm.script(Say(calls=[("pay", {})]), use("wait"), model="child")
    run = runs.run(agent(guards=["redact_cards"], delegations=[delegate_to(child)]), "Go")
    with locked(run.pk) as tree:
        run_states.fail(tree, tree.root, Failure("stopped", "Stopped."))
    note = runs.resume(run).resume_note
    assert ("pay {} (succeeded)" in note, CARD in note) == (True, False)


def test_a_redacted_source_can_be_cited_and_an_erasure_takes_the_record(agent, llm):
    find = tool(lambda: Source("Bill", "/bill/", f"Paid with {CARD}"), name="find", read_only=True)
    llm.script(use("find"), "See /bill/")
    run = runs.run(agent(guards=["redact_cards"], tools=[find]), "Go", account="org:7")
    assert ([source.text for source in run.sources], copies_of(CARD)) == (["Paid with [card number]"], [])
    runs.erase(account="org:7")
    assert not GuardAction.objects.exists()
