import io

import pytest
from django.contrib.auth.models import Group

from agents_app import Blocked, TryAgain, ask_user, delegate_to, guard, runs
from agents_app.models import Attachment, Run
from tests.support.files import pdf
from tests.support.runs import fresh, open_approvals, outcomes
from tests.support.wire import Say, use

from .conftest import CARD, contents, copies_of, record


@guard(on="input")
def no_passwords(value):
    if "hunter2" in str(value):
        raise Blocked("Never send a password.")
    if "???" in str(value):
        raise TryAgain("Say more.")
    return value


GUARDS = ["redact_cards", no_passwords]


def named(name, content):
    (file := io.BytesIO(content)).name = name
    return file


def test_the_task_inputs_and_files_are_changed_before_they_are_stored(agent, llm):
    files = [named(f"{CARD}.csv", f"card\n{CARD}\n".encode("utf-16")), named("bill.pdf", pdf(f"Paid with {CARD}"))]
    helper = agent(guards=GUARDS, instructions="Card: {{ card }}")
    run = runs.run(helper, f"Charge {CARD}", inputs={"card": CARD}, files=files)
    assert (run.task, run.inputs) == ("Charge [card number]", {"card": "[card number]"})
    assert [each[2] for each in record(run)] == ["task", "inputs", "file name", "file", "file"]
    stored = {row.name: contents(row).decode().strip() for row in Attachment.objects.all()}
    assert stored["[card number].csv"] == "card\n[card number]"
    assert "Paid with [card number]" in stored["bill.pdf.txt"]
    assert (copies_of(CARD), CARD in llm.turns[0].text) == ([], False)


@pytest.mark.parametrize(
    "given", [{"task": "hunter2"}, {"task": "???"}, {"inputs": {"a": ["hunter2"]}}, {"files": [b"hunter2"]}]
)
def test_a_blocked_start_stores_nothing(agent, llm, caplog, given):
    with pytest.raises(Blocked, match='The guard "no_passwords" blocked the'):
        runs.start(agent(guards=GUARDS), **{"task": "Hi", **given})
    assert (Run.objects.count(), Attachment.objects.count()) == (0, 0)
    assert 'A start of "helper" was refused' in caplog.text


def test_the_api_and_the_pages_say_why_and_show_the_record(agent, llm, admin_client, woken):
    agent(guards=GUARDS)

    def start(task):
        return admin_client.post("/api/v1/runs/", {"agent": "helper", "task": task}, "application/json")

    said = 'The guard "no_passwords" blocked the task. Never send a password.'
    refused = start("hunter2")
    assert (refused.status_code, refused.json()) == (400, {"error": {"code": "blocked", "message": said}})
    [action] = start(CARD).json()["guard_actions"]
    assert {key: action[key] for key in ("guard", "place", "subject", "action", "reason", "step")} == {
        "guard": "redact_cards",
        "place": "input",
        "subject": "task",
        "action": "changed",
        "reason": "Replaces payment card numbers.",
        "step": 1,
    }
    run = runs.finish(Run.objects.get())
    assert "<code>redact_cards</code> on input (task), step 1." in admin_client.get(run.get_absolute_url()).text
    page = admin_client.post(f"{run.get_absolute_url()}reply/", {"task": "hunter2"}, follow=True)
    assert "Never send a password." in page.text
    assert copies_of("hunter2") == []


def test_a_guard_may_ask_for_the_runs_scope_and_be_async(agent, llm, person):
    seen = []

    @guard(on=["input", "answer"])
    async def watch(value, context):
        seen.append((context.place, context.subject, context.user, context.account, context.about, context.values))
        return value

    user, about = person(), Group.objects.create(name="vip")
    run = runs.run(agent(guards=[watch]), "Hi", user=user, account="org:7", about=about, context={"org": 7})
    scope = (user, "org:7", about, {"org": 7})
    assert (seen, record(run)) == ([("input", "task", *scope), ("answer", "answer", *scope)], [])


def test_a_change_in_place_is_on_record_and_inputs_must_still_fit(agent, llm):
    @guard(on="input")
    def drop(value):
        if isinstance(value, dict):
            del value["pin"]
        return value

    run = runs.run(agent(guards=[drop]), "Hi", inputs={"pin": 1, "b": 2})
    assert (run.inputs, record(run)) == ({"b": 2}, [("drop", "input", "inputs", "changed")])
    with pytest.raises(Blocked, match="does not fit"):
        runs.start(agent(guards=[drop], input_schema={"type": "object", "required": ["pin"]}), inputs={"pin": 1})


def test_notes_on_a_resume_and_a_branch_are_guarded(agent, llm, woken):
    llm.script(Say("No.", stop="refusal"))
    run = runs.run(agent(guards=GUARDS), "Hi")
    for act in (lambda note: runs.branch(run, 1, note=note), lambda note: runs.resume(run, note=note)):
        with pytest.raises(Blocked):
            act("hunter2")
        assert (made := act(CARD)).resume_note.endswith("[card number]")
        assert record(made)[-1] == ("redact_cards", "input", "note", "changed")
    assert copies_of(CARD) + copies_of("hunter2") == []


def test_the_roots_guards_check_a_persons_reply_even_to_a_sub_agent(agent, llm, woken):
    llm.script(use("child", task="Ask"), "Done.", model="helper")
    llm.script(use("ask_user", question="Card?"), "Got it.", model="child")
    run = runs.run(agent(guards=GUARDS, delegations=[delegate_to(agent("child", tools=[ask_user]))]), "Go")
    with pytest.raises(Blocked):
        runs.decide(*open_approvals(), "resolve", result="hunter2")
    runs.decide(*open_approvals(), "resolve", result=CARD, note=CARD)
    assert (runs.finish(run).output, llm.turns_of("child")[1].results) == ("Done.", ["[card number]"])
    assert [each[2:] for each in record(run.children.get())] == [
        ("reply", "blocked"),
        ("note", "changed"),
        ("reply", "changed"),
    ]
    assert copies_of(CARD) + copies_of("hunter2") == []


def test_a_sub_agents_guards_check_its_task(agent, llm):
    llm.script(use("child", task="hunter2"), use("child", task=CARD), "Done.", model="helper")
    run = runs.run(agent(delegations=[delegate_to(agent("child", guards=GUARDS))]), "Go")
    child = fresh(run.children.get())
    assert (outcomes(run), child.task) == ([("child", "blocked"), ("child", "succeeded")], "[card number]")
    assert record(run) == [("no_passwords", "input", "task", "blocked")]
    assert record(child) == [("redact_cards", "input", "task", "changed")]
