"""`cascade` and `default_backend` in the admin."""

import pytest
from django.test import Client

from agents_app.admin.base import admin_url
from agents_app.definitions import exporting
from agents_app.models import DelegationBackend
from tests.support.editing import changes_in, errors_in, inputs_of
from tests.support.forms import as_shown, text_of

from .conftest import FULL, MINI
from .test_keys import TEAM, backend, saved_agent

BACKENDS, AGENTS = "/admin/agents_app/delegationbackend/", "/admin/agents_app/agentdefinition/"
UNUSUAL = """
[[delegation_backends]]
name = "odd"
[delegation_backends.cascade]
first = ["openai:gpt-4o:ft", "mini", { provider = "anthropic", temperature = 0, fallbacks = [{ model = "x" }] }]
agree_on = ["a, b", " c", "[d"]
accept = {}
audit = 0
min_agreement = 0.12345678901

[[agents]]
name = "odd"
default_backend = { model = "gpt-4o", temperature = 0, cascade = { first = ["mini"], audit = 1 } }
"""


@pytest.fixture(autouse=True)
def team(load, llm):
    load(TEAM)


@pytest.fixture
def staff(person):
    def log_in(*permissions):
        (client := Client()).force_login(person(*permissions, is_staff=True, is_superuser=not permissions))
        return client

    return log_in


def send(client, path, inputs):
    return client.post(path, {**as_shown(client, path), **inputs})


def save(client, row, inputs):
    response = send(client, admin_url(row), inputs)
    assert response.status_code == 302, errors_in(response)
    row.refresh_from_db()


def test_a_cascade_is_made_and_removed_with_its_own_inputs(staff):
    inputs = {"name": "new", "first-0-$saved": "haiku", "first-1-model": MINI, "agree_on": "answer, order.id"}
    send(client := staff(), f"{BACKENDS}add/", inputs | {"accept": '{"type": "object"}', "audit": "0"})

    first, fields = ["haiku", {"model": MINI}], ["answer", "order.id"]
    assert backend("new").cascade == {"first": first, "agree_on": fields, "accept": {"type": "object"}, "audit": 0}
    assert f"Drafts by haiku, {MINI}" in text_of(client.get(BACKENDS))
    save(client, backend("new"), dict.fromkeys([*inputs, "accept", "audit"], "") | {"name": "new"})
    assert backend("new").cascade is None


def test_the_forms_keep_all_that_a_file_can_say(staff, load):
    load(UNUSUAL)
    client, before = staff(), exporting.export()
    for row in (backend("odd"), backend("thrifty"), *map(saved_agent, ("odd", "sorter", "boss"))):
        save(client, row, {})
    assert exporting.export() == before

    save(client, odd := backend("odd"), {"first-1-$saved": "haiku", "agree_on": '["a, b"]'})
    assert odd.cascade == {
        "first": [
            {"provider": "openai", "model": "gpt-4o:ft"},
            "haiku",
            {"provider": "anthropic", "fallbacks": [{"model": "x"}], "temperature": 0},
        ],
        "agree_on": ["a, b"],
        "accept": {},
        "audit": 0,
        "min_agreement": 0.12345678901,
    }


@pytest.mark.parametrize(
    ("inputs", "field", "error"),
    [
        ({"audit": "0.1"}, "first", "Add a draft"),
        ({"first-0-$saved": "haiku", "first-0-model": "x"}, "first", "Keep one of the two"),
        ({"first-0-$saved": "gone"}, "first", 'Unknown backend or provider "gone"'),
        ({"first-0-$saved": "mini"}, "first", "its own draft"),
        ({"first-0-$saved": "thrifty"}, "first", "is itself a cascade"),
        ({"first-0": '{"$saved": [1]}'}, "first", "A backend is a provider name"),
        ({f"first-{n}-model": "x" for n in range(4)}, "first", "from 1 to 3"),
        ({"first-0-model": "x", "accept": '{"type": "objct"}'}, "accept", "objct"),
        ({"first-0-model": "x", "agree_on": "[1]"}, "agree_on", "valid string"),
        ({"first-0-model": "x", "agree_on": "[a"}, "agree_on", "not valid JSON"),
        ({"first-0-model": "x", "audit": "2"}, "audit", "less than or equal to 1"),
        ({"options": '{"cascade": {"first": ["haiku"]}}'}, "options", "not an option"),
        ({"first-0-model": "x"}, "", 'the agent "boss"'),
    ],
)
def test_each_mistake_is_shown_at_its_field_and_what_was_typed_stays(staff, inputs, field, error):
    response = send(staff(), admin_url(backend("mini")), inputs)
    assert error in errors_in(response)[field]
    assert backend("mini").cascade is None
    assert {name: inputs_of(response)[name][0] for name in inputs} == inputs


def test_a_default_backend_is_chosen_or_written(staff):
    client, sorter = staff(), saved_agent("sorter")
    save(client, sorter, {"default_backend-$saved": "haiku"})
    assert sorter.default_backend == "haiku"
    written = {"default_backend-model": FULL, "default_backend": '{"cascade": {"first": ["mini", "anthropic"]}}'}
    assert "Keep one of the two" in errors_in(send(client, admin_url(sorter), written))["default_backend"]
    save(client, sorter, {**written, "default_backend-$saved": ""})
    assert sorter.default_backend == {"model": FULL, "cascade": {"first": ["mini", {"provider": "anthropic"}]}}
    save(client, sorter, dict.fromkeys(written, ""))
    assert sorter.default_backend is None


