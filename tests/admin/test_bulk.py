"""An action on many rows asks first, is logged, and explains each refusal."""

import pytest
from django.contrib.admin.models import LogEntry

from agents_app import runs, webhooks
from agents_app.admin import bulk
from agents_app.admin.runs import RunAdmin
from agents_app.models import Delivery, Run, Webhook
from tests.support.bulk import ask, confirm
from tests.support.forms import text_of
from tests.support.loopback import Raw
from tests.support.model_server import error
from tests.support.runs import fresh

RUNS, DELIVERIES = "/admin/agents_app/run/", "/admin/agents_app/delivery/"


def logged():
    return [(entry.object_id, entry.change_message) for entry in LogEntry.objects.order_by("pk")]


def test_runs_are_cancelled_and_resumed_after_a_question_as_far_as_one_may(client, person, llm, agent):
    client.force_login(user := person("add_run", "view_run", is_staff=True))
    llm.first(error(401, "No"), error(401, "No"))
    made = [start(agent(), "Go", user=owner) for start in (runs.run, runs.start) for owner in (user, None)]
    failed, others_failed, queued, others_queued = made

    cancel, resume = (ask(client, RUNS, action, made) for action in ("cancel", "resume"))

    assert [fresh(run).status for run in made] == ["failed", "failed", "queued", "queued"]
    for said in ("Cancel 1 run?", f"{failed} It has already ended: failed.", f"{others_queued} This needs the perm"):
        assert said in text_of(cancel)
    for said in ("Resume 1 run?", f"{queued} Only a failed run can be", f"{others_failed} This needs the permission"):
        assert said in text_of(resume)
    assert "Cancelled: 1 of 1." in text_of(confirm(client, cancel))
    assert "Resumed: 1 of 1." in text_of(confirm(client, resume))
    assert [fresh(run).status for run in made] == ["queued", "failed", "cancelled", "queued"]
    assert logged() == [(str(queued.pk), "Cancelled."), (str(failed.pk), "Resumed.")]
    assert "Cancelled." in text_of(client.get(f"{RUNS}{queued.pk}/history/"))


def test_a_refusal_that_shows_only_when_it_is_tried_is_explained_too(admin_client, llm, agent):
    spent = [runs.run(agent(), "Go", budget={"max_tokens": 1}) for _ in range(2)]
    llm.first(*[error(401, "No")] * 3)
    passed, resumed, deleted = (runs.run("helper", "Go") for _ in range(3))
    Run.objects.filter(pk__in=[run.pk for run in spent]).update(status="failed", error_code="budget_exceeded")
    question = ask(admin_client, RUNS, "resume", [*spent, passed, resumed, deleted])
    runs.run("helper", "Again", thread=passed.thread)
    runs.resume(resumed)
    Run.objects.filter(pk=deleted.pk).delete()

    told = text_of(confirm(admin_client, question))

    assert "Resumed: 0 of 5." in told
    assert f"{spent[1]}, {spent[0]}: The budget" in told
    assert f"{passed}: Its thread has gone on" in told
    assert f"{resumed}: Only a failed run can be resumed, and this one is queued." in told
    assert "Deleted in the meantime, or not yours to see: 1." in told
    assert logged() == []


def test_select_all_acts_on_the_rows_that_were_shown_and_says_where_it_stops(admin_client, llm, agent, monkeypatch):
    monkeypatch.setattr(bulk, "MOST_AT_ONCE", 2)
    made = [runs.start(agent(), "Go") for _ in range(3)]
    question = ask(admin_client, f"{RUNS}?status__exact=queued", "cancel", made[:1], select_across=1)
    later = runs.start("helper", "Go")

    confirm(admin_client, question)

    assert "More are selected than the 2 that are taken at once" in text_of(question)
    assert [fresh(run).status for run in (*made, later)] == ["queued", "cancelled", "cancelled", "queued"]


