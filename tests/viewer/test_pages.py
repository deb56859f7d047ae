import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from agents_app import Budget, ask_user, delegate_to, runs, tool
from agents_app.display.markup import markdown
from agents_app.models import DelegationBackend, Run
from agents_app.testing import ScriptedModel, call, use_model
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.wire import Say, use

PARTS = [
    "![a](http://127.0.0.1/x)",
    "<img src=x>",
    "<script>",
    "[a](javascript:x)",
    "[a](/admin/)",
    "[a](//h)",
    "\n",
    "`",
]
PARTS += [
    "```python\n",
    "```\n",
    '"',
    "|a|\n|:-:|\n",
    "[a][b]",
    "![a][b]",
    "\n[b]: http://h 'x'\n",
    "<http://h>",
    "*",
    "> ",
]


@given(st.lists(st.sampled_from(PARTS), max_size=8).map("".join))
def test_markdown_loads_nothing_and_runs_nothing(text):
    for tag in BeautifulSoup(markdown(text), "html.parser").find_all():
        assert tag.name not in ("img", "script")
        is_frame = (tag.name, tag.attrs) == ("div", {"class": ["scroll"], "tabindex": "0"})
        assert is_frame or tag.attrs.keys() <= {"href", "rel", "class"}
        assert tag.get("href", "http://").startswith("http://")


def test_markdown_keeps_its_meaning():
    assert markdown("**a** <b> `c`") == "<p><strong>a</strong> &lt;b&gt; <code>c</code></p>\n"


def test_a_link_that_leads_nowhere_is_only_its_text():
    text = "![Sales](chart.png) [*All*](sandbox:/a.csv) [Site](http://h)"
    assert markdown(text).startswith('<p>Sales <em>All</em> <a href="http://h"')


def test_a_failed_run_shows_why_with_its_retries_and_what_is_left_of_its_budget(admin_client, llm, agent):
    llm.first(error(500, "Overloaded", {"retry-after": "0"}), use("missing"), error(401, "Bad key"))
    run = runs.run(agent(model="gpt-5", options={"temperature": 0}, budget=Budget(max_tokens=1000)), "Go")
    page = text_of(admin_client.get(run.get_absolute_url()))
    for said in (
        "authentication openai:gpt-5 failed with HTTP 401: Bad key",
        "Request request failed openai:gpt-5 Overloaded drop_parameter temperature",
        'Left for the agent "helper": 890 of 1,000 tokens',
        "100 in, 10 out $0.000225",
    ):
        assert said in page.replace("Request Branch", "Request")


def test_a_long_run_is_shown_a_window_at_a_time_and_every_step_can_be_reached(admin_client, agent):
    agent(max_steps=200, tools=[tool(lambda n: n, name="echo", read_only=True)])
    with use_model(ScriptedModel([*(call("echo", n=n) for n in range(100)), "Done."])):
        path, query, seen = runs.run("helper", "Go").get_absolute_url(), "", []
    while query is not None:
        page = BeautifulSoup(admin_client.get(path + query).text, "html.parser")
        shown = [int(heading.text.split()[1]) for heading in page.select(".step h2")]
        assert len(shown) <= 40
        seen, query = shown + seen, (page.find("a", string="Earlier steps") or {}).get("href")
    assert seen == list(range(2, 103))