def test_a_new_agent_or_delegation_cannot_have_a_cascade_on_a_field_that_it_lacks(staff):
    inputs = {"name": "new", "output_schema": '{"properties": {"reply": {}}}', "default_backend-$saved": "thrifty"}
    assert 'names "answer"' in errors_in(send(staff(), f"{AGENTS}add/", inputs))["default_backend"]
    inline = {"delegations-1-inline_backend": '{"cascade": {"first": ["mini"], "agree_on": ["anser"]}}'}
    assert 'Did you mean "answer"?' in text_of(send(staff(), admin_url(saved_agent("boss")), inline))


def test_rows_and_old_versions_follow_a_rename(staff):
    client = staff()
    for name in ("haiku", "mini", "thrifty"):
        save(client, backend(name), {"name": f"{name}2"})
    for _ in range(2):
        assert backend("thrifty2").cascade["first"][1] == "haiku2"
        assert saved_agent("sorter").default_backend == "thrifty2"
        assert saved_agent("boss").delegations.last().inline_backend == {"cascade": {"first": ["mini2"]}}
        save(client, saved_agent("sorter"), {"default_backend-$saved": ""})
        save(client, saved_agent("boss"), {"delegations-1-inline_backend": ""})
        for name in ("sorter", "boss"):
            client.post(f"{AGENTS}{saved_agent(name).pk}/restore/1/")


@pytest.mark.parametrize("name", ["haiku", "fast"])
def test_a_backend_that_python_code_names_cannot_be_renamed(staff, agent, name):
    DelegationBackend.objects.get_or_create(name=name, defaults={"model": MINI})
    agent("coded", default_backend=name)
    assert 'the Python agent "coded"' in errors_in(send(staff(), admin_url(backend(name)), {"name": "other"}))[""]
    assert "coded, as its default backend" in text_of(staff().get(admin_url(backend(name))))
    assert backend("thrifty").cascade["first"][1] == "haiku"


def test_versions_show_a_change_of_the_default_backend_and_of_its_draft(staff):
    client, sorter, boss = staff(), saved_agent("sorter"), saved_agent("boss")
    save(client, backend("haiku"), {"model": "claude-sonnet-4-5"})

    for row in (sorter, boss):
        assert row.revisions.first().note == 'Changed the backend "haiku"'
        assert "claude-sonnet-4-5" in text_of(client.get(admin_url(row, "history")))
    assert "the backend thrifty" in text_of(client.post(f"{AGENTS}{sorter.pk}/restore/1/", follow=True))
    assert "the sub-agent sorter" in text_of(client.post(f"{AGENTS}{boss.pk}/restore/1/", follow=True))


def test_two_editors_of_one_cascade_keep_both_changes(staff):
    client, path = staff(), admin_url(thrifty := backend("thrifty"))
    opened = as_shown(client, path)
    save(staff(), thrifty, {"first-1-$saved": "mini"})

    refused = client.post(path, {**opened, "audit": "0.5"})

    assert list(changes_in(refused)) == ["Drafts"]
    client.post(path, inputs_of(refused))
    assert backend("thrifty").cascade == {"first": [{"model": MINI}, "mini"], "agree_on": ["answer"], "audit": 0.5}


def test_pages_name_the_users_and_a_cascade_can_be_deleted_with_its_draft(staff):
    client, haiku = staff(), backend("haiku")
    assert "thrifty , as a draft" in text_of(client.get(admin_url(haiku)))
    assert "Used by: the backend thrifty." in text_of(client.post(admin_url(haiku, "delete"), {"post": "yes"}))
    save(client, saved_agent("sorter"), {"default_backend-$saved": ""})
    client.post(
        BACKENDS, {"action": "delete_selected", "post": "yes", "_selected_action": [haiku.pk, backend("thrifty").pk]}
    )
    assert [each.name for each in DelegationBackend.objects.all()] == ["mini"]


def test_a_copy_of_an_agent_or_a_backend_has_the_same_backends(staff):
    for row in (saved_agent("sorter"), backend("thrifty")):
        staff().post(admin_url(row, "duplicate"))
    assert saved_agent("sorter_copy").default_backend == "thrifty"
    assert backend("thrifty_copy").cascade == backend("thrifty").cascade


def test_someone_who_may_only_view_sees_the_cascade_and_cannot_export_hidden_backends(staff):
    assert '"haiku"' in text_of(staff("view_delegationbackend").get(admin_url(backend("thrifty"))))
    client, export = staff("view_agentdefinition"), admin_url(saved_agent("sorter"), "export")
    assert export not in client.get(admin_url(saved_agent("sorter"))).text
    assert client.get(export).status_code == 302


def test_trying_a_cascade_says_that_only_the_full_model_was_asked(staff, llm):
    llm.script("Hello", model=FULL)
    page = staff().post("/admin/agents_app/provider/", {"provider": "openai", "backend": "thrifty", "prompt": "Hi"})
    assert "only its full model was asked" in text_of(page)
