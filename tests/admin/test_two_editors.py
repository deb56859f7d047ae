"""A stale save is refused, shows what changed, keeps what was typed, and does not undo the change when sent again."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from bs4 import BeautifulSoup
from django.contrib.auth.models import Group
from django.db import connections
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from agents_app import runs
from agents_app.admin.base import admin_url
from agents_app.admin.editing.merging import merge
from agents_app.definitions import exporting
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ModelProfile, Run, ToolDefinition, Webhook
from agents_app.trials import applying, running, setup
from agents_app.workers import inline
from tests.support.editing import changes_in, errors_in, inputs_of
from tests.support.forms import as_shown, text_of

TEAM = """
backend.base_url = "http://127.0.0.1:1"
delegation_backends = [{ name = "cheap", model = "gpt-4o-mini" }]

[[tools]]
name = "pay"
method = "POST"
path = "/pay"
parameters = [{ name = "amount", type = "number" }, { name = "code" }]

[[tools]]
name = "look"
method = "GET"
path = "/look"

[[agents]]
name = "clerk"
[[agents]]
name = "scribe"
[[agents]]
name = "boss"
instructions = "One.\\nTwo."
tools = ["pay"]
budget = { max_tokens = 9000 }
delegations = [{ agent = "clerk", backend = "cheap" }, { agent = "scribe" }]
"""


@pytest.fixture(autouse=True)
def team(load, llm):
    load(TEAM)
    ModelProfile.objects.create(pattern="x*", stop=True, input_price="1.5", output_price=2)
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1/", secret="${AGENTS_SECRET_HOOK}")


@pytest.fixture
def ann(person):
    user = person(is_superuser=True, is_staff=True)
    user.username = "ann"
    user.save()
    (client := Client()).force_login(user)
    client.user = user
    return client


def row(name, model=AgentDefinition):
    return model.objects.get(name=name)


def save(client, saved, **changes):
    data = {**as_shown(client, admin_url(saved)), **changes}
    response = client.post(admin_url(saved), {name: value for name, value in data.items() if value is not None})
    assert response.status_code == 302, errors_in(response)


def save_again(client, saved, refusal):
    response = client.post(admin_url(saved), inputs_of(refusal))
    assert response.status_code == 302, (errors_in(response), changes_in(response))
    return type(saved).objects.get(pk=saved.pk)


def apply_trial(user):
    runs.run("clerk", "Go")
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), "clerk", ["openai:gpt-4o"]), None)
        running.drive(trial, inline.drive)
    applying.apply(trial, "openai:gpt-4o", user)


def edges(agent):
    return [(str(each), each.description) for each in agent.delegations.all()]


@pytest.mark.parametrize(
    ("model", "theirs", "mine", "label", "said"),
    [
        (AgentDefinition, {"max_steps": 7}, {"description": "Mine"}, "Max steps", "Was: 20 Now: 7"),
        (ToolDefinition, {"path": "/new"}, {"description": "Mine"}, "Path", "Was: /pay Now: /new"),
        (DelegationBackend, {"model": "gpt-4o"}, {"description": "Mine"}, "Model", "Now: gpt-4o"),
        (Connection, {"location": "http://127.0.0.1:2"}, {"name": "mine"}, "Location", "Now: http://127.0.0.1:2"),
        (ModelProfile, {"stop": False}, {"pattern": "mine*"}, "Takes stop sequences", "Was: Yes Now: No"),
        (Webhook, {"url": "http://127.0.0.1:2/"}, {"name": "mine"}, "URL", "Now: http://127.0.0.1:2/"),
    ],
)
def test_a_stale_save_is_refused_and_the_next_keeps_both_changes(admin_client, ann, model, theirs, mine, label, said):
    saved = row("pay", model) if model is ToolDefinition else model.objects.latest("pk")
    opened = as_shown(admin_client, admin_url(saved))
    save(ann, saved, **theirs)

    refusal = admin_client.post(admin_url(saved), {**opened, **mine})

    assert list(changes_in(refusal)) == [label]
    assert said in changes_in(refusal)[label]
    assert "By ann , on" in text_of(refusal)
    assert not model.objects.filter(**mine).exists()
    save_again(admin_client, saved, refusal)
    assert model.objects.filter(pk=saved.pk, **theirs, **mine).exists()


def test_their_switch_budget_approval_tools_and_groups_outlast_my_save(admin_client, ann):
    boss, support = row("boss"), Group.objects.create(name="support")
    opened = as_shown(admin_client, admin_url(boss))
    theirs = {"is_active": None, "budget-max_cost": "2", "delegations-0-requires_approval-$always": "true"}
    save(ann, boss, **theirs, tools=[], granted_groups=support.pk, instructions="One.\r\nThree.")

    ticked = [*opened["tools"], row("look", ToolDefinition).pk]
    refusal = admin_client.post(admin_url(boss), {**opened, "budget-max_tokens": "5", "tools": ticked})

    assert changes_in(refusal) == {
        "Instructions": "Was: Two. Now: Three. The form below has their change.",
        "Tools": "Was: pay Now: empty The form below has both their change and yours.",
        "Budget": "Added: Cost ($): 2 The form below has both their change and yours.",
        "Is active": "Was: Yes Now: No The form below has their change.",
        "Grant to": "Was: empty Now: support The form below has their change.",
        "Delegation clerk: Requires approval": "Was: empty Now: A person approves: Every call "
        "The form below has their change.",
    }
    boss = save_again(admin_client, boss, refusal)
    assert (boss.is_active, boss.budget, boss.instructions) == (
        False,
        {"max_tokens": 5, "max_cost": "2"},
        "One.\nThree.",
    )
    assert (boss.tools.get().name, boss.granted_groups.get()) == ("look", support)
    assert boss.delegations.first().requires_approval is True


def test_where_both_changed_a_field_mine_is_kept_and_the_page_says_so(admin_client, ann):
    pay = row("pay", ToolDefinition)
    opened = as_shown(admin_client, admin_url(pay))
    save(ann, pay, **{"requires_approval-$always": "true", "parameters-0-description": "<b>Theirs</b>"})
    mine = {"requires_approval": '{"amount": {"minimum": 9}}', "parameters-1-description": "Mine"}

    refusal = admin_client.post(admin_url(pay), {**opened, **mine, "parameters-2-name": "zip"})

    assert "Every call You changed this too" in changes_in(refusal)["Requires approval"]
    assert "<b>Theirs</b>" in changes_in(refusal)["Parameters"]
    pay = save_again(admin_client, pay, refusal)
    assert pay.requires_approval == {"amount": {"minimum": 9}}
    assert [each.get("description") for each in pay.parameters] == ["<b>Theirs</b>", "Mine", None]


def test_a_third_change_is_refused_again_and_an_error_does_not_lose_the_stamp(admin_client, ann):
    clerk = row("clerk")
    invalid = admin_client.post(admin_url(clerk), {**as_shown(admin_client, admin_url(clerk)), "max_steps": "x"})
    save(ann, clerk, description="First")
    first = admin_client.post(admin_url(clerk), {**inputs_of(invalid), "max_steps": "3"})
    save(ann, clerk, model="gpt-4o")
    second = admin_client.post(admin_url(clerk), inputs_of(first))
    assert (list(changes_in(first)), list(changes_in(second))) == (["Description"], ["Model"])
    clerk = save_again(admin_client, clerk, second)
    assert (clerk.description, clerk.model, clerk.max_steps) == ("First", "gpt-4o", 3)


@pytest.mark.parametrize(
    ("mine", "said", "after"),
    [
        ({"delegations-1-description": "Mine"}, "has their change", [("scribe", "Mine")]),
        ({"delegations-0-description": "Mine"}, "Saving adds it back", [("scribe", ""), ("clerk", "Mine")]),
        ({"delegations-0-DELETE": "on"}, "has their change", [("scribe", "")]),
    ],
)
@pytest.mark.parametrize("route", ["admin", "file"])
def test_they_deleted_a_delegation(admin_client, ann, load, route, mine, said, after):
    boss = row("boss")
    opened = as_shown(admin_client, admin_url(boss))
    if route == "admin":
        save(ann, boss, **{"delegations-0-DELETE": "on"})
    else:  # This moves the second delegation into the first one's row.
        load(TEAM.replace('{ agent = "clerk", backend = "cheap" }, ', ""))

    refusal = admin_client.post(admin_url(boss), {**opened, **mine})

    assert (list(changes_in(refusal)), errors_in(refusal)) == (["Delegation clerk"], {})
    assert "Now: deleted" in changes_in(refusal)["Delegation clerk"]
    assert said in changes_in(refusal)["Delegation clerk"]
    assert "correct the error" not in text_of(refusal)
    assert edges(save_again(admin_client, boss, refusal)) == after


def test_both_added_a_delegation(admin_client, ann):
    def adding(name):
        return {"delegations-TOTAL_FORMS": 3, "delegations-2-agent": row("clerk").pk, "delegations-2-tool_name": name}

    boss = row("boss")
    opened = as_shown(admin_client, admin_url(boss))
    save(ann, boss, **adding("theirs"))
    refusal = admin_client.post(admin_url(boss), {**opened, **adding("mine")})
    assert "Added: Sub-agent: clerk" in changes_in(refusal)["Delegation theirs"]
    assert [name for name, _ in edges(save_again(admin_client, boss, refusal))] == ["clerk", "scribe", "theirs", "mine"]


def test_they_deleted_the_agent(admin_client, ann, client, person):
    boss = row("boss")
    client.force_login(person("change_agentdefinition", is_staff=True))
    before = exporting.agent_entry(boss)
    opened = [{**as_shown(each, admin_url(boss)), "description": "Mine"} for each in (admin_client, client)]
    ann.post(admin_url(boss, "delete"), {"post": "yes"})

    assert "Description: Mine" in text_of(client.post(admin_url(boss), opened[1]))
    refusal = admin_client.post(admin_url(boss), opened[0])

    assert ("someone else deleted this agent" in text_of(refusal), "By ann" in text_of(refusal)) == (True, True)
    assert not AgentDefinition.objects.filter(name="boss").exists()
    action = BeautifulSoup(refusal.text, "html.parser").select_one("form[id$=_form]")["action"]
    assert admin_client.post(action, inputs_of(refusal)).status_code == 302
    assert exporting.agent_entry(row("boss")) == {**before, "description": "Mine"}


@pytest.mark.parametrize("route", ["api", "file", "restore", "trial", "orm"])
def test_a_change_by_any_route_makes_the_form_stale(admin_client, ann, load, route):
    if route == "restore":
        save(ann, row("clerk"), model="gpt-4o")
        save(ann, row("clerk"), model="")
    opened = as_shown(admin_client, admin_url(clerk := row("clerk")))
    change, said = {
        "api": (
            lambda: ann.patch("/api/v1/agents/clerk/", {"model": "gpt-4o"}, "application/json"),
            "Changed through the API",
        ),
        "file": (lambda: load('agents = [{ name = "clerk", model = "gpt-4o" }]'), "Loaded tools.toml"),
        "restore": (lambda: ann.post(f"/admin/agents_app/agentdefinition/{clerk.pk}/restore/2/"), "Restored version 2"),
        "trial": (lambda: apply_trial(ann.user), "Applied openai:gpt-4o from a trial"),
        "orm": (lambda: AgentDefinition.objects.filter(pk=clerk.pk).update(model="gpt-4o"), "Not saved"),
    }[route]
    change()

    refusal = admin_client.post(admin_url(clerk), {**opened, "description": "Mine"})

    assert ("Now: gpt-4o" in changes_in(refusal)["Model"], said in text_of(refusal)) == (True, True)
    assert ("By ann" in text_of(refusal)) == (route not in ("file", "orm"))
    assert save_again(admin_client, clerk, refusal).model == "gpt-4o"


def test_a_change_to_something_shared_or_an_untouched_save_leaves_the_form_fresh(admin_client, ann):
    opened = as_shown(admin_client, admin_url(row("boss")))
    save(ann, row("boss"))
    save(ann, row("pay", ToolDefinition), name="pay2")
    assert admin_client.post(admin_url(row("boss")), {**opened, "description": "Mine"}).status_code == 302


def test_a_post_without_a_stamp_saves_unless_its_delegation_is_gone(admin_client, ann):
    boss = row("boss")
    script = {name: value for name, value in as_shown(admin_client, admin_url(boss)).items() if name != "_stamp"}
    del script["csrfmiddlewaretoken"]
    save(ann, boss, description="Theirs")
    assert admin_client.post(admin_url(boss), {**script, "description": "Mine"}).status_code == 302
    assert row("boss").description == "Mine"
    save(ann, boss, **{"delegations-0-DELETE": "on"})
    assert "Now: deleted" in changes_in(admin_client.post(admin_url(boss), script))["Delegation clerk"]


def test_a_stamp_that_cannot_be_read_replaces_nothing_unseen(admin_client, ann):
    opened = as_shown(admin_client, admin_url(clerk := row("clerk")))
    save(ann, clerk, max_steps=7)
    refusal = admin_client.post(admin_url(clerk), {**opened, "_stamp": "signed with an older key"})
    assert changes_in(refusal) == {"Max steps": "Now: 7 The form below has what you sent, so saving replaces this."}


def test_a_long_text_is_not_sent_twice_and_is_still_merged(admin_client, ann):
    text = "\n".join(f"Rule {number * 7919 % 100_003}." for number in range(5000))
    AgentDefinition.objects.filter(name="clerk").update(instructions=text)
    opened = as_shown(admin_client, admin_url(clerk := row("clerk")))
    save(ann, clerk, instructions=f"{text}\nMore.")
    refusal = admin_client.post(admin_url(clerk), opened)
    assert len(opened["_stamp"][0]) < 1000
    assert changes_in(refusal) == {"Instructions": "Added: More. The form below has their change."}
    assert save_again(admin_client, clerk, refusal).instructions.endswith("More.")


def test_someone_who_may_only_view_delegations_cannot_lose_or_change_them(client, person, ann):
    client.force_login(person("change_agentdefinition", "view_delegation", is_staff=True))
    opened = as_shown(client, admin_url(boss := row("boss")))
    save(ann, boss, **{"delegations-0-description": "Theirs"})
    mine = {"description": "Mine", "delegations-1-description": "Not allowed"}
    boss = save_again(client, boss, client.post(admin_url(boss), {**opened, **mine}))
    assert (boss.description, edges(boss)) == ("Mine", [("clerk", "Theirs"), ("scribe", "")])


def test_of_several_saves_at_once_exactly_one_lands(person):
    clients, clerk, together = [Client() for _ in range(4)], row("clerk"), threading.Barrier(4)
    for client in clients:
        client.force_login(person(is_superuser=True, is_staff=True))
    forms = [{**as_shown(client, admin_url(clerk)), "description": str(n)} for n, client in enumerate(clients)]

    def send(client, form):
        together.wait()
        try:
            return client.post(admin_url(clerk), form).status_code
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(send, clients, forms))
    assert sorted(statuses) == [200, 200, 200, 302]
    assert row("clerk").description == str(statuses.index(302))


@pytest.mark.parametrize("page", ["history", "version"])
def test_a_stale_restore_is_refused(admin_client, ann, page):
    save(ann, clerk := row("clerk"), description="Second")
    version = f"/admin/agents_app/agentdefinition/versions/{clerk.revisions.last().version_id}/"

    def restore_button():
        shown = admin_client.get(admin_url(clerk, "history") if page == "history" else version)
        form = BeautifulSoup(shown.text, "html.parser").select_one("form[action$='restore/1/']")
        return form["action"], {each["name"]: each["value"] for each in form.select("input")}

    stale = restore_button()
    save(ann, clerk, description="Third")
    assert "changed this agent after you opened the page (ann, " in text_of(admin_client.post(*stale, follow=True))
    assert row("clerk").description == "Third"
    admin_client.post(*restore_button())
    assert row("clerk").description == ""


_STATES = st.dictionaries(st.sampled_from("abcd"), st.sampled_from("xyz"))


@given(_STATES, _STATES, _STATES)
def test_a_merge_keeps_all_that_i_changed_and_loses_nothing_of_theirs_unannounced(opened, mine, theirs):
    merged, overrides = merge(opened, mine, theirs)
    lost = False
    for key in "abcd":
        was, typed, now = (each.get(key) for each in (opened, mine, theirs))
        assert merged.get(key) == (now if typed == was else typed)
        lost |= now not in (was, merged.get(key))
    assert overrides == lost
