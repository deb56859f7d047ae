import json
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from agents_app import CodeAgent, InvalidRequest, ask_user, delegate_to, runs, signals, tool
from agents_app.core.errors import ConfigurationError, Conflict
from agents_app.models import AgentDefinition, Approval, DelegationBackend, Delivery, Run, Trial, Webhook
from agents_app.trials import report, running, scoring, setup
from agents_app.workers import inline, sweeper
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.runs import open_approvals, outcomes, work_off
from tests.support.wire import Say, use

SORTER = """
[[delegation_backends]]
name = "mini"
model = "gpt-4o-mini"

[[agents]]
name = "sorter"
provider = "openai"
model = "gpt-4o"
options = { seed = 1, temperature = 0 }
output_schema = { type = "object", required = ["n", "odd"] }

[[agents]]
name = "boss"
provider = "openai"
model = "boss"
delegations = [{ agent = "sorter", tool_name = "sort" }]
"""


def sorts(wrong=()):
    return lambda turn: json.dumps({"n": (n := int(turn.task)), "odd": bool(n % 2) != (n in wrong)})


def tried(agent, *backends, user=None, **options):
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), agent, backends, **options), user)
        running.drive(trial, inline.drive)
    return report.build(trial, Run.objects.all())


@pytest.fixture
def sorted_ten(load, llm):
    """Ten recorded cases. The small OpenAI model gets three wrong, and Anthropic's fails one and is corrected once."""
    load(SORTER)
    llm.script(sorts(), model="gpt-4o")
    llm.script(sorts({1, 4, 9}), model="gpt-4o-mini")
    llm.script(
        lambda turn: {"0": error(401, "No"), "5": "Five!"}.get(turn.task) or sorts()(turn),
        sorts(),
        model="claude-haiku-4-5",
    )
    return [runs.run("sorter", f"{n}") for n in range(10)]


def test_the_report_gives_the_known_share_and_the_right_costs(sorted_ten):
    estimate = setup.plan(Run.objects.all(), "sorter", ["mini"])
    found = tried("sorter", "mini", "anthropic:claude-haiku-4-5")

    mini, haiku = found.candidates
    assert (found.trial.status, found.scoring, found.planned) == ("finished", "exact", 10)
    assert (mini.cases, mini.agreement, mini.field_agreement, mini.success_rate) == (10, 0.7, {"n": 1, "odd": 0.7}, 1)
    assert mini.interval == pytest.approx((0.3968, 0.8922), abs=1e-4)
    assert (haiku.agreement, haiku.success_rate, haiku.schema_validity, haiku.steps) == (0.9, 0.9, 0.8, 1)
    # Each request is 100 tokens in and 10 out, at 2.50/10, 0.15/0.60 and 1/5 dollars a million.
    assert [row.cost for row in (found.original, mini, haiku)] == [Decimal(c) for c in ("0.0035", "0.00021", "0.0015")]
    assert (estimate.cost, found.spent) == (Decimal("0.00021"), Decimal("0.00171"))
    assert [(each.backend, each.source.task, each.differing_fields) for each in found.differences] == [
        *(("mini", task, ["odd"]) for task in "941"),
        ("anthropic:claude-haiku-4-5", "0", ["n", "odd"]),
    ]


@pytest.mark.parametrize(
    ("hits", "count", "bounds"), [(0, 10, (0, 0.2775)), (10, 10, (0.7225, 1)), (1, 1, (0.2065, 1))]
)
def test_the_interval_is_wilsons(hits, count, bounds):
    assert scoring.interval(hits, count) == pytest.approx(bounds, abs=1e-4)


