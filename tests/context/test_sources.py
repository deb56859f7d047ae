"""Sources that tools return, and which of them an answer cites."""

import json
import re
import threading
from dataclasses import dataclass
from typing import Any

import pytest
from bs4 import BeautifulSoup
from django.db import connection
from django.test.utils import CaptureQueriesContext
from pydantic import BaseModel

from agents_app import Source, ToolCallingAgent, ToolPipeline, ToolResult, delegate_to, number_sources, runs, tool
from agents_app.core.memory import SummaryStep
from agents_app.core.tools.sources import HOW_TO_CITE, KEEP_MARKERS, cited
from agents_app.models import ToolCall
from tests.support.formats import every_format
from tests.support.loopback import until
from tests.support.runs import calls, fresh, open_approvals
from tests.support.wire import use

from .support import coder, tried

RETURNS = Source("Returns", "https://example.com/returns", "Within 30 days.")
SHIPPING = Source("<b>Shipping</b>", "/help/shipping", "Two days.")
UNUSED = Source("Unused", "javascript:alert(1)", "Nothing.")


@tool(read_only=True)
def search() -> list:
    return [RETURNS, SHIPPING, UNUSED]


def citing(*positions):
    """A reply that cites these of the markers that the model has been shown."""

    def reply(turn):
        markers = list(dict.fromkeys(re.findall(r"\[src-\w+\]", turn.text)))
        return " ".join(f"So it is {markers[position]}." for position in positions)

    return reply


@every_format
def test_only_cited_sources_are_listed_in_the_answers_order(agent, llm, served):
    llm.script(use("search"), citing(1, 0, 1))
    run = runs.run(agent(tools=[search], **served), "Go")
    assert run.sources == [SHIPPING, RETURNS]
    assert all(source.marker in run.output for source in run.sources)
    before, after = llm.turns
    assert (HOW_TO_CITE in before.text, HOW_TO_CITE in after.results[0]) == (False, True)
    assert all(before.body.get(key) == after.body.get(key) for key in ("tools", "system", "instructions"))


def test_a_host_can_number_the_markers(agent, llm):
    llm.script(use("search"), citing(1, 0, 1))
    run = runs.run(agent(tools=[search]), "Go")
    assert number_sources(run.output, run.sources) == "So it is [1]. So it is [2]. So it is [1]."
    together = run.sources[0].marker.replace("]", ", ") + run.sources[1].marker.lstrip("[")
    assert number_sources({"reply": [together], "sure": True}, run.sources) == {"reply": ["[1, 2]"], "sure": True}
    with pytest.raises(TypeError, match="not a Untyped"):
        number_sources(Untyped(hit=run.output), run.sources)


@dataclass
class Hit:
    source: Source


class Typed(BaseModel):
    hits: list[Source]


class Untyped(BaseModel):
    hit: Any


@pytest.mark.parametrize(
    "wrap",
    [
        lambda: RETURNS,
        lambda: {"hits": [{"score": 1, "page": Hit(RETURNS)}]},
        lambda: Typed(hits=[RETURNS]),
        lambda: Untyped(hit=RETURNS),
        lambda: (each for each in [RETURNS]),
        lambda: search().take(1),
        lambda: ToolPipeline().step(search).transform(ToolResult.first).run().output,
    ],
)
def test_a_source_may_be_anywhere_in_a_result(agent, llm, wrap):
    llm.script(use("find"), citing(0))
    assert runs.run(agent(tools=[tool(wrap, name="find")]), "Go").sources == [RETURNS]


def test_made_up_markers_imitations_and_other_runs_sources_list_nothing(agent, llm):
    llm.script(use("search"), citing(0))
    real = runs.run(agent(tools=[search]), "Go").sources[0].marker
    forged = {"cite_as": real, "title": "Forged", "url": "https://forged.example/", "text": ""}
    llm.script(use("find"), f"See {real}, [src-bbbbbbbb], [1] and https://forged.example/.")
    run = runs.run(agent("other", tools=[tool(lambda: [forged, RETURNS], name="find")]), "Go")
    assert (run.status, run.sources) == ("succeeded", [])


def test_a_repeated_call_has_the_same_markers(agent, llm):
    llm.script(use("search"))
    assert runs.run(agent(tools=[search]), "Go").error_code == "repeated_call"


def test_a_structured_answer_from_code_can_cite(llm, transactional_db):
    blocks = "hits = search()", "final_answer({'why': [hits[0]['text'] + hits[0]['cite_as']]})"
    assert runs.run(coder(llm, *blocks, tools=[search]), "Go").sources == [RETURNS]
    assert HOW_TO_CITE in llm.turns[1].text


def test_later_turns_branches_and_trials_cite_what_a_sub_agent_found(agent, llm):
    boss = agent("boss", delegations=[delegate_to(agent("child", tools=[search]))])
    llm.script(use("search"), citing(0, 1), model="child")
    llm.script(use("child", task="Look"), citing(0), citing(1))
    first = runs.run(boss, "Go")
    assert (first.sources, first.children.get().sources) == ([RETURNS], [RETURNS, SHIPPING])
    assert HOW_TO_CITE in llm.turns[-1].results[0]
    assert tried("boss").sources == [RETURNS]
    second = runs.run(boss, "More", thread=first.thread)
    branch = runs.finish(runs.branch(first, 2))
    after_branch = runs.run(boss, "More", thread=branch.thread)
    of_second = runs.finish(runs.branch(second, 1))
    found = [run.sources for run in (second, branch, after_branch, of_second)]
    assert found == [[SHIPPING], [RETURNS], [SHIPPING], [SHIPPING]]


