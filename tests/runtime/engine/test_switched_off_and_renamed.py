"""A run in flight knows a stored tool or sub-agent by its old name, and still obeys its switch."""

import pytest

from agents_app import runs
from agents_app.models import AgentDefinition, Run, ToolDefinition
from agents_app.workers import sweeper
from tests.support.runs import fresh, open_approvals, outcomes
from tests.support.wire import use

TEAM = """
    tools = [{ name = "refund", method = "POST", path = "/refund", requires_approval = true }]
    [[agents]]
    name = "boss"
    provider = "openai"
    model = "boss"
    tools = ["refund"]
    delegations = [{ agent = "clerk", requires_approval = true }]
    [[agents]]
    name = "clerk"
    provider = "openai"
    model = "clerk"
"""
CASES = {"refund": (ToolDefinition, {}), "clerk": (AgentDefinition, {"task": "Go"})}


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def effects(llm, load, loopback, name):
    """Loads the team, and returns a function that counts the refunds and the child runs."""
    shop = loopback(lambda seen: {"ok": True})
    load(f'backend.base_url = "{shop.url}"\n{TEAM}')
    llm.script(use(name, **CASES[name][1]), "Done.", model="boss")
    llm.script("Filed.", model="clerk")
    return lambda: len(shop.requests) + Run.objects.exclude(parent=None).count()


def rename(name, **values):
    assert CASES[name][0].objects.filter(name=name).update(name="old", **values) == 1


@pytest.mark.parametrize("is_swept", [True, False])
def test_a_waiting_call_is_refused(effects, name, is_swept):
    run = runs.run("boss", "Go")
    rename(name, is_active=False)
    if is_swept:
        sweeper.sweep()
    else:
        runs.decide(open_approvals()[0], "approve")
    assert (outcomes(runs.finish(run))[0], effects()) == ((name, "inactive"), 0)


def test_nobody_is_asked_about_a_later_call(effects, name):
    run = runs.start("boss", "Go")
    rename(name, is_active=False)
    assert (outcomes(runs.finish(run))[0], len(open_approvals()), effects()) == ((name, "inactive"), 0, 0)


def test_a_rename_alone_lets_the_run_finish(effects, name):
    run = runs.run("boss", "Go")
    rename(name)
    ToolDefinition.objects.create(name="other", kind="python", is_active=False)
    sweeper.sweep()
    runs.decide(open_approvals()[0], "approve")
    assert (runs.finish(run).output, effects()) == ("Done.", 1)


def test_a_replacement_with_the_old_name_serves_only_new_runs(effects, name, llm, load):
    earlier = runs.run("boss", "Go")
    rename(name, is_active=False)
    load(f'backend.base_url = "{ToolDefinition.objects.get(kind="http").connection.location}"\n{TEAM}')
    llm.script(use(name, **CASES[name][1]), model="boss")
    later = runs.run("boss", "Go")
    sweeper.sweep()
    assert (later.version_id, fresh(earlier).status, fresh(later).status) == (earlier.version_id, "queued", "waiting")


def test_a_run_from_an_earlier_release_goes_by_name(effects, name):
    run = runs.run("boss", "Go")
    Run.objects.update(pins={key: value for key, value in fresh(run).pins.items() if key != "rows"})
    CASES[name][0].objects.filter(name=name).update(is_active=False)
    sweeper.sweep()
    assert (outcomes(runs.finish(run))[0], effects()) == ((name, "inactive"), 0)
