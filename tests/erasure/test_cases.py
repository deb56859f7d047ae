"""Saved cases outlive their runs, and erasure still finds them and everything that trials made of them."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import timezone

from agents_app import case_sets, runs
from agents_app.models import Case, Run, Trial
from agents_app.runtime.control.prune import prune
from agents_app.trials import report, running, setup
from tests.erasure.conftest import MARKER
from tests.erasure.test_erasing import to_its_end


@pytest.fixture(autouse=True)
def helper(agent, llm):
    agent()
    llm.script("Tuesday", model="helper")
    llm.script("Next week", model="other")
    llm.script('{"agree": true, "reason": "Alike."}', model="judge")


def prune_all():
    list(prune(timezone.now() + timedelta(days=1)))


def save_all():
    case_sets.add_runs("saved", Run.objects.all(), None)


def start_trial(user):
    cases = setup.Cases.saved("saved", Case.objects.all())
    plan = setup.plan(Run.objects.all(), "helper", ["openai:other"], cases=cases, judge="openai:judge", user=user)
    return running.start_trial(plan, user)


def saved():
    return dict(Case.objects.filter(trial=None).values_list("task", "expected"))


def test_a_set_outlives_pruning_and_a_trials_copies_do_not(admin_user):
    runs.run("helper", "When?", account="org:1", context={"plan": "gold"})
    save_all()
    to_its_end(start_trial(admin_user))
    assert Case.objects.count() == 2

    prune_all()

    assert (Run.objects.count(), Trial.objects.count(), Case.objects.count(), saved()) == (
        0,
        0,
        1,
        {"When?": "Tuesday"},
    )
    tried = to_its_end(start_trial(admin_user)).cases.first().run
    assert (tried.task, tried.account, tried.context) == ("When?", "org:1", {"plan": "gold"})


@pytest.mark.parametrize("by", ["user", "account", "thread"])
def test_erasure_finds_the_cases_of_pruned_runs_and_of_their_branches(places, person, admin_user, by):
    alice, bob = person(), person()
    runs.run("helper", "innocent", user=bob, account="org:2")
    first = runs.run("helper", MARKER, user=alice, account="org:1", context={"name": MARKER})
    runs.finish(runs.branch(runs.finish(runs.branch(first, 1, user=bob)), 1, user=admin_user))
    save_all()
    prune_all()
    assert not Run.objects.exists()
    trial = to_its_end(start_trial(admin_user))
    assert trial.cases.exclude(grader_run=None).exclude(judge_run=None).count() == 4
    assert places() >= {"case.task", "case.context", "run.task", "run.inputs"}

    erased = runs.erase(**{by: {"user": alice, "account": "org:1", "thread": first.thread}[by]})

    assert (places(), saved()) == (set(), {"innocent": "Tuesday"})
    assert (erased.cases, erased.trial_cases) == (6, 6)
    assert report.build(trial, Run.objects.all()).candidates[0].cases == 1


def test_a_running_trial_loses_the_erased_cases_and_finishes_the_rest(places, person, admin_user):
    alice = person()
    for task, user in ((MARKER, alice), ("innocent", None), (f"{MARKER} again", alice)):
        runs.run("helper", task, user=user)
    save_all()
    trial = start_trial(admin_user)
    assert trial.cases.filter(run=None).exists()

    runs.erase(user=alice)

    assert (to_its_end(trial).status, places()) == ("finished", set())
    assert {row.run.task for row in trial.cases.all()} == {"innocent"}


def test_a_correctors_answer_leaves_the_set_and_its_trials(places, person, admin_user):
    alice = person()
    runs.rate(runs.run("helper", "When?", user=person()), -1, correction=MARKER, user=alice)
    save_all()
    prune_all()
    to_its_end(start_trial(admin_user))
    assert places() == {"case.expected", "run.inputs"}

    call_command("agents_erase", "--user", alice.username, "--noinput", stdout=(out := StringIO()))

    assert (places(), saved()) == (set(), {"When?": None})
    assert "Saved cases and trials' copies deleted: 1.\nCorrections taken from saved cases: 1." in out.getvalue()


def test_what_a_user_imported_goes_with_them_and_the_sites_cases_stay(places, person):
    alice = person("add_caseset", "change_caseset")
    case_sets.add_cases("saved", [Case(task=MARKER, expected="Tuesday")], alice)
    case_sets.add_cases("saved", [Case(task="innocent", expected="Tuesday")], None)
    to_its_end(start_trial(alice))

    runs.erase(user=alice)

    assert (places(), saved(), Case.objects.count()) == (set(), {"innocent": "Tuesday"}, 1)
