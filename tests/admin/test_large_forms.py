"""Large definitions save under Django's default limit of 1,000 inputs, and their pages stay small."""

import json
from urllib.parse import urlencode

import pytest
from django.conf import global_settings

from agents_app.admin.base import admin_url
from agents_app.models import AgentDefinition, Connection, Delegation, ToolDefinition
from tests.support.editing import changes_in, errors_in, inputs_of
from tests.support.forms import text_of


@pytest.fixture(autouse=True)
def _default_limit(settings, transactional_db, llm):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = global_settings.DATA_UPLOAD_MAX_NUMBER_FIELDS


def make_tools(count):
    shop = Connection.objects.create(name="shop", kind="http", location="http://127.0.0.1:1")
    common = {"kind": "http", "connection": shop, "method": "GET", "path": "/", "description": "Looks one thing up."}
    return ToolDefinition.objects.bulk_create(ToolDefinition(name=f"tool{n}", **common) for n in range(count))


def make_boss(delegations, agents=0):
    made = AgentDefinition.objects.bulk_create(AgentDefinition(name=f"a{n}") for n in range(max(agents, delegations)))
    boss = AgentDefinition.objects.create(name="boss")
    Delegation.objects.bulk_create(Delegation(parent=boss, agent=each) for each in made[:delegations])
    return boss


@pytest.mark.parametrize("count", [3, 10, 60, 200])
def test_an_agent_with_many_delegations_has_a_small_page_and_saves(admin_client, django_assert_max_num_queries, count):
    make_tools(500)
    boss = make_boss(count, agents=500)
    admin_client.get(admin_url(boss))
    with django_assert_max_num_queries(50):
        page = admin_client.get(admin_url(boss))
    assert len(page.content) < 350_000
    assert admin_client.post(admin_url(boss), {**inputs_of(page), "description": "Saved"}).status_code == 302
    assert (AgentDefinition.objects.get(name="boss").description, boss.delegations.count()) == ("Saved", count)


def test_a_listed_delegation_is_opened_changed_and_deleted_without_losing_what_was_typed(admin_client):
    url = admin_url(boss := make_boss(60))
    pks = list(boss.delegations.values_list("pk", flat=True))
    form = {**inputs_of(admin_client.get(url)), "description": "Typed", "delegations-remove": pks[5]}
    form = inputs_of(admin_client.post(url, {**form, "_open": pks[40]}))
    form = inputs_of(admin_client.post(url, {**form, "delegations-0-description": "Changed", "_open": pks[50]}))
    form = inputs_of(admin_client.post(url, {**form, "_open": pks[20]}))
    assert [form[f"delegations-{n}-id"] for n in (0, 1)] == [[str(pks[20])], [str(pks[40])]]
    assert (form["delegations-TOTAL_FORMS"], AgentDefinition.objects.get(name="boss").description) == (["2"], "")

    assert '"a59" is taken' in errors_in(admin_client.post(url, {**form, "delegations-0-tool_name": "a59"}))[""]
    assert admin_client.post(url, {**form, "delegations-0-tool_name": "a5"}).status_code == 302

    assert AgentDefinition.objects.get(name="boss").description == "Typed"
    assert (boss.delegations.get(description="Changed").pk, boss.delegations.get(tool_name="a5").pk) == (
        pks[40],
        pks[20],
    )
    assert (boss.delegations.count(), boss.delegations.filter(pk=pks[5]).exists()) == (59, False)


def test_a_change_to_a_listed_delegation_makes_the_form_stale(admin_client):
    url, last = admin_url(make_boss(60)), Delegation.objects.last()
    form = {**inputs_of(admin_client.get(url)), "delegations-remove": last.pk}
    Delegation.objects.filter(pk=last.pk).update(description="Theirs")
    assert (
        "Now: Theirs You chose to delete it" in changes_in(admin_client.post(url, form))["Delegation a59: Description"]
    )


def test_listed_delegations_follow_the_permissions(client, person):
    client.force_login(person("change_agentdefinition", "view_delegation", is_staff=True))
    url, first = admin_url(make_boss(60)), Delegation.objects.first()
    page = client.get(url, {"delegation": first.pk})
    assert ('name="_open"' in page.text, "delegations-remove" in page.text) == (False, False)
    assert "Sub-agent: a0" in text_of(page)
    assert client.post(url, {**inputs_of(page), "delegations-remove": first.pk + 1}).status_code == 302
    assert Delegation.objects.count() == 60


def test_a_large_graph_has_its_own_page(admin_client):
    boss = make_boss(60)
    assert admin_url(boss, "graph") in admin_client.get(admin_url(boss)).text
    assert text_of(admin_client.get(admin_url(boss, "graph"))).count("Provider openai") == 61


def test_an_agent_with_over_a_thousand_tools_saves(admin_client):
    *ticked, spare = make_tools(1101)
    (boss := make_boss(0)).tools.set(ticked)
    form = {**inputs_of(admin_client.get(admin_url(boss))), "tools": spare.pk}
    assert admin_client.post(admin_url(boss), form).status_code == 302
    assert boss.tools.count() == 1101


@pytest.mark.parametrize("count", [200, 500])
def test_a_tool_with_many_parameters_keeps_them_all(admin_client, count):
    [tool] = make_tools(1)
    parameters = [{"name": f"p{n}", "type": "integer"} for n in range(count)]
    ToolDefinition.objects.update(parameters=parameters)
    form = inputs_of(admin_client.get(admin_url(tool)))
    more = json.loads(form["parameters-more"][0])
    more[-1]["description"] = parameters[-1]["description"] = parameters[0]["description"] = "Changed"
    refusal = admin_client.post(admin_url(tool), {**form, "parameters-more": "[{"})
    assert ("not valid JSON" in errors_in(refusal)["parameters"], inputs_of(refusal)["parameters-more"]) == (
        True,
        ["[{"],
    )

    changes = {"parameters-0-description": "Changed", "parameters-more": json.dumps(more)}
    assert admin_client.post(admin_url(tool), {**form, **changes}).status_code == 302
    assert ToolDefinition.objects.get(pk=tool.pk).parameters == parameters


def test_packed_inputs_are_all_read_up_to_a_limit(admin_client):
    [tool] = make_tools(1)
    form = inputs_of(admin_client.get(admin_url(tool)))
    assert admin_client.post(admin_url(tool), {**form, "_packed": "a=&" * 60_000}).status_code == 400
    packed = urlencode({f"parameters-{n}-name": f"p{n}" for n in range(300)})
    assert admin_client.post(admin_url(tool), {**form, "_packed": packed}).status_code == 302
    assert len(ToolDefinition.objects.get(pk=tool.pk).parameters) == 300
