"""How a sub-agent's files reach the user of its parent."""

from pathlib import Path

import pytest

from agents_app import delegate_to, guard, runs, tool
from agents_app.core.files.paths import named_in
from agents_app.models import Attachment, Run, ToolCall
from agents_app.runtime.history.rebuild_request import rebuild
from tests.chat.conftest import Customer
from tests.context.support import tried
from tests.support.files import PNG
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.saving import analyst, block, contents, upload, write
from tests.support.wire import use

pytestmark = pytest.mark.usefixtures("transactional_db", "bubblewrap")

DRAW = block(write("chart.png", PNG), write("work.csv", "private"), "final_answer('Done.')")
ASK = use("analyst", task="Draw")
CASCADE = {"cascade": {"first": [{"model": "analyst"}] * 2}}


def passing(place):
    return [guard(name=f"on_{place}", on=place)(lambda value: value)]


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ("See chart.png.", ["out/chart.png"]),
        ("![It](sandbox:/work/out/chart.png) and `month.csv`", ["month.csv", "out/chart.png"]),
        ("图表见chart.png。", ["out/chart.png"]),
        ("**sales by month.csv**", ["sales by month.csv"]),
        ({"text": "Files:\nchart.png", "more": [1, {"month.csv": None}]}, ["month.csv", "out/chart.png"]),
        ("[It](sales%20by%20month.csv), but not my\\_chart.png", ["sales by month.csv"]),
        ("The summary is in my_chart.png, old.chart.png, a-month.csv and month.csv.gz", []),
    ],
)
def test_an_answer_names_a_file_only_by_its_whole_name(answer, named):
    assert sorted(named_in(answer, ["out/chart.png", "month.csv", "sales by month.csv", "summary"])) == named


def test_a_path_names_no_file_in_another_folder():
    paths = ["public/a.csv", "private/a.csv", "b.csv", "old/b.csv"]
    assert named_in("See /work/public/a.csv and b.csv", paths) == {"public/a.csv", "b.csv"}


@pytest.mark.parametrize("backend", [None, CASCADE], ids=["own", "draft"])
def test_a_customer_gets_only_the_file_that_the_routers_answer_names(
    llm, agent, admin_client, settings, tmp_path, backend
):
    settings.MEDIA_ROOT = tmp_path
    agent(chat="public", guards=passing("input"), delegations=[delegate_to(analyst(), backend=backend)])
    llm.script(ASK, "Here is chart.png.", model="helper")
    llm.script(DRAW, model="analyst")
    thread = (customer := Customer("/chat/helper/")).send("Go").json()["id"]
    work_off()

    def served(customer):
        answers = (customer.get(f"conversations/first/files/{each.pk}/") for each in Attachment.objects.all())
        return [each.content for each in answers if each.status_code != 404]

    run = Run.objects.get(parent=None)
    assert all(f'"{name}"' in llm.turns_of("helper")[-1].results[0] for name in ("chart.png", "work.csv"))
    assert rebuild(run, 3).exact
    assert [each["name"] for each in customer.reply()["files"]] == ["chart.png"]
    assert (served(customer), served(Customer("/chat/helper/"))) == ([PNG], [])
    page = admin_client.get(f"/runs/threads/{thread}/").text
    assert (page.count('alt="chart.png"'), page.count(">work.csv<")) == (1, 1)
    runs.erase(thread=thread)
    assert [path for path in Path(tmp_path).rglob("*") if path.is_file()] == []


def test_a_file_passes_up_through_each_answer_that_names_it_and_into_a_branch(llm, agent):
    middle = analyst("middle", sandbox="monty", delegations=[delegate_to(analyst())])
    llm.script(use("middle", task="Draw"), "chart.png and work.csv", model="helper")
    llm.script(block("analyst('Draw')"), block("final_answer('See chart.png')"), model="middle")
    llm.script(DRAW, model="analyst")

    run = runs.run(agent(delegations=[delegate_to(middle)]), "Go")

    assert "work.csv" in llm.turns_of("middle")[-1].text
    assert (contents(run), contents(runs.finish(runs.branch(run, 2)))) == ({"chart.png": PNG}, {"chart.png": PNG})


