"""Imports, merges, grants and deleted rows: nothing is undone, widened or dropped without the page saying so."""

import pytest
from bs4 import BeautifulSoup
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app.admin.base import admin_url
from agents_app.models import (
    AgentDefinition,
    Connection,
    Delegation,
    DelegationBackend,
    ModelProfile,
    ToolDefinition,
    Webhook,
)
from tests.admin.test_two_editors import TEAM, row, save_again, team  # noqa: F401
from tests.support.editing import changes_in, errors_in, inputs_of
from tests.support.forms import as_shown, text_of

AGENTS = "/admin/agents_app/agentdefinition/"
IMPORT = f"{AGENTS}import/"
EDITED = TEAM.replace("One.", "Uno.").replace('tools = ["pay"]', 'tools = ["pay", "look"]')


def soup(response):
    return BeautifulSoup(response.text, "html.parser")


def confirming(preview):
    form = soup(preview).select_one("#content form")
    hidden = {each["name"]: each.get("value", "") for each in form.select("input[type=hidden]")}
    return {**hidden, "text": form.textarea.text.replace("\n", "\r\n"), "save": "Import"}


@pytest.mark.parametrize(
    "change",
    [
        lambda: ToolDefinition.objects.filter(name="pay").update(requires_approval=True),
        lambda: AgentDefinition.objects.filter(name="boss").update(instructions="Theirs"),
        lambda: row("boss").tools.clear(),
        lambda: Delegation.objects.update(requires_approval=True),
        lambda: ToolDefinition.objects.filter(name="look").delete(),
    ],
    ids=["an unchanged entry", "the same field", "the same links", "delegations", "a deletion"],
)
def test_an_import_that_would_now_do_something_else_is_previewed_again(admin_client, change):
    preview = admin_client.post(IMPORT, {"file": SimpleUploadedFile("tools.toml", EDITED.encode())})
    change()

    refusal = admin_client.post(IMPORT, confirming(preview))

    assert ("Not imported" in text_of(refusal), "Uno" in row("boss").instructions) == (True, False)
    assert admin_client.post(IMPORT, confirming(refusal)).status_code == 302
    assert row("boss").instructions == "Uno.\nTwo."


def test_an_import_is_stopped_by_edited_text_but_not_by_a_change_elsewhere_or_a_missing_preview(admin_client):
    text = f'{EDITED}[[agents]]\nname = "new"\ntools = ["pay"]\ninstructions = """A\nB"""'
    confirmed = confirming(admin_client.post(IMPORT, {"file": SimpleUploadedFile("tools.toml", text.encode())}))
    assert "Not imported" in text_of(admin_client.post(IMPORT, {**confirmed, "text": text.replace("Uno", "Un")}))
    AgentDefinition.objects.create(name="elsewhere")
    assert admin_client.post(IMPORT, confirmed).status_code == 302
    assert admin_client.post(IMPORT, {"text": 'agents = [{ name = "scripted" }]', "save": "1"}).status_code == 302
    assert AgentDefinition.objects.filter(name__in=["new", "scripted"]).count() == 2


@pytest.mark.parametrize(
    "model", [AgentDefinition, ToolDefinition, DelegationBackend, Connection, ModelProfile, Webhook]
)
def test_a_browser_is_told_to_restore_no_input_of_a_definition(admin_client, model):
    page = soup(admin_client.get(admin_url(model.objects.latest("pk"))))
    inputs = page.select("form[id$=_form] :is(input, select, textarea):not([type=hidden], [type=submit])")
    assert {each.get("autocomplete") for each in inputs} == {"off"}