def test_a_confirmation_holds_when_its_page_of_the_list_is_gone(admin_client, llm, agent, monkeypatch):
    monkeypatch.setattr(RunAdmin, "list_per_page", 1)
    made = [runs.start(agent(), "Go") for _ in range(3)]
    question = ask(admin_client, f"{RUNS}?status__exact=queued&p=3", "cancel", made[:1], select_across=1)
    runs.finish(made[0])
    assert "Cancelled: 2 of 3." in text_of(confirm(admin_client, question))


def test_over_the_limit_on_writes_the_question_is_asked_again(admin_client, llm, agent, settings):
    run, usual = runs.start(agent(), "Go"), settings.AGENTS
    settings.AGENTS = {**usual, "WRITES_PER_MINUTE": 1}
    confirm(admin_client, ask(admin_client, RUNS, "cancel", [runs.start("helper", "Go")]))
    # The count starts again with each minute.
    while "Try again in" not in text_of(refused := confirm(admin_client, ask(admin_client, RUNS, "cancel", [run]))):
        run = runs.start("helper", "Go")
    settings.AGENTS = usual
    assert "Cancelled: 1 of 1." in text_of(confirm(admin_client, refused))


def test_a_forged_confirmation_reaches_no_run_that_one_may_not_steer(client, person, llm, agent):
    own, others = (runs.start(agent(), "Go", user=person("add_run", is_staff=True)) for _ in range(2))
    client.force_login(own.owner)
    form = {"action": "cancel", "_selected_action": own.pk}

    assert "not yours to see: 1" in text_of(client.post(RUNS, {**form, "confirmed": others.pk}, follow=True))
    assert client.post(RUNS, {**form, "confirmed": "1,x"}).status_code == 400
    assert "Cancel 1 run?" in text_of(client.post(RUNS, {**form, "index": "x"}))
    assert (fresh(own).status, fresh(others).status) == ("queued", "queued")


@pytest.mark.parametrize(
    ("permissions", "offered"),
    [(["view_run"], []), (["view_run", "change_run"], ["cancel"]), (["add_run"], ["cancel", "resume"])],
)
def test_only_the_actions_that_one_can_use_are_offered(client, person, permissions, offered):
    client.force_login(person(*permissions, is_staff=True))
    form = client.get(RUNS).context["action_form"]
    assert ([name for name, _ in form.fields["action"].choices[1:]] if form else []) == offered


@pytest.fixture
def hooks(loopback, monkeypatch, llm, agent):
    """One delivery each to a receiver that is down, one that works, and one that has answered 410."""
    monkeypatch.setenv("AGENTS_SECRET_HOOK", f"whsec_{'a' * 44}")
    (server := loopback()).handle = lambda seen: Raw(status=int(seen.path[1:]))
    for name, status in (("down", 503), ("fine", 200), ("gone", 410)):
        Webhook.objects.create(name=name, url=f"{server.url}/{status}", secret="${AGENTS_SECRET_HOOK}")
    runs.run(agent(), "Go")
    webhooks.send_due()
    server.requests.clear()
    return server


def test_sending_again_says_why_a_webhook_that_is_off_or_deleted_gets_nothing(admin_client, hooks):
    Webhook.objects.get(name="down").delete()
    question = ask(admin_client, DELIVERIES, "send_again", Delivery.objects.all())

    assert 'The webhook "gone" is switched off.' in text_of(question)
    assert "Its webhook has been deleted." in text_of(question)
    assert "Queued to be sent again: 1 of 1." in text_of(confirm(admin_client, question))
    webhooks.send_due()
    assert [seen.path for seen in hooks.requests] == ["/200"]
    assert logged() == [(str(Delivery.objects.get(webhook__name="fine").pk), "Queued to be sent again.")]


def test_failing_deliveries_are_found_while_they_retry(admin_client, hooks):
    def found(failing):
        rows = admin_client.get(DELIVERIES, {"failing": failing}).context["cl"].result_list
        return sorted(row.webhook.name for row in rows)

    assert (found("retrying"), found("any")) == (["down"], ["down", "gone"])
    assert "down Retrying 1 attempt HTTP 503" in text_of(admin_client.get(DELIVERIES))
    assert text_of(admin_client.get("/admin/agents_app/webhook/")).count("Some are failing") == 2
