import json
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import Blocked, guard, runs, tool
from agents_app.core.errors import Conflict
from agents_app.models import AgentDefinition, Case, CaseSet, Run, Trial
from agents_app.trials import answers, report, running, setup
from agents_app.workers import sweeper
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.wire import use
from tests.trials.conftest import doubles, on_workers, saved


def test_accuracy_is_reported_beside_agreement_with_the_live_agent(doubler, five, trial_json):
    found = trial_json("doubler", "--cases", five, "--backend=mini")

    [mini], original = found["candidates"], found["original"]
    assert (found["status"], found["cases_from"], found["compare"]) == ("finished", "five.jsonl", ["answer"])
    assert (original["backend"], original["accuracy"], original["agreement"]) == ("original", 0.8, None)
    assert (mini["accuracy"], mini["agreement"], mini["field_accuracy"]) == (0.6, 0.4, {"answer": 0.6})
    assert (mini["better"], mini["worse"], mini["graded"]) == (1, 2, 5)
    assert mini["accuracy_interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    changes = [(each["task"], each["change"], each["expected"]) for each in found["differences"]]
    assert changes == [("0", "better", {"answer": 0}), ("1", "worse", {"answer": 2}), ("2", "worse", {"answer": 4})]
    assert set(Run.objects.values_list("priority", flat=True)) == {"bulk"}


def test_a_candidate_that_is_the_live_model_answers_for_the_baseline(doubler, five, trial_json, llm):
    found = trial_json("doubler", "--cases", five, "--backend=mini", "--backend=full")

    assert (found["original"]["backend"], len(llm.turns_of("gpt-4o"))) == ("full", 5)
    table = answers.build(Trial.objects.get(), Run.objects.all())
    assert ([each.name for each in table.entrants], table.baseline.name) == (["mini", "full"], "full")
    first = table.candidates[0].answers[table.keys[0]]
    assert (first.output["answer"], first.correct, first.agrees, first.acted) == (0, True, False, False)
    assert first.cost == Decimal("0.000021")


def test_a_delegations_baseline_has_the_delegations_backend(doubler, five, trial_json):
    found = trial_json("boss", "--delegation=double", "--cases", five, "--backend=full")
    assert (found["original"]["model"], found["candidates"][0]["better"]) == ("openai:gpt-4o-mini", 2)


def test_a_live_agent_without_a_key_leaves_the_trial_without_a_baseline(doubler, five, trial_json):
    AgentDefinition.objects.filter(name="doubler").update(provider="groq")
    found = trial_json("doubler", "--cases", five, "--backend=full")
    assert (found["original"], found["candidates"][0]["accuracy"], found["candidates"][0]["agreement"]) == (
        None,
        0.8,
        None,
    )
    assert "GROQ_API_KEY" in found["note"]


def test_with_no_candidate_the_live_agent_is_gated(doubler, five, llm, capsys):
    call_command("agents_trial", "doubler", "--cases", five, "--min-accuracy=0.8")
    assert len(llm.turns_of("gpt-4o")) == 5
    assert '  0: expected {"answer":0}, got {"answer":1}\n' in capsys.readouterr().out
    llm.script(lambda turn: error(401, "No") if turn.task == "4" else doubles({0})(turn), model="gpt-4o")
    with pytest.raises(CommandError, match=r"live: its accuracy of 0\.600 \(3 of 5\) is below 0\.8"):
        call_command("agents_trial", "doubler", "--cases", five, "--min-accuracy=0.8")


@pytest.mark.parametrize(
    ("content", "options"), [("task,expected\n3,6\n", ["--compare=Answer"]), ("Task,Expected.ANSWER\n3,6\n", [])]
)
def test_an_expected_answer_finds_its_field(doubler, file, trial_json, content, options):
    found = trial_json("doubler", "--cases", file(content, "cases.csv"), "--backend=mini", *options)
    assert (found["compare"], found["candidates"][0]["accuracy"], found["differences"]) == (["answer"], 1, [])


@pytest.mark.parametrize(
    ("cases", "options", "said"),
    [
        ([{"task": "1", "expected": 2}], [], r"case 1 \(1\): .* Name one with --compare"),
        ([{"task": "1", "expected": {"anwser": 2}}], [], 'Did you mean "answer"'),
        ([{"task": "1", "expected": {"anwser": 2}}], ["--compare=answer"], 'Did you mean "answer"'),
        ([{"task": "1"}], ["--compare=anwser"], '--compare names "anwser"'),
        ([{"task": "1"}], ["--compare=answer.x"], '--compare names "answer.x"'),
        ([{"task": "1"}, {"inputs": {"a": 1}}], [], "case 2 .*The task is empty"),
        ([{"task": "1"}], ["--min-accuracy=0.5"], "needs expected answers"),
        ([{"task": "1"}], ["--min-accuracy=90"], "share from 0 to 1"),
        ([{"task": "1"}], ["--margin=nan"], "share from 0 to 1"),
        ([{"task": "1"}], ["--backend=mini", "--full=mimi"], 'Did you mean "mini"'),
        ("missing.csv", [], "missing.csv cannot be read"),
        ("missing", [], 'no case in a set named "missing"'),
    ],
)
def test_cases_that_cannot_work_are_refused_before_anything_is_spent(doubler, file, cases, options, said):
    with pytest.raises(CommandError, match=said):
        call_command("agents_trial", "doubler", "--cases", cases if isinstance(cases, str) else file(cases), *options)
    assert (Trial.objects.count(), Run.objects.count()) == (0, 0)


def test_cases_get_the_types_and_the_checks_of_a_real_start(llm, agent, file, trial_json):
    agent(input_schema={"type": "object", "properties": {"n": {"type": "integer"}, "unit": {"default": "kg"}}})
    with pytest.raises(CommandError, match=r"cases.csv: case 2 \(b\): The inputs do not fit"):
        trial_json("helper", "--cases", file("task,inputs.n\na,1\nb,many\n", "cases.csv"))
    trial_json("helper", "--cases", file("task,inputs.n\na,1\n", "cases.csv"))
    assert Run.objects.get().inputs == {"n": 1, "unit": "kg"}


def test_free_text_is_graded_by_the_judge_where_it_is_not_the_expected_text(llm, agent, file, trial_json):
    agent()
    llm.script(lambda turn: {"a": "paris", "b": "It is Rome.", "c": "Bonn"}[turn.task], model="helper")
    llm.script(lambda turn: json.dumps({"reason": "So.", "agree": "It is" in turn.text}), model="judge")
    cases = file(
        [{"task": task, "expected": city} for task, city in zip("abc", ["Paris", "Rome", "Berlin"], strict=True)]
    )

    plain, judged = (
        trial_json("helper", "--cases", cases),
        trial_json("helper", "--cases", cases, "--judge=openai:judge"),
    )

    assert [each["candidates"][0]["accuracy"] for each in (plain, judged)] == [1 / 3, 2 / 3]
    assert len(llm.turns_of("judge")) == 2


def test_a_correction_is_a_recorded_runs_expected_answer(doubler, trial_json, tmp_path):
    wrong, _ = runs.run("doubler", "0"), runs.run("doubler", "3")
    runs.rate(wrong, -1, correction={"answer": 0})

    found = trial_json("doubler", "--backend=mini", "--compare=answer", f"--save-cases={tmp_path}/out.jsonl")

    [mini] = found["candidates"]
    assert (found["original"]["accuracy"], mini["accuracy"], mini["graded"], mini["better"]) == (0, 1, 1, 1)
    assert mini["agreement"] == 0.5
    written = [json.loads(line)["expected"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert written == [{"why": "So.", "answer": 6}, {"answer": 0}]


def test_a_later_turn_is_not_saved_as_a_case(doubler, llm, tmp_path, capsys):
    llm.script('{"answer": 6}', model="gpt-4o")
    runs.run("doubler", "And again?", thread=runs.run("doubler", "3", thread="talk").thread)

    call_command("agents_trial", "doubler", "--estimate", f"--save-cases={tmp_path}/out.jsonl")

    assert [json.loads(line)["task"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == ["3"]
    assert "not saved as a case. It is a later turn" in capsys.readouterr().err


def test_a_trial_that_runs_out_of_budget_says_how_to_give_it_more(doubler, five):
    with pytest.raises(CommandError, match=r"out of budget\. Give it more with --max-tokens"):
        call_command("agents_trial", "doubler", "--cases", five, "--max-tokens=1")


@pytest.mark.parametrize(("field", "agreement"), [("answer", 1), ("anser", 0)])
def test_outputs_without_a_schema_do_not_agree_on_a_field_that_both_lack(
    agent, llm, file, trial_json, field, agreement
):
    agent()
    llm.script(use("final_answer", answer={"answer": 1, "why": "So."}), model="helper")
    llm.script(use("final_answer", answer={"answer": 1, "why": "Because."}), model="other")
    found = trial_json("helper", "--cases", file([{"task": "Go"}]), "--backend=openai:other", f"--compare={field}")
    assert found["candidates"][0]["agreement"] == agreement


def test_a_case_that_wants_a_write_is_marked_but_a_draft_that_does_is_no_divergence(llm, agent, load, file, trial_json):
    paid = []
    agent(tools=[tool(lambda: paid.append(1), name="pay")])
    load('delegation_backends = [{ name = "thrifty", model = "strong", cascade.first = [{ model = "helper" }] }]')
    llm.script(use("pay"), "Done.", model="helper")
    llm.script("Done.", model="strong")

    found = trial_json("helper", "--cases", file([{"task": "Go"}]), "--backend=thrifty")

    [thrifty] = found["candidates"]
    assert (found["original"]["diverged"], thrifty["diverged"], thrifty["steps"], paid) == (1, 0, 2, [])
    table = answers.build(Trial.objects.get(), Run.objects.all())
    assert [each.answers[table.keys[0]].acted for each in table.entrants] == [True, False]


def test_workers_run_many_cases_at_once_and_a_later_edit_of_the_set_changes_nothing(doubler):
    trial = running.start_trial(setup.plan(Run.objects.all(), "doubler", cases=saved(12)), None)
    CaseSet.objects.all().delete()
    work_off()
    sweeper.sweep()

    assert running.unfinished(trial.pk).count() == 11
    assert report.build(on_workers(trial), Run.objects.all()).candidates[0].accuracy == 11 / 12


def test_moving_on_reads_the_same_few_rows_however_many_cases_there_are(doubler):
    counts = []
    for count in (200, 2000):
        trial = running.start_trial(setup.plan(Run.objects.all(), "doubler", cases=saved(count, f"s{count}")), None)
        with CaptureQueriesContext(connection) as queries:
            running.advance(trial.pk)
        counts.append([len(query["sql"]) // 500 for query in queries])
    assert counts[0] == counts[1]


def test_cases_in_flight_together_stay_within_the_budget(doubler):
    plan = setup.plan(Run.objects.all(), "doubler", cases=saved(80), budget={"max_tokens": 5500})
    trial = running.start_trial(plan, None)
    work_off()
    sweeper.sweep()
    assert running.unfinished(trial.pk).count() == 2

    found = report.build(on_workers(trial), Run.objects.all())

    # Each request is 110 tokens.
    assert (trial.status, found.candidates[0].cases, found.candidates[0].cut_short) == ("exhausted", 50, 0)


def test_the_default_budget_has_room_for_long_answers_and_for_tools(doubler, agent):
    plain = setup.plan(Run.objects.all(), "doubler", ["mini"], cases=(cases := saved(1319)))
    with_tools = setup.plan(Run.objects.all(), agent(tools=[tool(lambda: 1, name="look")]).name, cases=cases)
    assert 1319 * 2 * 200 < plain.tokens < 1319 * 2 * 600 < 1319 * 2 * 3000 < plain.budget.max_tokens
    assert with_tools.budget.max_tokens > 1319 * 40_000


def test_a_trial_takes_and_shows_only_cases_that_one_may_see(doubler, client, person):
    user, other = person("add_run", "add_trial", "view_caseset", "view_run"), person()
    saved(2)
    saved(1, owner=other, account="org:2", context={"org": 2}, audience="owner")
    client.force_login(user)
    body = {"agent": "doubler", "cases": "sums", "backends": ["mini"]}
    url = f"/api/v1/trials/{client.post('/api/v1/trials/', body, content_type='application/json').json()['id']}/"
    on_workers(Trial.objects.get())
    assert client.get(url).json()["planned"] == 3
    assert [(run.owner, run.context) for run in Run.objects.filter(account="org:2")] == [(other, {"org": 2})] * 2

    user.user_permissions.remove(user.user_permissions.get(codename="view_run"))

    shown = client.get(url).json()
    assert (shown["planned"], len(shown["differences"])) == (2, 2)
    assert client.post("/api/v1/trials/estimate/", body, content_type="application/json").json()["cases"] == 2


def test_a_case_that_was_deleted_since_the_plan_is_not_copied(doubler):
    plan = setup.plan(Run.objects.all(), "doubler", cases=saved(2))
    Case.objects.last().delete()
    with pytest.raises(Conflict, match="just been deleted"):
        running.start_trial(plan, None)
    assert (Trial.objects.count(), Case.objects.count()) == (0, 1)


def test_input_guards_check_every_case_and_what_they_take_out_is_not_stored(llm, agent, file, trial_json):
    @guard(on="input")
    def no_pins(value):
        if "9999" in str(value):
            raise Blocked("It holds a PIN.")
        return value.replace("1234", "[pin]") if isinstance(value, str) else value

    agent(guards=[no_pins])
    with pytest.raises(CommandError, match=r"case 2: [^9]*It holds a PIN"):
        trial_json("helper", "--cases", file([{"task": "Hello"}, {"task": "It is 9999"}]))
    trial_json("helper", "--cases", file([{"task": "It is 1234"}]))
    assert (Case.objects.get().task, Run.objects.get().task) == ("It is [pin]",) * 2
