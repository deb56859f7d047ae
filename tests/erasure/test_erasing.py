from base64 import b64encode
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import AnonymousUser, Group, User
from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command
from django.db import transaction
from django.utils import timezone

from agents_app import (
    AgentsError,
    CodeAgent,
    InvalidRequest,
    Media,
    Source,
    TryAgain,
    accounts,
    case_sets,
    delegate_to,
    guard,
    runs,
    signals,
    tool,
)
from agents_app.erasure import mentions
from agents_app.models import (
    Approval,
    Attachment,
    Callback,
    Delivery,
    ErasedFile,
    LedgerLine,
    ModelCall,
    Revision,
    Run,
    ServedCall,
    Submission,
    Trial,
    Webhook,
)
from agents_app.runtime.control import erase, ledger_totals
from agents_app.runtime.engine import served_call
from agents_app.trials import report, running, setup
from agents_app.workers import sweeper
from tests.erasure.conftest import MARKER, totals
from tests.support.files import GIF, sideways_photo
from tests.support.model_server import error
from tests.support.runs import calls, fresh, open_approvals, work_off
from tests.support.saving import analyst, block, contents, write
from tests.support.wire import Say, use


def hook():
    Webhook.objects.create(name="down", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_HOOK}")


def start_trial(sources=Run.objects, user=None, **options):
    return running.start_trial(setup.plan(sources.all(), "helper", ["openai:other"], **options), user)


def to_its_end(trial):
    for _ in range(20):
        work_off()
        sweeper.sweep()
    trial.refresh_from_db()
    return trial


@pytest.fixture
def desk(llm, agent):
    """Runs agents that repeat a word in every place that a run can hold one. Returns the conversation's first run."""
    hook()
    word = []

    @tool(read_only=True)
    def look(about: str):
        return [
            f"Found {about}",
            Media(media_type="text/plain", data=b64encode(about.encode()).decode(), name=f"{about}.txt"),
        ]

    @tool(requires_approval=True)
    def pay(to: str):
        return f"Paid {to}"

    def on_finish(self, run):
        raise RuntimeError(run.task)

    @tool(read_only=True)
    def cite(about: str):
        return Source(title=about, url=f"https://example.com/{about}")

    @guard(on="answer")
    def no_drafts(answer):
        if answer.startswith("Draft"):
            raise TryAgain(f"Say more on {word[-1]}.")
        return answer

    child = agent("child", on_finish=on_finish, guards=[no_drafts])
    agent(
        tools=[look, pay, cite],
        on_finish=on_finish,
        delegations=[delegate_to(child)],
        instructions="Serve {{ context.name }}.",
    )
    type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder"})
    steps = (
        lambda turn: Say(
            word[-1],
            (("look", {"about": word[-1]}), ("cite", {"about": word[-1]}), ("child", {"task": word[-1]})),
            thinking=word[-1],
        ),
        lambda turn: use("pay", to=word[-1]),
        lambda turn: f"The answer is {word[-1]}.",
    )
    llm.script(*steps, model="helper")
    llm.script(lambda turn: f"Draft of {word[-1]}", steps[-1], model="child")
    llm.script(lambda turn: f"Perhaps {word[-1]}.", model="other")
    llm.script('{"agree": true, "reason": "Alike."}', model="judge")
    llm.script(
        lambda turn: f"```python\nkept = '{word[-1]}'\nprint(kept)\n```",
        lambda turn: error(401, f"Refused {word[-1]}"),
        model="coder",
    )

    def converse(said, user, account):
        word.append(said)
        scope = {"user": user, "account": account}
        files = [said.encode(), sideways_photo()]
        first = runs.run("helper", said, files=files, context={"name": said}, **scope)
        runs.decide(open_approvals()[0], "approve", user=user, note=said)
        runs.rate(runs.finish(first), -1, note=said, correction={"answer": said})
        runs.run("helper", f"More on {said}", thread=first.thread, **scope)
        return fresh(first)

    return converse


