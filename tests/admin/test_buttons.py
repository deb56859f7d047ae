"""Staff see only the buttons and links that they can use."""

import pytest
from bs4 import BeautifulSoup

from agents_app.admin.base import admin_url
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ToolDefinition, Webhook

ADMIN = "/admin/agents_app/"
SHOP = """
backend.base_url = "http://127.0.0.1:1"
tools = [{ name = "pay", method = "POST", path = "/pay" }]
delegation_backends = [{ name = "cheap" }]
agents = [
    { name = "clerk", tools = ["pay"] },
    { name = "closed", groups = [], delegations = [{ agent = "clerk" }] },
    { name = "boss", delegations = [{ agent = "clerk", backend = "cheap" }] },
]
"""
VIEW_ALL = ("view_agentdefinition", "view_tooldefinition", "view_connection", "view_delegationbackend")


@pytest.fixture(autouse=True)
def shop(load, llm):
    load('agents = [{ name = "boss" }]')
    load(SHOP)
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1/", secret="${AGENTS_SECRET_A}", agent=row("boss"))


@pytest.fixture
def offered(client, person):
    """The labels of the links and buttons on a page, for staff with these permissions."""

    def offered(url, *permissions):
        client.force_login(person(*permissions, is_staff=True))
        page = BeautifulSoup(client.get(url).text, "html.parser")
        return [each.text.strip() for each in page.select("#content :is(a, button)")]

    return offered


def row(name, model=AgentDefinition):
    return model.objects.get(name=name)


@pytest.mark.parametrize(
    "permissions",
    [
        ("view_agentdefinition", "view_delegation"),
        ("change_agentdefinition", "view_delegation", "add_trial"),
        ("add_agentdefinition", "change_agentdefinition", "add_run", "add_trial"),
        ("view_tooldefinition",),
        ("add_tooldefinition", "change_tooldefinition"),
        ("view_connection",),
        ("view_delegationbackend", "add_run"),
        ("view_webhook",),
    ],
)
def test_every_link_opens_and_every_button_works(client, person, permissions):
    client.force_login(person(*permissions, is_staff=True))
    models = (AgentDefinition, ToolDefinition, Connection, DelegationBackend, Webhook)
    pages = [f"{ADMIN}{model._meta.model_name}/" for model in models]
    pages += [
        admin_url(each, view) for model in models for each in model.objects.all() for view in ("change", "history")
    ]
    links, buttons = set(), set()
    for page in map(client.get, pages):
        soup = BeautifulSoup(page.text, "html.parser")
        links |= {each["href"] for each in soup.select("#content a[href^='/']")}
        buttons |= {each["action"] for each in soup.select("#content form[method=post][action]")}
    assert links
    assert {url: status for url in links if (status := client.get(url, follow=True).status_code) != 200} == {}
    assert [url for url in links if "export" in url and client.get(url).status_code != 200] == []
    for url in buttons:
        page = client.post(url, follow=True)
        assert (url, page.status_code, "needs the permission" in page.text) == (url, 200, False)


@pytest.mark.parametrize(
    ("view", "label", "without", "more"),
    [
        ("change", "Try it", ("view_agentdefinition",), ("add_run",)),
        ("change", "Try other backends", ("view_agentdefinition", "add_trial"), ("add_run",)),
        ("change", "Duplicate", ("view_agentdefinition", "add_agentdefinition"), ("add_delegation",)),
        ("change", "Export", VIEW_ALL[:3], VIEW_ALL[3:]),
        ("history", "Restore version 1", ("change_agentdefinition",), ("delete_delegation",)),
    ],
)
def test_a_button_appears_with_the_last_permission_that_it_needs(offered, view, label, without, more):
    url = admin_url(row("boss"), view)
    assert (label in offered(url, *without), label in offered(url, *without, *more)) == (False, True)


def test_try_it_is_offered_only_for_what_is_on_and_open(offered):
    runner, listing = ("view_agentdefinition", "add_run", "add_trial"), f"{ADMIN}agentdefinition/"
    assert (offered(listing, *runner).count("Try it"), offered(listing, runner[0]).count("Try it")) == (2, 0)
    assert not {"Try it", "Try other backends"} & set(offered(admin_url(row("closed")), *runner))
    pay = admin_url(row("pay", ToolDefinition))
    assert "Try it" in offered(pay, "change_tooldefinition")
    for model in (AgentDefinition, ToolDefinition):
        model.objects.update(is_active=False)
    assert "Try it" not in [*offered(pay, "change_tooldefinition"), *offered(admin_url(row("boss")), *runner)]


def test_imports_are_offered_to_those_who_can_make_one(offered):
    tools = f"{ADMIN}tooldefinition/"
    assert not {"Import", "From OpenAPI"} & set(offered(tools, "view_tooldefinition"))
    assert {"Import", "From OpenAPI"} & set(offered(tools, "change_tooldefinition")) == {"Import"}
    assert "From OpenAPI" in offered(tools, "view_tooldefinition", "add_tooldefinition")


def test_tools_are_exported_in_bulk_only_by_those_who_may_view_their_connections(client, person):
    for more, shown in (((), False), (("view_connection",), True)):
        client.force_login(person("view_tooldefinition", *more, is_staff=True))
        assert ("Export the selected" in client.get(f"{ADMIN}tooldefinition/").text) == shown


def test_a_tool_that_one_may_only_view_shows_only_its_own_kinds_section(client, person):
    client.force_login(person("view_tooldefinition", is_staff=True))
    page = BeautifulSoup(client.get(admin_url(row("pay", ToolDefinition))).text, "html.parser")
    assert [each.text for each in page.select(".for-kind h2")] == ["Connection", "Arguments", "HTTP"]