def test_a_tool_server_sees_no_write_at_any_depth_and_nobody_is_told_or_asked(load, llm, loopback, agent):
    shop = loopback(lambda seen: f'"real {seen.path}"')
    load(f"""
        backend.base_url = "{shop.url}"
        tools = [
            {{ name = "look", method = "GET", path = "/look/{{n}}", parameters = [{{ name = "n" }}] }},
            {{ name = "peek", method = "GET", path = "/peek", requires_approval = true }},
            {{ name = "put", method = "PUT", path = "/put", annotations.idempotent_hint = true }},
            {{ name = "pay", method = "POST", path = "/pay", requires_approval = true, parameters = [
                {{ name = "sum", type = "number", default = 5 }}] }},
        ]""")
    coder = type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", "tools": ["put"]})
    agent(tools=["look", "peek", "pay", ask_user], delegations=[delegate_to(coder)])
    llm.script(use("look", n="1"), use("pay"), "Paid.", model="helper")
    llm.script("<code>put()</code>", "<code>final_answer('no')</code>", model="coder")
    source = runs.run("helper", "Go")
    runs.decide(open_approvals()[0], "approve")
    runs.finish(source)
    shop.requests.clear()
    Webhook.objects.create(name="all", url=shop.url, secret="${AGENTS_SECRET_HOOK}")
    signals.run_finished.connect(told := lambda **details: shop.requests.append(details))
    calls = [("look", {"n": "1"}), ("look", {"n": "2"}), ("pay", {"sum": 5.0}), ("pay", {}), ("peek", {})]
    calls += [("ask_user", {"question": "?"}), ("coder", {"task": "x"})]
    llm.script(Say(calls=calls), lambda turn: turn.results[2], model="other")

    found = tried("helper", "openai:other")

    signals.run_finished.disconnect(told)
    [case] = found.differences
    assert [(seen.method, seen.path) for seen in shop.requests] == [("GET", "/look/2")]
    assert [status for _, status in outcomes(case.run)] == [*["succeeded"] * 3, *["diverged"] * 3, "succeeded"]
    assert (case.run.output, sorted(call.name for call in case.diverged)) == (
        "real /pay",
        ["ask_user", "pay", "peek", "put"],
    )
    assert (found.candidates[0].diverged, Approval.objects.count(), Delivery.objects.count()) == (1, 1, 0)
    with pytest.raises(Conflict):
        runs.branch(case.run, 1)


def test_a_recorded_sub_agent_is_not_run_again_but_its_cost_counts(sorted_ten, llm):
    llm.script(use("sort", task="3"), use("final_answer", answer=[1]), model="gpt-4o-mini")
    runs.run("boss", "Go", backend="mini")
    before = len(llm.turns_of("gpt-4o"))
    found = tried("boss", "mini")
    assert (len(llm.turns_of("gpt-4o")), found.candidates[0].agreement) == (before, 1)
    assert (found.candidates[0].cost, found.original.cost, found.spent) == (
        *[Decimal("0.000392")] * 2,
        Decimal("0.000042"),
    )


def test_free_text_is_judged_by_the_chosen_model_or_not_scored(llm, agent):
    llm.script(lambda turn: f"It is {turn.task}.", model="helper")
    llm.script(lambda turn: {"a": "It is a.", "b": "b it is.", "c": "No.", "d": "Hm."}[turn.task], model="other")
    verdict = lambda turn: json.dumps({"reason": "Because.", "agree": "b it is" in turn.text})  # noqa: E731
    llm.script(lambda turn: error(401, "No") if "Hm." in turn.text else verdict(turn), model="judge")
    for task in "abcd":
        runs.run(agent(), task)

    unscored, judged = tried("helper", "openai:other"), tried("helper", "openai:other", judge="openai:judge")

    assert (unscored.scoring, unscored.candidates[0].agreement, len(unscored.differences)) == ("unscored", None, 3)
    assert (judged.scoring, judged.candidates[0].scored, judged.candidates[0].agreement) == ("model-judged", 3, 2 / 3)
    assert [(each.source.task, each.agrees) for each in judged.differences] == [("d", None), ("c", False)]
    assert len(llm.turns_of("judge")) == 3