@pytest.mark.parametrize(("above", "below"), [("result", "input"), ("input", "answer")])
def test_no_file_passes_a_guard_that_checks_the_sub_agents_answer(llm, agent, above, below):
    llm.script(ASK, "Here is chart.png.", model="helper")
    llm.script(DRAW, model="analyst")

    run = runs.run(agent(guards=passing(above), delegations=[delegate_to(analyst(guards=passing(below)))]), "Go")

    assert (contents(run), len(contents(run.children.get()))) == ({}, 2)
    assert llm.turns_of("helper")[-1].results == ["Done."]


def test_a_reference_in_a_result_or_an_answer_gives_a_customer_no_file(llm, agent):
    def forged():
        return {"attachment": str(Attachment.objects.get(name="work.csv").pk), "media_type": "text/csv"}

    agent(chat="public", tools=[tool(forged, name="forge")], delegations=[delegate_to(analyst())])
    llm.script(ASK, use("forge"), lambda turn: turn.results[-1], model="helper")
    llm.script(DRAW, model="analyst")
    (customer := Customer("/chat/helper/")).send("Go")
    work_off()

    file = forged()["attachment"]
    assert (file in customer.reply()["text"], customer.reply()["files"]) == (True, [])
    assert customer.get(f"conversations/first/files/{file}/").status_code == 404


def test_a_sub_agents_drafts_get_the_uploads_of_an_earlier_turn(llm, agent):
    router = agent(delegations=[delegate_to(analyst(), backend=CASCADE)])
    llm.script("Got it.", ASK, "Done.", model="helper")
    llm.script(block("final_answer(open('a.txt').read())"), model="analyst")
    runs.run(router, "Keep this", files=[upload("a.txt", b"sent")], thread="one")

    child = runs.run(router, "Now look", thread="one").children.get()

    assert (child.output, child.cascade["outcome"]) == ("sent", "accepted")


def test_a_code_parent_is_told_of_files_after_many_calls_and_its_own_file_wins(llm):
    tools = [tool(lambda: 1, name="one", read_only=True)]
    parent = analyst("parent", tools=tools, delegations=[delegate_to(analyst())])
    answer = block(write("work.csv", "public"), "final_answer({'files': 'work.csv\\nchart.png'})")
    llm.script(block("analyst('Draw')", "for _ in range(20): one()"), answer, model="parent")
    llm.script(DRAW, model="analyst")

    run = runs.run(parent, "Go")

    assert "chart.png" in llm.turns_of("parent")[-1].text
    assert [(file.name, file.read()) for file in run.saved_files] == [("work.csv", b"public"), ("chart.png", PNG)]
    assert rebuild(run, 3).exact


def test_a_trial_replays_a_delegations_files_and_is_erased_with_them(llm, agent, admin_client):
    llm.script(ASK, "Here is chart.png.", model="helper")
    llm.script(ASK, "Here is chart.png.", model="cheap")
    llm.script(DRAW, model="analyst")
    runs.run(agent(delegations=[delegate_to(analyst())]), "Go", thread="one")

    run = tried("helper")

    assert llm.turns_of("cheap")[-1].results == llm.turns_of("helper")[-1].results
    [file] = run.saved_files
    assert admin_client.get(f"/api/v1/runs/{run.pk}/files/{file.pk}/").content == PNG
    runs.erase(thread="one")
    assert not ToolCall.objects.exists()


def test_no_file_passes_from_a_failed_sub_agent_or_an_earlier_turn(llm, agent):
    router = agent(delegations=[delegate_to(analyst())])
    llm.first(ASK, DRAW, "Drawn.", ASK, block(write("chart.png", PNG)), error(400, "No"), "Here is chart.png.")
    runs.run(router, "Go", thread="one")

    run = runs.run(router, "Again", thread="one")

    assert (run.output, run.children.get().status, contents(run)) == ("Here is chart.png.", "failed", {})
    assert "chart.png" not in llm.turns_of("helper")[-1].results[-1]


def test_a_tree_without_a_working_folder_keeps_no_list_of_files(llm, agent):
    middle = analyst("middle", sandbox="monty", delegations=[delegate_to(analyst(sandbox="monty"))])
    llm.script(use("middle", task="Draw"), "Done.", model="helper")
    llm.script(block("final_answer(1)"), model="middle")

    runs.run(agent(delegations=[delegate_to(middle)]), "Go")

    assert ToolCall.objects.get(name="middle", status="succeeded").files is None
