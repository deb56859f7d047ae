"""A user who has left an account can no longer set its runs to work."""

import pytest

from agents_app import runs
from agents_app.core.errors import Forbidden
from agents_app.models import Run
from tests.support.model_server import error
from tests.support.runs import open_approvals
from tests.support.wire import use

RIGHTS = ("add_run", "change_run", "decide_approval", "add_trial", "view_account_runs")


@pytest.fixture
def helper(agent, llm, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: user.last_name or None}
    return agent(tools=["ask_user"])


def move(user, account):
    user.last_name = account
    user.save()


def ways_to_go_on(helper, llm, user, **options):
    """Start runs for the user, and return the address and the body of each request that would set one to work."""

    def started(reply):
        llm.first(reply)
        return runs.run(helper, "Hi", user=user, **options)

    def question():
        run = started(use("ask_user", question="Which?"))
        return next(each for each in open_approvals() if each.run_id == run.pk)

    done, more = started("Done."), {"task": "More"}
    return {
        "/api/v1/trials/": {"agent": "helper", "backends": ["openai:other"]},
        "/api/v1/runs/": {"agent": "helper", "thread": done.thread, **more},
        f"/api/v1/runs/{done.pk}/branch/": {"step": 1},
        f"/api/v1/runs/{started(error(400, 'No.')).pk}/resume/": {},
        f"/api/v1/approvals/{question().pk}/": {"decision": "resolve", "result": "That one"},
        f"/runs/threads/{done.thread}/": more,
        f"/runs/{done.pk}/reply/": more,
        f"/runs/{done.pk}/steps/1/branch/": {},
        f"/runs/{started(error(400, 'No.')).pk}/resume/": {},
        f"/runs/approvals/{question().pk}/": {"decision": "resolve", "result": "That one"},
    }


def statuses(client, ways):
    as_json = {"content_type": "application/json"}
    return [client.post(path, body, **(as_json if "/api/" in path else {})).status_code for path, body in ways.items()]


@pytest.mark.parametrize(("options", "now"), [({}, "globex"), ({"account": "acme"}, "")])
def test_someone_who_has_left_can_only_read_and_cancel_until_they_return(helper, llm, person, client, options, now):
    client.force_login(user := person(*RIGHTS, last_name="acme"))
    ways = ways_to_go_on(helper, llm, user, **options)
    before = list(Run.objects.values_list("pk", "status"))

    move(user, now)
    assert statuses(client, ways) == [400, *[403] * 9]
    assert list(Run.objects.values_list("pk", "status")) == before
    for run in Run.objects.all():
        for path in (run.get_absolute_url(), f"/runs/threads/{run.thread}/"):
            page = client.get(path)
            offered = [each for each in ('name="task"', 'name="decision"', "/resume/", "/branch/") if each in page.text]
            assert (page.status_code, page.context["waiting"], offered) == (200, 0, [])
    queued = runs.start(helper, "Hi", user=user, account="acme", thread=Run.objects.first().thread)
    assert client.post(f"/api/v1/runs/{queued.pk}/cancel/").json()["status"] == "cancelled"

    move(user, "acme")
    assert max(statuses(client, ways)) < 400


@pytest.mark.parametrize("own", ["", "globex"])
def test_a_customer_keeps_the_account_that_the_server_gave(helper, llm, person, client, own):
    client.force_login(customer := person(*RIGHTS, last_name=own))
    assert max(statuses(client, ways_to_go_on(helper, llm, customer, account="acme"))) < 400


def test_the_server_can_go_on_by_naming_the_account_which_gives_the_user_nothing_back(helper, person):
    first = runs.run(helper, "Hi", user=(user := person(last_name="acme")))
    move(user, "")
    assert runs.start(helper, "Hi", user=user, thread=first.thread, account="acme").turn == 2
    for thread in (first.thread, runs.branch(first, 1, user=user).thread):
        with pytest.raises(Forbidden, match="no longer in this run's account"):
            runs.start(helper, "Hi", user=user, thread=thread)


def test_a_branch_of_someone_elses_run_goes_by_its_own_users_membership(helper, person):
    member, operator = person(last_name="acme"), person()
    of_member = runs.branch(runs.run(helper, "Hi", user=person(), account="acme"), 1, user=member)
    of_operator = runs.branch(runs.run(helper, "Hi", user=member), 1, user=operator)
    move(member, "")
    assert runs.start(helper, "Hi", user=operator, thread=of_operator.thread).account == "acme"
    with pytest.raises(Forbidden):
        runs.start(helper, "Hi", user=member, thread=of_member.thread)
