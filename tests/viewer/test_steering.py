"""Deciding, resuming and branching on the pages, and who is offered what."""

from datetime import UTC, datetime

import pytest
from bs4 import BeautifulSoup
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile
from django.utils import timezone

from agents_app import Budget, ask_user, runs, tool
from agents_app.models import AgentDefinition, Approval, DelegationBackend, Run
from agents_app.templatetags.agents_app import moment
from tests.support.files import GIF
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.wire import use


def pay():
    return tool(lambda amount: amount, name="pay", requires_approval=True)


def soup(response):
    return BeautifulSoup(response.text, "html.parser")


def decide(client, **posted):
    return client.post(f"/runs/approvals/{open_approvals()[0].pk}/", posted)


def test_a_branch_of_a_late_turn_is_shown_with_the_history_that_its_model_gets(admin_client, llm, agent):
    turns = [runs.run(agent(), f"Say-{n}.", thread="t", files=[ContentFile(GIF)] * (n == 5)) for n in range(1, 13)]
    branch = runs.finish(runs.branch(turns[9], 1))
    sent = llm.turns_of("helper")[-1].text
    page = soup(admin_client.get(branch.get_absolute_url()))
    shown = [each.text for each in page.select(".earlier strong, #task .prose")]
    assert shown == [turn.task for turn in turns if turn.task in sent] == [f"Say-{n}." for n in range(1, 11)]
    assert "message 10" in page.select_one("#task").text
    assert admin_client.get(page.select_one(".earlier img")["src"]).status_code == 200

    for task in ("Eleven", "Twelve"):
        later = runs.run("helper", task, thread=branch.thread)
    again = text_of(admin_client.get(runs.branch(later, 1).get_absolute_url()))
    assert "also gets the 11 messages before this one. 1 of them is not shown here. Message 2 , from the" in again
    assert "Message 11 , from the original conversation Eleven" in again


def test_a_branch_does_not_show_turns_that_its_owner_may_no_longer_see(client, person, llm, agent):
    original = [runs.run(agent(), task, thread="t") for task in ("Private", "Second")][-1]
    client.force_login(user := person("add_run"))
    page = client.get(runs.branch(original, 1, user=user).get_absolute_url())
    assert ("Private" in page.text, str(original.pk) in page.text) == (False, False)
    assert "1 of them is not shown here" in text_of(page)


def test_a_reviewer_sees_who_asked_and_the_arguments_before_an_edit(client, person, llm, agent):
    llm.script(use("pay", amount=500), "Done.")
    run = runs.run(agent(tools=[pay()]), "Go", user=(asker := person("add_run")))
    client.force_login(reviewer := person("view_run", "decide_approval"))
    assert f"asked by {asker.username}" in text_of(client.get("/runs/inbox/"))
    decide(client, decision="approve", arguments='{"amount": 5}', note="Too much")
    for path in ("/runs/inbox/", run.get_absolute_url()):
        page = "".join(soup(client.get(path)).text.split())
        assert 'Themodelaskedfor:{"amount":500}Apersonchangedthatto:{"amount":5}' in page
        assert all(part in page for part in (f"by{asker.username}", f"approve,by{reviewer.username}", "Toomuch"))
    client.force_login(person("decide_approval"))
    assert "amount" not in client.get("/runs/inbox/").text


@pytest.mark.parametrize(
    ("kind", "button", "is_for_the_model"),
    [
        ("approval", "Approve", False),
        ("approval", "Deny", True),
        ("question", "Answer", True),
        ("question", "Decline", True),
        ("unknown_outcome", "Resolve", True),
        ("unknown_outcome", "Run it again", False),
    ],
)
def test_no_button_drops_what_was_typed(admin_client, llm, agent, kind, button, is_for_the_model):
    llm.script(use("ask_user", question="Which?") if kind == "question" else use("pay", amount=1), "Done.")
    run = runs.run(agent(tools=[ask_user, pay()]), "Go")
    Approval.objects.update(kind=kind)
    form = soup(admin_client.get("/runs/inbox/")).select_one("[data-decision]")
    typed = {box["name"]: box.text or "Ask the owner" for box in form.select("textarea")}
    assert decide(admin_client, **typed, decision=form.find("button", string=button)["value"]).status_code == 302
    work_off()
    assert "Ask the owner" in text_of(admin_client.get(run.get_absolute_url()))
    assert ("Ask the owner" in llm.turns_of("helper")[-1].text) == is_for_the_model


def test_a_refused_decision_keeps_what_was_typed(admin_client, llm, agent):
    llm.script(use("pay", amount=1))
    runs.run(agent(tools=[pay()]), "Go")
    page = soup(decide(admin_client, decision="approve", arguments="{oops", note="Checked", page="inbox"))
    assert [box.text for box in page.select("[data-decision] textarea")] == ["{oops", "Checked"]


def test_an_empty_answer_is_refused_in_the_pages_words(admin_client, llm, agent):
    llm.script(use("ask_user", question="Which?"))
    runs.run(agent(tools=[ask_user]), "Go")
    assert "The box is empty." in decide(admin_client, decision="resolve", result=" ").text