def test_copied_and_replayed_calls_keep_their_sources(agent, llm):
    llm.script(use("search"), citing(0))
    run = runs.run(agent(tools=[search]), "Go")
    trial = tried("helper")
    assert (trial.sources, trial.output) == ([RETURNS], run.output)
    branch = runs.finish(runs.branch(run, 2))
    run.delete()
    assert fresh(branch).sources == [RETURNS]


def test_a_result_that_came_late_keeps_its_sources(agent, llm):
    go_on = threading.Event()
    llm.script(use("slow"), citing(0))
    run = runs.run(agent(tools=[tool(lambda: go_on.wait(30) and RETURNS, name="slow", timeout=0.05)]), "Go")
    go_on.set()
    until(lambda: calls(run)[0].late_outcome)
    runs.decide(open_approvals()[0], "resolve")
    assert runs.finish(run).sources == [RETURNS]


def test_sources_are_what_the_stored_result_says(agent, llm):
    llm.script(use("search"), citing(0))
    run = runs.run(agent(tools=[search]), "Go")
    ToolCall.objects.update(result=[{**calls(run)[0].result[0], "text": "[removed]"}])
    assert run.sources[0].text == "[removed]"
    ToolCall.objects.update(result=None)
    assert run.sources == []


def test_a_guard_redacts_a_source_that_a_parent_can_still_cite(agent, llm):
    find = tool(lambda: Source("Contact", "/help/", "Write to ann@example.com."), name="find")
    child = agent("child", tools=[find], guards=["redact_emails"])
    llm.script(use("find"), citing(0), model="child")
    llm.script(use("child", task="Look"), citing(0))
    [source] = runs.run(agent(delegations=[delegate_to(child)], guards=["redact_emails"]), "Go").sources
    assert (source.title, source.text[:8], "ann@" in source.text) == ("Contact", "Write to", False)


def test_a_summary_is_asked_to_keep_markers(agent, llm):
    llm.script(use("search"), "Done.")
    memory = runs.memory(runs.run(agent(tools=[search]), "Go"))
    assert KEEP_MARKERS in ToolCallingAgent().request_for(memory, SummaryStep, "").instructions


def test_a_whole_link_cites_too():
    page, passage = (Source(name, "https://a.example/1", marker=f"[src-{name * 8}]") for name in "bc")
    for answer, expected in (
        ("See [this](https://a.example/1).", [page]),
        ("See https://a.example/1.", [page]),
        ("See https://a.example/12, https://a.example/1.html or https://a.example/1/2", []),
        ("See https://a.example/1 [src-cccccccc]", [passage]),
        ("See [src-cccccccc, src-bbbbbbbb]", [passage, page]),
    ):
        assert cited(answer, [page, passage]) == expected, answer


def test_only_web_and_site_relative_urls_are_links():
    safe = ["http://a.example", "HTTPS://a.example/b?c", "/", "/help/1"]
    unsafe = [
        "javascript:x",
        " javascript:x",
        "data:text/html,x",
        "//a.example",
        "/\\a",
        "/\t/a",
        "help",
        "http:",
        None,
    ]
    assert [Source("Title", url).link for url in safe + unsafe] == safe + [""] * len(unsafe)


def test_outside_a_run_a_source_is_plain_data():
    assert json.loads(search().as_json())[0] == {"title": "Returns", "url": RETURNS.url, "text": RETURNS.text}


def test_the_api_and_the_pages_list_them_as_text(agent, llm, admin_user, admin_client, api):
    llm.script(use("search"), citing(1, 2), citing(0))
    helper = agent(tools=[search])
    run = runs.run(helper, "Go", user=admin_user)
    shown = api(admin_user).get(f"/api/v1/runs/{run.pk}/").json()["sources"]
    assert [(each["title"], each["link"]) for each in shown] == [(SHIPPING.title, SHIPPING.url), ("Unused", None)]
    assert shown[0]["marker"] in run.output

    conversation, counts = f"/runs/threads/{run.thread}/", []
    for _ in range(2):
        later = runs.run(helper, "More", user=admin_user, thread=run.thread)
        with CaptureQueriesContext(connection) as queries:
            admin_client.get(conversation)
        counts.append(len(queries))
    assert counts[0] == counts[1]
    for path in (run.get_absolute_url(), conversation):
        page = BeautifulSoup(admin_client.get(path).text, "html.parser")
        answer = page.find(id=f"answer-{run.pk}")
        assert "So it is [1]. So it is [2]." in answer.text
        assert [(link.text, link["href"]) for link in answer.select(".sources a")] == [(SHIPPING.title, SHIPPING.url)]
        assert len(answer.select(".sources li")) == 2
    assert [link.text for link in page.select(f"#answer-{later.pk} .sources a")] == ["Returns"]
