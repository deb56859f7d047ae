"""Which account a run belongs to, and what follows from that for threads, idempotency keys and the queue."""

import pytest
from django.contrib.auth.models import Group

from agents_app import runs
from agents_app.core.errors import Conflict, InvalidRequest
from agents_app.models import Run
from agents_app.runtime.state import run_queue


@pytest.fixture
def helper(agent, llm, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: user.last_name or None}
    return agent()


def test_the_hook_gives_the_account_of_a_run_that_names_none(helper, person):
    user = person(last_name="acme")
    assert runs.start(helper, "Hi", user=user).account == "acme"
    assert runs.start(helper, "Hi", user=user, account=7).account == "7"
    assert runs.start(helper, "Hi", user=user, account="").account == ""
    assert runs.start(helper, "Hi", user=person()).account == ""
    assert runs.start(helper, "Hi").account == ""


@pytest.mark.parametrize("account", [" acme", "a\0", "a" * 201, True, ["acme"]])
def test_a_bad_account_is_refused(helper, account):
    with pytest.raises(InvalidRequest, match="An account is a key"):
        runs.start(helper, "Hi", account=account)


def test_a_later_turn_keeps_what_it_does_not_name(helper, person, client):
    user, group = person("add_run", last_name="acme"), Group.objects.create(name="ticket")
    first = runs.run(helper, "Hi", user=user, account="named", about=group, context={"org": 7})
    client.force_login(user)
    body = {"agent": "helper", "task": "REST", "thread": first.thread}
    assert client.post("/api/v1/runs/", body, "application/json").status_code == 202
    assert client.post(f"/runs/threads/{first.thread}/", {"task": "Page"}).status_code == 302
    runs.start(helper, "Python", user=user, thread=first.thread)
    assert [(run.account, run.about, run.context) for run in Run.objects.all()] == [("named", group, {"org": 7})] * 4

    changed = runs.start(helper, "Hi", user=user, thread=first.thread, context={})
    assert (changed.account, changed.about, changed.context) == ("named", group, {})


@pytest.mark.parametrize(("first", "second"), [("acme", "globex"), ("acme", ""), ("", "acme")])
def test_a_thread_belongs_to_one_account_even_without_a_user(helper, first, second):
    runs.start(helper, "Hi", thread="ticket-1", account=first)
    with pytest.raises(InvalidRequest, match="not this account's"):
        runs.start(helper, "Hi", thread="ticket-1", account=second)
    assert runs.start(helper, "Hi", thread="ticket-1", account=first).turn == 2


def test_a_repeated_key_with_another_account_object_or_context_is_a_conflict(helper):
    one, other = (Group.objects.create(name=name) for name in "ab")
    given = {"idempotency_key": "k", "account": "acme", "about": one, "context": {"org": 1}}
    first = runs.start(helper, "Hi", **given)
    assert runs.start(helper, "Hi", **given) == first
    changes = [("account", "globex"), ("about", other), ("context", {"org": 2})]
    for name, value in [*changes, *((name, None) for name, _ in changes)]:
        with pytest.raises(Conflict, match="already used"):
            runs.start(helper, "Hi", **{**given, name: value})


def test_a_key_outlasts_a_user_getting_an_account_but_not_a_move_to_another(helper, person):
    user = person()
    early = runs.start(helper, "Hi", user=user, idempotency_key="early")
    user.last_name = "acme"
    assert runs.start(helper, "Hi", user=user, idempotency_key="early") == early
    runs.start(helper, "Hi", user=user, idempotency_key="late")
    user.last_name = "globex"
    with pytest.raises(Conflict, match="another account"):
        runs.start(helper, "Hi", user=user, idempotency_key="late")


def test_an_account_gets_one_share_of_the_workers_however_many_users_it_has(helper, person):
    for _ in range(6):
        runs.start(helper, "Hi", user=person(last_name="large"))
    for _ in range(3):
        runs.start(helper, "Hi", account="small")
    claimed = [Run.objects.get(pk=run_queue.claim_next().run_id).account for _ in range(6)]
    assert claimed == ["large", "small"] * 3