def test_a_trial_stops_at_its_budget_and_a_case_that_it_cut_short_does_not_count(sorted_ten, llm):
    found = tried("sorter", "mini", budget={"max_tokens": 300})
    assert (found.trial.status, found.candidates[0].cases, len(llm.turns_of("gpt-4o-mini"))) == ("exhausted", 3, 3)
    llm.script(use("missing"), sorts(), model="gpt-4o-mini")
    found = tried("sorter", "mini", budget={"max_cost": "0.00005"})
    assert (found.trial.status, found.candidates[0].cases, found.candidates[0].success_rate) == ("exhausted", 1, 1)
    assert found.candidates[0].cut_short == 1


@pytest.mark.parametrize(
    ("agent", "backends", "options", "said"),
    [
        ("sorter", ["mini", "mini"], {}, "named twice"),
        ("sorter", ["openai:unheard-of"], {"budget": {"max_cost": 1}}, "price of openai:unheard-of is unknown"),
        ("sorter", ["mini"], {"budget": {"max_calls": 1}}, "max_cost, max_tokens or both"),
        ("sorter", ["mimi"], {}, 'Did you mean "mini"'),
        ("sorter", [""], {}, "must be a saved one"),
        ("sorter", ["mini"], {"judge": "nonsense"}, "Unknown backend"),
        ("sorter", ["groq"], {}, "GROQ_API_KEY"),
        ("sorter", ["mini"], {"runs": 201}, "from 1 to 200"),
        ("boss", ["mini"], {"delegation": "srot"}, 'Did you mean "sort"'),
        ("boss", ["mini"], {"delegation": "sort"}, "no successful run"),
    ],
)
def test_a_trial_that_cannot_work_is_refused(load, llm, agent, backends, options, said):
    load(SORTER)
    llm.script(sorts())
    runs.run("sorter", "1")
    with pytest.raises((InvalidRequest, ConfigurationError), match=said):
        tried(agent, *backends, **options)
    assert not Trial.objects.exists()


def test_a_case_has_its_originals_conversation_and_files_and_acts_as_whoever_tries_it(llm, agent, person):
    owner, trier = person(), person()
    agent(tools=[tool(lambda context: context.user.username, name="me", read_only=True)])
    first = runs.run("helper", "One", user=owner, files=[GIF])
    runs.run("helper", "Two", user=owner, thread=first.thread)
    llm.script(None, use("me"), lambda turn: turn.results[0], model="other")
    [case] = tried("helper", "openai:other", runs=1, user=trier).differences
    assert llm.turns_of("other")[0].body["messages"] == llm.turns_of("helper")[1].body["messages"]
    assert (case.run.output, case.run.owner) == (trier.username, owner)


def test_over_rest_workers_move_a_delegations_trial_and_a_candidate_is_applied(sorted_ten, llm, admin_client):
    def post(path, **body):
        return admin_client.post(f"/api/v1/trials/{path}", body, content_type="application/json").json()

    llm.script(lambda turn: use("sort", task=turn.task), "Done.", model="boss")
    for task in "123":
        runs.run("boss", task)
    usage, asked = (
        admin_client.get("/admin/agents_app/usage/").context["total"],
        {"agent": "boss", "delegation": "sort"},
    )
    assert post("estimate/", **asked, backends=["mini"])["cost"] == 0.000063
    trial = post("", **asked, backends=["mini"])["id"]
    for _ in range(3):
        work_off()
        sweeper.sweep()

    found = admin_client.get(f"/api/v1/trials/{trial}/").json()

    assert (found["status"], found["candidates"][0]["agreement"]) == ("finished", 2 / 3)
    counts = [len(admin_client.get(f"/api/v1/runs/{query}").json()["results"]) for query in ("", f"?trial={trial}")]
    assert (counts, admin_client.get("/admin/agents_app/usage/").context["total"]) == ([16, 3], usage)
    assert post(f"{trial}/apply/", backend="mini")["definition"]["delegations"][0]["backend"] == "mini"
    assert runs.run("boss", "2").children.get().model == "gpt-4o-mini"
    admin_client.post(f"/admin/agents_app/agentdefinition/{AgentDefinition.objects.get(name='boss').pk}/restore/1/")
    assert runs.run("boss", "2").children.get().model == "gpt-4o"
    DelegationBackend.objects.update(model="untried")
    assert "changed or deleted" in post(f"{trial}/apply/", backend="mini")["error"]["message"]
    on_agent = post("", agent="sorter", backends=["anthropic:claude-haiku-4-5"])["id"]
    assert (post(f"{on_agent}/cancel/")["status"], Run.objects.filter(finished_at=None).count()) == ("cancelled", 0)