@pytest.mark.parametrize("by", ["user", "account", "thread"])
def test_a_marker_is_left_in_no_table_and_no_file(desk, places, storage, person, admin_user, settings, by):
    alice, bob = person(), person()
    accounts.set_limit("org:1", max_tokens=10**6)
    kept = desk("innocent", bob, "org:2")
    bobs_files, bobs_places, bobs_runs = storage(), places("innocent"), set(Run.objects.all())
    first = desk(MARKER, alice, "org:1")
    # Someone else branches it, goes on in that thread, and branches both that branch and a sub-agent's run.
    branch = runs.finish(runs.branch(first, 4, user=bob, note=MARKER))
    runs.run("helper", "And then?", thread=branch.thread, user=bob)
    runs.finish(runs.branch(branch, 2, user=admin_user))
    runs.cancel(runs.branch(first.children.get(), 1, user=bob))
    trial = to_its_end(start_trial(Run.objects.filter(owner=alice), admin_user, judge="openai:judge"))
    # The first run has files, so its sub-agent's run stands for it. So does a branch of that, which is Bob's.
    runs.rate(first.children.get(), -1, correction=MARKER)
    assert case_sets.add_runs("saved", Run.objects.filter(agent="child"), None).added > 2
    for row in (first, first.deliveries.first(), first.callbacks.first()):
        LogEntry.objects.log_actions(admin_user.pk, [row], CHANGE, MARKER)
    Submission.objects.create(key="sent", answer={"location": f"/admin/?q={MARKER}", "messages": []})
    expected = {
        *("guardaction.reason", "feedback.note", "feedback.correction", "case.task", "case.expected", "case.context"),
        *("run.task", "run.inputs", "run.output", "run.context", "run.instructions", "run.resume_note", "step.text"),
        *("toolcall.arguments", "toolcall.result", "attachment.name", "attachment.prepared", "storage"),
        *("approval.note", "delivery.body", "callback.error", "django_admin_log.change_message", "submission.answer"),
    }
    if by != "thread":
        settings.AGENTS = {"ACCOUNT_HOOK": lambda user: "org:1"}
        runs.run("coder", "Work", user=alice)
        served_call.call_on_record(tool(lambda text: text, name="echo"), {"text": MARKER}, alice)
        expected |= {"sandboxstate.data", "observation.text", "modelcall.error_message", "servedcall.result"}
    if by == "user":
        runs.rate(kept, 1, note=MARKER, correction=MARKER, user=alice)
    assert expected - places() == set()
    assert Attachment.objects.filter(run=first).exclude(resized="").exists()
    assert trial.cases.exclude(judge_run=None).exists()
    before = totals(), accounts.usage("org:1")

    erased = runs.erase(**{by: {"user": alice, "account": "org:1", "thread": first.thread}[by]})

    assert places() == set()
    assert set(Run.objects.filter(trial=None)) == bobs_runs
    assert (storage(), ErasedFile.objects.count()) == (bobs_files, 0)
    assert places("innocent") >= bobs_places
    assert runs.memory(kept).steps[-1].output == "The answer is innocent."
    assert (totals(), accounts.usage("org:1")) == before
    assert (erased.served_calls, erased.cancelled > 0) == (int(by != "thread"), True)
    assert (erased.feedback, kept.feedback.get().note) == (int(by == "user"), "innocent")
    assert LedgerLine.objects.filter(owner=alice).exists() == (by != "user")


@pytest.mark.parametrize(
    "selector",
    [
        {},
        {"user": None},
        {"user": AnonymousUser()},
        {"user": User(username="unsaved")},
        {"user": User(pk=1)},
        {"user": Group(pk=1)},
        {"user": "alice"},
        {"user": 1},
        {"account": ""},
        {"account": " "},
        {"account": False},
        {"account": []},
        {"thread": ""},
        {"thread": False},
        {"thread": "\0"},
        {"account": "org:1", "thread": "one"},
    ],
)
def test_a_selector_that_names_nobody_is_refused(db, selector):
    with pytest.raises(InvalidRequest):
        runs.erase(**selector)


def test_erasing_a_branch_keeps_its_original_with_the_files(llm, agent, person, storage):
    agent()
    original = runs.run("helper", "Go", files=[GIF], user=person())
    runs.finish(runs.branch(original, 1, user=(brancher := person())))

    assert runs.erase(user=brancher).runs == 1
    assert (list(Run.objects.all()), len(storage())) == ([original], 1)


def test_every_version_of_a_saved_file_goes_with_its_run_and_not_with_a_branch(llm, person, places, bubblewrap):
    llm.script(block(write(MARKER, "one")), block(write(MARKER, MARKER), "final_answer(1)"))
    original = runs.run(analyst(), "Go", user=(alice := person()))
    runs.finish(runs.branch(original, 2, user=(brancher := person())))

    assert (runs.erase(user=brancher).files, contents(original)) == (1, {MARKER: MARKER.encode()})
    assert {"observation.files", "attachment.name", "storage"} <= places()
    assert (runs.erase(user=alice).files, places()) == (2, set())