@pytest.mark.parametrize(
    ("may_start", "limit", "said"),
    [(False, None, "Can start runs"), (True, "others", "not in"), (True, "mine", None), (True, None, None)],
)
def test_only_someone_who_may_run_an_agent_grants_it(client, person, may_start, limit, said):
    groups = {name: Group.objects.create(name=name) for name in ("mine", "others", "old", "older")}
    user, clerk = person("change_agentdefinition", *["add_run"] * may_start, is_staff=True), row("clerk")
    user.groups.add(groups["mine"])
    client.force_login(user)
    clerk.granted_groups.add(groups["old"], groups["older"])
    if limit:
        clerk.groups.add(groups[limit])
        AgentDefinition.objects.filter(pk=clerk.pk).update(is_restricted=True)

    def grant(*names, **more):
        chosen = [groups[name].pk for name in names]
        return client.post(admin_url(clerk), {**as_shown(client, admin_url(clerk)), "granted_groups": chosen, **more})

    assert grant("old").status_code == 302
    response = grant("old", "mine", name="renamed", groups=[groups["mine"].pk])
    assert said in errors_in(response)["granted_groups"] if said else response.status_code == 302
    assert clerk.granted_groups.count() == (1 if said else 2)


def test_a_new_agent_is_not_granted_without_add_run(client, person):
    client.force_login(person("add_agentdefinition", is_staff=True))
    data = {**as_shown(client, f"{AGENTS}add/"), "name": "new", "granted_groups": Group.objects.create(name="g").pk}
    assert list(errors_in(client.post(f"{AGENTS}add/", data))) == ["granted_groups"]


def test_a_delegation_that_was_moved_and_renamed_gets_no_unapproved_twin(admin_client):
    opened = as_shown(admin_client, admin_url(boss := row("boss")))
    theirs = {"delegations": [{"agent": "scribe", "tool_name": "write", "requires_approval": True}]}
    admin_client.patch("/api/v1/agents/boss/", theirs, "application/json")

    refusal = admin_client.post(admin_url(boss), {**opened, "delegations-1-description": "Mine"})

    assert "Now: write" in changes_in(refusal)["Delegation scribe: Tool name"]
    assert [each.text for each in soup(refusal).select(".stale .removed")] == ["Now: deleted"]
    edge = save_again(admin_client, boss, refusal).delegations.get()
    assert (edge.tool_name, edge.requires_approval, edge.description) == ("write", True, "Mine")


@pytest.mark.parametrize(
    ("permissions", "said", "kept"),
    [
        (["view_delegation"], "without these: Sub-agent: clerk", 0),
        (["change_delegation"], "without these: Sub-agent: clerk", 0),
        (["add_delegation"], "saving does not bring them back", 0),
        ([], "saving does not bring them back", 0),
        (["add_delegation", "view_delegation"], "adds it as a new agent", 2),
    ],
)
def test_a_deleted_agents_page_says_which_delegations_it_cannot_add(client, person, permissions, said, kept):
    client.force_login(person("add_agentdefinition", "change_agentdefinition", *permissions, is_staff=True))
    opened = as_shown(client, url := admin_url(row("boss")))
    row("boss").delete()
    refusal = client.post(url, opened)
    assert (said in text_of(refusal), "You may not" in text_of(refusal)) == (True, not kept)
    assert client.post(f"{AGENTS}add/", inputs_of(refusal)).status_code == 302
    assert row("boss").delegations.count() == kept


def test_a_deleted_row_that_no_form_can_add_is_shown_as_text(admin_client):
    server = Connection.objects.create(name="m", kind="mcp", location="http://127.0.0.1:1/mcp")
    tool = ToolDefinition.objects.create(
        name="remote", kind="mcp", connection=server, remote_name="x", remote_schema={"type": "object"}
    )
    for each in (tool, Connection.objects.create(name="lake", kind="athena", location="db")):
        opened = as_shown(admin_client, url := admin_url(each))
        each.delete()
        said = text_of(admin_client.post(url, {**opened, "name": "mine"}))
        assert ("cannot be added with a form" in said, "Name: mine" in said, "Saving" in said) == (True, True, False)


def test_a_preview_of_python_code_that_has_no_row_yet_is_confirmed(admin_client, agent, llm):
    agent("coded")
    path, text = (
        "/admin/agents_app/delegationbackend/import/",
        'python_agents = [{ name = "coded", is_active = false }]',
    )
    stamp = admin_client.post(path, {"text": text}).context["form"].initial["previewed"]
    # PostgreSQL does not reuse the ids of a preview. This makes SQLite move on too.
    AgentDefinition.objects.create(name="other")

    assert admin_client.post(path, {"text": text, "previewed": stamp, "save": "1"}).status_code == 302
    assert not AgentDefinition.objects.get(name="coded").is_active