def test_a_trial_takes_and_shows_only_runs_that_one_may_see(sorted_ten, client, person):
    user, body = person("add_run", "add_trial", "view_run"), {"agent": "sorter", "backends": ["mini"]}
    runs.run("sorter", "1", user=user)
    found = tried("sorter", "mini", user=user)
    user.user_permissions.remove(user.user_permissions.get(codename="view_run"))
    client.force_login(user)
    shown = client.get(f"/api/v1/trials/{found.trial.pk}/").json()
    assert (shown["planned"], len(shown["differences"]), len(found.differences)) == (1, 1, 4)
    client.force_login(owner := person())
    Run.objects.filter(owner=None).update(owner=owner)
    assert client.get(f"/api/v1/runs/{found.differences[-1].run.pk}/").status_code == 404
    Run.objects.filter(owner=owner).update(owner=None)
    client.force_login(user)
    assert client.get(f"/api/v1/runs/{found.differences[-1].run.pk}/").status_code == 404
    assert client.post("/api/v1/trials/estimate/", body, content_type="application/json").json()["cases"] == 1


def test_the_commands_exit_status_gates_on_agreement(sorted_ten, capsys):
    call_command("agents_trial", "sorter", "--backend=mini", "--json", "--min-agreement=0.7")
    [row] = json.loads(capsys.readouterr().out)["candidates"]
    assert row.items() >= {"backend": "mini", "cases": 10, "agreement": 0.7, "cost": 0.00021}.items()
    with pytest.raises(CommandError, match=r"0\.500 is below 0\.7"):
        call_command("agents_trial", "sorter", "--backend=mini", "--runs=2", "--min-agreement=0.7")
    assert "50% (9% to 91%)" in capsys.readouterr().out
    with pytest.raises(CommandError, match="out of budget"):
        call_command("agents_trial", "sorter", "--backend=mini", "--max-tokens=1")


def test_a_candidate_gets_neither_the_help_of_fallbacks_nor_more_than_its_delegations_budget(sorted_ten, llm, load):
    limited = SORTER.replace('"sort" }', '"sort", budget.max_tokens = 100 }')
    load(limited.replace("options =", 'fallbacks = [{ model = "gpt-4o" }]\noptions ='))
    llm.script(use("sort", task="3"), "Done.", model="boss")
    runs.run("boss", "Go")
    llm.script(error(404, "No such model"), model="gpt-4o-mini")
    llm.script(use("missing"), sorts(), model="claude-haiku-4-5")
    found = tried("boss", "mini", "anthropic:claude-haiku-4-5", delegation="sort")
    assert (found.trial.status, [each.run.error_code for each in found.differences]) == (
        "finished",
        ["model_error", "budget_exceeded"],
    )


@pytest.mark.parametrize(
    ("tasks", "diverged", "skipped"), [("a", 0, 0), ("b", 0, 0), ("", 0, 1), ("ab", 1, 0), ("ba", 1, 0)]
)
def test_a_sub_agents_write_that_is_skipped_or_made_twice_shows(llm, agent, tasks, diverged, skipped):
    agent(delegations=[delegate_to(agent("child", tools=[tool(lambda: 1, name="pay")]))])
    llm.script(use("pay"), "Paid.", model="child")
    llm.script(use("child", task="a"), "Done.", model="helper")
    llm.script(*(use("child", task=task) for task in tasks), "Done.", model="other")
    runs.run("helper", "Go")
    found = tried("helper", "openai:other")
    assert (found.candidates[0].diverged, found.candidates[0].skipped, len(found.differences)) == (
        diverged,
        skipped,
        diverged + skipped,
    )