def test_unfinished_runs_are_cancelled_and_nobody_is_told(llm, agent, woken, monkeypatch):
    hook()
    agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)], on_finish=lambda self, run: None)
    llm.script(use("pay"))
    waiting = runs.run("helper", "Go", thread="one")
    runs.start("helper", "Next", thread="one")
    work_off()
    told, bodies = [], []
    signals.run_finished.connect(receiver := lambda run, **_: told.append(run))
    monkeypatch.setattr(
        mentions,
        "forget_runs",
        lambda _: bodies.extend([*Delivery.objects.values_list("event"), *Callback.objects.all()]),
    )
    woken.clear()

    erased = runs.erase(thread=waiting.thread)

    signals.run_finished.disconnect(receiver)
    assert (erased.runs, erased.cancelled, told, woken) == (2, 2, [], [])
    assert bodies == [("approval.requested",)]


@pytest.mark.parametrize("survived", range(4))
def test_after_a_crash_the_same_erasure_finishes_the_job(llm, agent, person, places, monkeypatch, survived):
    agent()
    alice, bob = person(), person()
    first = runs.run("helper", MARKER, files=[MARKER.encode()], user=alice)
    branch = runs.finish(runs.branch(first, 2, user=bob))
    runs.finish(runs.branch(runs.run("helper", "Again", thread=branch.thread, user=bob), 1, user=bob))
    monkeypatch.setattr(erase, "BATCH", 1)
    batches = iter(range(survived))

    with patch.object(mentions, "forget_runs", lambda _: next(batches)), pytest.raises(StopIteration):
        runs.erase(user=alice)

    assert runs.erase(user=alice).runs == 4 - survived
    assert (places(), Run.objects.count()) == (set(), 0)


def test_a_long_conversation_goes_in_batches(llm, agent, monkeypatch):
    agent()
    for _ in range(5):
        runs.start("helper", "Go", thread="long")
    # The clocks of two web servers can differ.
    Run.objects.filter(turn=1).update(created_at=timezone.now() + timedelta(hours=1))
    monkeypatch.setattr(erase, "BATCH", 2)
    batches = []
    monkeypatch.setattr(mentions, "forget_runs", lambda runs: batches.append(sorted(run.turn for run in runs)))

    runs.erase(thread="long")

    assert batches == [[5], [3, 4], [2], [1]]


@pytest.mark.parametrize("then", [lambda: runs.erase(thread="other"), lambda: call_command("agents_prune", days=9)])
def test_a_file_that_the_storage_kept_is_deleted_later(llm, agent, storage, then):
    agent()
    run = runs.start("helper", "Go", files=[GIF, b"Words"])
    stuck, delete = run.attachments.order_by("media_type").first().file.name, FileSystemStorage.delete
    failing = patch.object(
        FileSystemStorage, "delete", lambda self, name: 1 / 0 if name == stuck else delete(self, name)
    )
    with failing, pytest.raises(AgentsError, match="did not delete 1 of"):
        runs.erase(thread=run.thread)
    assert (Run.objects.count(), len(storage())) == (0, 1)

    then()

    assert (storage(), ErasedFile.objects.count()) == ([], 0)


def test_in_a_transaction_it_is_undone_by_a_rollback_and_files_go_at_the_commit(llm, agent, person, storage):
    agent()
    run = runs.start("helper", "Go", files=[GIF], user=(alice := person()))
    with suppress(ZeroDivisionError), transaction.atomic():
        runs.erase(user=alice)
        raise ZeroDivisionError
    assert (fresh(run).status, len(storage()), ErasedFile.objects.count()) == ("queued", 1, 0)

    with transaction.atomic():
        runs.erase(user=alice)
        alice.delete()
        assert len(storage()) == 1

    assert (Run.objects.count(), storage()) == (0, [])


def test_a_running_trial_goes_on_with_the_other_cases(llm, agent, person, admin_client, places):
    agent()
    runs.run("helper", "Kept", user=person())
    for _ in range(2):
        runs.run("helper", MARKER, account="org:1")
    trial = start_trial()

    assert runs.erase(account="org:1").trial_cases == 2

    built = report.build(to_its_end(trial), Run.objects.all())
    assert (trial.status, built.planned, built.candidates[0].cases, places()) == ("finished", 1, 1, set())
    assert admin_client.get(trial.get_absolute_url()).status_code == 200


def test_a_trial_without_cases_ends_and_opens(llm, agent, admin_client):
    agent()
    runs.run("helper", "Go", thread="one")
    trial = start_trial()

    runs.erase(thread="one")

    assert to_its_end(trial).status == "finished"
    for page in (trial.get_absolute_url(), "/admin/agents_app/trial/", f"/api/v1/trials/{trial.pk}/"):
        assert admin_client.get(page).status_code == 200, page