@pytest.mark.parametrize(
    ("budget", "said"),
    [
        ({"max_tokens": 5}, "Total tokens 110 spent of 5: used up"),
        ({"max_cost": 0.0001}, "Total dollars $0.000225 spent of $0.0001: used up"),
        ({"max_calls": 1}, "Total tool calls 1 spent of 1: used up"),
        ({"max_duration": 0.001}, "spent of 0.001 s: used up"),
    ],
)
def test_a_spent_budget_says_who_can_raise_it_and_what_the_number_means(
    client, admin_client, person, llm, agent, budget, said
):
    llm.script(use("one"), use("one"), "Done.")
    agent(model="gpt-5", tools=[tool(lambda: 1, name="one", read_only=True)], budget=Budget(**budget))
    client.force_login(owner := person("add_run"))
    path = runs.run("helper", "Go", user=owner).get_absolute_url()
    assert soup(client.get(path)).find("button", string="Resume") is None
    assert 'someone with the permission "Can cancel and resume others\' runs"' in text_of(client.get(path))

    page = admin_client.get(path)
    assert "Each number is a total for the whole run, so it includes what is spent." in text_of(page)
    assert said in text_of(page).replace(" :", ":")
    [name] = [field["name"] for field in soup(page).select("#failure [required]")]
    assert admin_client.post(f"{path}resume/", {name: 5000}).status_code == 302
    work_off()
    assert Run.objects.get().output == "Done."


@pytest.fixture
def granted(client, person, load):
    """Logs in a member of a group that is granted the agent "mine", and has no permission."""
    load('agents = [{ name = "mine", provider = "openai" }, { name = "other", provider = "openai" }]')
    DelegationBackend.objects.create(name="dear", provider="anthropic")
    user = person()
    user.groups.add(group := Group.objects.create(name="service"))
    AgentDefinition.objects.get(name="mine").granted_groups.add(group)
    client.force_login(user)
    return user


def test_a_granted_group_does_everything_with_its_agent_but_choose_a_backend(client, llm, granted):
    form = soup(client.get("/runs/?backend=dear")).select_one("#start")
    assert ([each["value"] for each in form.select("option")], form.select("[name=backend]")) == (["mine"], [])
    assert client.post("/runs/", {"agent": "other", "task": "Go"}).status_code == 403
    assert client.post("/runs/", {"agent": "mine", "task": "Go", "backend": "dear"}).status_code == 403

    llm.first(error(401, "Bad key"))
    path = client.post("/runs/", {"agent": "mine", "task": "Go"}).url
    work_off()
    assert offered(client, path) == {"Resume", "Branch", "Send", "Open the conversation"}
    assert client.post(f"{path}resume/").status_code == 302
    work_off()
    second = client.post(f"{path}reply/", {"task": "More"}).url
    assert "Cancel" in offered(client, second)
    assert client.post(f"{second}cancel/").status_code == 302
    assert soup(client.get(f"{path}steps/1/branch/")).select("[name=backend]") == []
    assert client.post(f"{path}steps/1/branch/", {"backend": "dear"}).status_code == 403
    assert client.post(f"{path}steps/1/branch/").status_code == 302
    assert [run.status for run in Run.objects.order_by("created_at")] == ["succeeded", "cancelled", "queued"]


def offered(client, path):
    known = {"Resume", "Branch", "Send", "Cancel", "Open the conversation", "Admin", "Start the branch", "Start a run"}
    return {each.text.strip() for each in soup(client.get(path)).select("a, button")} & known


@pytest.mark.parametrize(
    "change",
    [
        lambda agent: agent.granted_groups.clear(),
        lambda agent: agent.delete(),
        lambda _: AgentDefinition.objects.update(is_active=False),
    ],
    ids=["no longer granted", "deleted", "switched off"],
)
def test_nothing_is_offered_for_an_agent_that_one_cannot_run_any_more(client, llm, granted, change):
    path = runs.run("mine", "Go", user=granted).get_absolute_url()
    change(AgentDefinition.objects.get(name="mine"))
    assert offered(client, path) | offered(client, f"{path}steps/1/branch/") == {"Open the conversation"}


@pytest.mark.parametrize("is_staff", [False, True])
@pytest.mark.parametrize(
    "permissions", [[], ["add_run"], ["view_run"], ["change_agentdefinition"], ["view_run", "change_run"]]
)
def test_every_link_on_a_page_opens_for_whoever_sees_it(client, person, llm, agent, permissions, is_staff):
    client.force_login(user := person(*permissions, is_staff=is_staff))
    llm.script(use("missing"), error(401, "Bad key"))
    path = runs.branch(runs.run(agent(), "Go", user=user), 2, user=user).origin.get_absolute_url()
    pages = [soup(client.get(each)) for each in ("/runs/", "/runs/inbox/", path)]
    links = {link["href"] for page in pages for link in page.select("a[href^='/']")}
    assert {link: client.get(link, follow=True).status_code for link in links} == dict.fromkeys(links, 200)
    assert not [link for link in links if "login" in client.get(link).get("Location", "")]
    assert ("Admin" in offered(client, path)) == (is_staff and client.get("/admin/agents_app/").status_code == 200)
    assert ("Resume" in offered(client, path)) == (client.post(f"{path}resume/").status_code == 302)


def test_without_javascript_a_time_names_the_servers_zone():
    with timezone.override("Asia/Tokyo"):
        shown = moment(datetime(2020, 3, 14, 23, 5, 9, tzinfo=UTC))
    assert shown == '<time datetime="2020-03-15T08:05:09+09:00" data-local="minutes">Mar 15, 2020, 08:05 JST</time>'
