import pytest
from django.core.serializers import serialize

from agents_app import CodeAgent, Conflict, InvalidRequest, delegate_to, runs, tool
from agents_app.models import Step, ToolCall
from tests.support.files import GIF
from tests.support.forms import text_of
from tests.support.runs import fresh, work_off
from tests.support.wire import Say, use


@pytest.fixture
def paid(llm, agent):
    made = []
    agent(tools=[tool(lambda n: made.append(n) or f"paid {n}", name="pay")], delegations=[delegate_to(agent("child"))])
    llm.script(Say(calls=[("pay", {"n": 1})], thinking="Hm"), use("pay", n=2), "Both paid.")
    return made


def test_a_branch_shares_the_history_so_far_and_makes_only_the_later_calls(paid, llm):
    origin = runs.run("helper", "Go", files=[GIF])
    rows = lambda: serialize("json", [fresh(origin), *origin.steps.all(), *origin.tool_calls.all()])  # noqa: E731
    before = rows()

    branch = runs.finish(runs.branch(origin, 2))

    assert llm.turns[3].body == llm.turns[1].body
    assert (paid, branch.output, branch.total_input_tokens, rows()) == ([1, 2, 2], "Both paid.", 200, before)
    assert (branch.origin, branch.thread != origin.thread) == (origin, True)


@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_every_step_can_be_branched_onto_another_provider(paid, llm, step):
    branch = runs.finish(runs.branch(runs.run("helper", "Go"), step, backend="anthropic"))
    assert (branch.status, llm.turns[-1].format, paid[2:]) == ("succeeded", "messages", [1, 2][step - 1 :])
    assert [each.number for each in branch.steps.all()] == list(range(1, branch.steps.count() + 1))


def test_a_branch_keeps_the_pinned_version_unless_the_latest_is_asked_for(load, llm):
    load('[[agents]]\nname = "a"\ninstructions = "Old"')
    origin = runs.run("a", "Go", budget={"max_tokens": 999})
    load('[[agents]]\nname = "a"\ninstructions = "New"')
    for latest in (False, True):
        branch = runs.finish(runs.branch(origin, 1, latest=latest, note="Be brief."))
    assert [[m["content"] for m in turn.body["messages"]] for turn in llm.turns[1:]] == [
        ["Old", "Go", "Be brief."],
        ["New", "Go", "Be brief."],
    ]
    assert len(branch.allowances) == 1


def test_a_branch_of_a_later_turn_remembers_the_earlier_ones_and_can_be_continued(llm, agent):
    thread = runs.run(agent(), "One").thread
    second = runs.run("helper", "Two", thread=thread)
    runs.run("helper", "Three", thread=thread)
    runs.run("helper", "Other", thread=runs.finish(runs.branch(second, 1)).thread)
    assert [m["content"] for m in llm.turns[-1].body["messages"] if m["role"] == "user"] == ["One", "Two", "Other"]


def test_a_sub_agents_run_is_branched_on_its_own(paid, llm):
    llm.script(use("child", task="x"), "Done.", model="helper")
    llm.script("Hello.", model="child")
    branch = runs.finish(runs.branch(runs.run("helper", "Go").children.get(), 1))
    assert (branch.agent, branch.parent, branch.output) == ("child", None, "Hello.")


def test_code_is_not_run_again_and_the_model_is_told_that_its_variables_are_gone(llm, transactional_db):
    made = []
    coder = type("Coder", (CodeAgent,), {"name": "coder", "tools": [tool(lambda: made.append(1), name="pay")]})
    llm.script("<code>print(pay(), 41)</code>", "<code>final_answer(1)</code>")
    branch = runs.finish(runs.branch(runs.run(coder, "Go"), 2))
    assert (branch.output, made, "None 41" in llm.turns[-1].text, "are gone" in llm.turns[-1].text) == (
        1,
        [1],
        True,
        True,
    )


def test_only_a_step_of_a_finished_run_can_be_branched(paid):
    run = runs.start("helper", "Go")
    with pytest.raises(Conflict, match="is queued"):
        runs.branch(run, 1)
    work_off()
    counts = Step.objects.count(), ToolCall.objects.count()
    for step in (0, 6, True, "1"):
        with pytest.raises(InvalidRequest, match="from 1 to 5"):
            runs.branch(run, step)
    assert (Step.objects.count(), ToolCall.objects.count()) == counts


def test_the_page_warns_and_the_branch_belongs_to_whoever_made_it(paid, admin_client, admin_user):
    origin = runs.run("helper", "Go", files=[GIF])
    path = f"{origin.get_absolute_url()}steps/2/branch/"
    assert path in admin_client.get(origin.get_absolute_url()).text
    page = text_of(admin_client.get(path))
    assert ("Later tools will run for real" in page, "the original called: pay" in page) == (True, True)
    shown = admin_client.post(path, follow=True)
    branch = shown.context["run"]
    assert (branch.owner, "from the original run" in shown.text) == (admin_user, True)
    assert admin_client.get(f"/api/v1/runs/{branch.pk}/files/{origin.files[0]['attachment']}/").content == GIF