def test_a_user_leaves_other_peoples_runs_trials_and_definitions(llm, agent, load, person, places, admin_client):
    agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    llm.script(use("pay"), "Not paid.")
    load('[[agents]]\nname = "clerk"')
    boss, bob = User.objects.create_user(f"{MARKER}-name"), person()
    run = runs.run("helper", "Go", user=bob)
    runs.decide(open_approvals()[0], "deny", user=boss, note=MARKER)
    branch = runs.finish(runs.branch(runs.finish(run), 2, user=bob))
    replayed, own = to_its_end(start_trial()), start_trial(user=boss)
    Trial.objects.update(applied=[{"backend": "x", "by": boss.username, "at": "2026-01-01T00:00Z", "version": 1}])
    Revision.objects.update(author=boss.username)
    assert places() >= {"approval.note", "approval.decided_by_name", "toolcall.error_message", "revision.author"}
    ledger_totals.settle()

    assert runs.erase(user=boss).decisions == 1

    assert (places(), LedgerLine.objects.filter(owner=boss).count()) == ({"auth_user.username"}, 0)
    told = [calls(each)[0].error_message for each in (run, branch, replayed.runs.get())]
    assert (told, Approval.objects.get().decision) == (["A person denied this call."] * 3, "deny")
    own.refresh_from_db()
    assert (own.status, own.owner, own.runs.count()) == ("cancelled", None, 0)
    for page in (own.get_absolute_url(), run.get_absolute_url()):
        assert admin_client.get(page).status_code == 200, page


def test_a_note_on_a_denial_leaves_the_output_of_a_block(llm, person, places):
    pay = tool(lambda: 1, name="pay", requires_approval=True)
    type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", "tools": [pay]})
    llm.script("```python\nprint('Paying')\npay()\n```", "```python\nfinal_answer('Not paid.')\n```")
    run = runs.run("coder", "Go", user=person())
    runs.decide(open_approvals()[0], "deny", user=(boss := person()), note=f'It\'s "odd".\n{MARKER}')
    runs.finish(runs.branch(runs.finish(run), 2))
    assert "observation.text" in places()

    runs.erase(user=boss)

    output = runs.memory(run).steps[1].observation
    assert (places(), "Paying" in output, "A person denied this call." in output) == (set(), True, True)


def test_requests_that_an_older_worker_did_not_book_are_booked_first(llm, agent):
    agent()
    runs.run("helper", "Go", thread="one")
    before = totals()
    LedgerLine.objects.filter(requests=1).delete()
    ModelCall.objects.update(is_booked=False)

    runs.erase(thread="one")

    assert totals() == before


def test_a_form_still_acts_once_after_an_erasure(llm, agent, admin_client):
    agent()
    form = {"csrfmiddlewaretoken": "a" * 64}
    first = runs.run("helper", "Go")
    address = f"{first.get_absolute_url()}steps/1/branch/"
    assert admin_client.post(address, form).status_code == 302

    runs.erase(thread="other")

    assert admin_client.post(address, form).status_code == 302
    assert Run.objects.count() == 2


def test_the_command_asks_first_and_says_what_it_removed(llm, agent, person, monkeypatch, capsys):
    agent()
    runs.start("helper", "Go", files=[GIF], user=(alice := person()))
    ServedCall.objects.create(owner=alice, tool="echo", arguments={}, deadline=timezone.now())
    monkeypatch.setattr("builtins.input", lambda prompt: "no")
    with pytest.raises(CommandError, match="Nothing was erased"):
        call_command("agents_erase", "--user", alice.username)
    assert (capsys.readouterr().out.splitlines()[0], Run.objects.count()) == ('Run trees of the user "user0": 1.', 1)

    monkeypatch.setattr("builtins.input", lambda prompt: "yes")
    call_command("agents_erase", "--user", alice.username)

    assert capsys.readouterr().out.splitlines()[2:] == [
        "Runs deleted: 1.",
        "Unfinished runs cancelled first: 1.",
        "Files deleted: 1.",
        "Calls at /mcp deleted: 1.",
    ]
    monkeypatch.delattr("builtins.input")
    call_command("agents_erase", "--account=org:1", "--noinput")
    assert capsys.readouterr().out == "Runs deleted: 0.\n"


@pytest.mark.parametrize("given", [[], ["--user="], ["--user=nobody"], ["--account="], ["--thread="]], ids=str)
def test_the_command_refuses_an_empty_selector(db, given):
    with pytest.raises(CommandError):
        call_command("agents_erase", "--noinput", *given)