def test_every_wait_of_a_wide_tree_can_be_decided_from_its_page(admin_client, llm, agent):
    child = agent("child", tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    llm.script(Say(calls=[("child", {"task": f"{n}"}) for n in range(12)]), model="helper")
    llm.script(use("pay"), model="child")
    page = admin_client.get(runs.run(agent(delegations=[delegate_to(child)]), "Go").get_absolute_url()).text
    assert [page.count(f'id="decide-{approval.pk}"') for approval in open_approvals()] == [1] * 12


def test_the_inbox_sorts_what_one_may_decide_from_the_rest(client, person, llm, agent):
    client.force_login(user := person("add_run"))
    assert "Nothing waits for you" in client.get("/runs/inbox/").text
    llm.script(Say(calls=[("ask_user", {"question": "Which?"}), ("pay", {})]))
    runs.run(agent(tools=[ask_user, tool(lambda: 1, name="pay", requires_approval=True)]), "Go", user=user)
    page = client.get("/runs/inbox/")
    [question], [approval] = page.context["mine"], page.context["others"]
    assert (question.kind, approval.kind, page.context["waiting"]) == ("question", "approval", 1)
    answer = {"decision": "resolve", "result": "Red", "page": "inbox"}
    assert client.post(f"/runs/approvals/{question.pk}/", answer).url == "/runs/inbox/"
    assert client.post(f"/runs/approvals/{question.pk}/", answer).status_code == 409


def test_a_reply_goes_on_with_the_conversations_backend_inputs_and_budget(admin_client, admin_user, llm, agent):
    first = runs.run(agent(), "One", user=admin_user, backend="anthropic", inputs={"a": 1}, budget={"max_calls": 2})
    page = text_of(admin_client.post(f"/runs/{first.pk}/reply/", {"task": "Two"}, follow=True))
    second = Run.objects.get(turn=2)
    assert (second.thread, second.provider, second.inputs) == (first.thread, "anthropic", {"a": 1})
    assert ("Message 1 One Done." in page, "2 of 2 calls" in page) == (True, True)
    assert "The conversation goes on: Two" in text_of(admin_client.get(first.get_absolute_url()))


def test_an_exhausted_run_is_resumed_with_a_larger_budget(admin_client, llm, agent):
    llm.script(use("missing"), "Done.")
    path = runs.run(agent(budget=Budget(max_tokens=5)), "Go").get_absolute_url()
    assert admin_client.post(f"{path}resume/").status_code == 409
    admin_client.post(f"{path}resume/", {"max_tokens": 5000})
    work_off()
    assert Run.objects.get().output == "Done."


@pytest.mark.parametrize(
    "query", ["?before=x&status=\0", "?agent=\0&until=²", "?before=0001-01-01T00:00%2B09:00&until=0"]
)
def test_an_odd_query_still_gives_the_page(admin_client, llm, agent, query):
    path = runs.run(agent(), "Go").get_absolute_url()
    assert [admin_client.get(each + query).status_code for each in ("/runs/", path)] == [200, 200]


def test_the_start_form_outlines_an_agents_inputs_and_picks_no_other_agent_unasked(admin_client, llm, agent):
    agent(input_schema={"type": "object", "properties": {"city": {"type": "string"}, "n": {"default": 2}}})
    form = BeautifulSoup(admin_client.get("/runs/?agent=helper").text, "html.parser")
    assert form.select_one("details[open] [name=inputs]").text.strip() == '{"city": "", "n": 2}'
    form = BeautifulSoup(admin_client.get("/runs/?agent=gone").text, "html.parser")
    assert form.select_one("[name=agent] option")["value"] == ""


def test_a_conversation_outlives_its_saved_backend(admin_client, admin_user, llm, agent):
    saved = DelegationBackend.objects.create(name="cheap", provider="anthropic")
    first = runs.run(agent(), "One", user=admin_user, backend="cheap")
    saved.delete()
    assert (
        admin_client.post(f"/runs/{first.pk}/reply/", {"task": "Two"}, follow=True).context["run"].provider
        == "anthropic"
    )


def test_emptied_arguments_approve_nothing(admin_client, llm, agent):
    llm.script(use("pay", n=1))
    runs.run(agent(tools=[tool(lambda n: n, name="pay", requires_approval=True)]), "Go")
    posted = admin_client.post(f"/runs/approvals/{open_approvals()[0].pk}/", {"decision": "approve", "arguments": " "})
    assert (posted.status_code, len(open_approvals())) == (400, 1)
