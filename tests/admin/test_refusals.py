"""What the forms refuse, where they say so, and in which words."""

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group

from agents_app import access
from agents_app.admin.base import admin_url
from agents_app.core.declared.placeholders import writing_verb
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ModelProfile, ToolDefinition
from tests.support.editing import errors_in, inputs_of
from tests.support.forms import as_shown, text_of

ADMIN = "/admin/agents_app/"
SHOP = """
connections = [
    { name = "web", kind = "http", location = "http://127.0.0.1:1" },
    { name = "db", kind = "sqlite", location = ":memory:" },
]
tools = [
    { name = "pay", connection = "web", method = "POST", path = "/pay", parameters = [{ name = "amount" }] },
    { name = "find", connection = "db", sql = "SELECT 1" },
]
delegation_backends = [{ name = "cheap", model = "gpt-4o-mini" }]
agents = [
    { name = "clerk" },
    { name = "boss", tools = ["pay"], delegations = [{ agent = "clerk", backend = "cheap", inputs = { task = "x" } }] },
]
"""
MODELS = {"pay": ToolDefinition, "find": ToolDefinition, "cheap": DelegationBackend, "web": Connection}
CONDITION = '{"amount": {"minimum": 100}}'


@pytest.fixture(autouse=True)
def shop(load, llm):
    load(SHOP)


def row(name):
    return MODELS.get(name, AgentDefinition).objects.get(name=name)


def send(client, name, changes):
    data = {**as_shown(client, admin_url(row(name))), **changes}
    return client.post(admin_url(row(name)), {key: value for key, value in data.items() if value is not None})


@pytest.mark.parametrize(
    ("name", "changes", "field", "said"),
    [
        ("pay", {"requires_approval-$always": "true", "requires_approval": CONDITION}, None, '"Every call" is chosen'),
        (
            "boss",
            {"delegations-0-requires_approval-$always": "true", "delegations-0-requires_approval": CONDITION},
            None,
            '"Every call" is chosen',
        ),
        ("pay", {"requires_approval": "{}"}, None, "An empty condition matches every call"),
        ("pay", {"requires_approval": '{"amount": {"minimum": 1}, "amount": {}}'}, None, "two different values"),
        ("boss", {"delegations-0-inline_backend-model": "gpt-4o"}, "delegations-0-inline_backend", "A saved backend"),
        ("boss", {"options-max_tokens": "5", "options": '{"max_output_tokens": 9}'}, None, "Output tokens is also set"),
        ("boss", {"options-thinking": "low", "options": '{"reasoning_effort": "high"}'}, None, "Thinking is also set"),
        (
            "boss",
            {"fallbacks-0-model": "a", "fallbacks-0": '{"options": {"model": "b"}}'},
            "fallbacks",
            "Model is also",
        ),
        ("cheap", {"options": '{"model": "gpt-4o"}'}, None, "in its own field"),
        ("web", {"settings": '{"base_url": "http://127.0.0.1:2"}'}, None, "is set by Kind and Location"),
        (
            "pay",
            {"parameters-0-type": "integer", "parameters-0": '{"schema": {"type": "string"}}'},
            "parameters",
            "Type is also set",
        ),
        ("find", {"base_url": "http://127.0.0.1:2"}, None, "The kind is SQL, which does not use this"),
        ("find", {"method": "GET"}, None, "The kind is SQL, which does not use this"),
        (
            "pay",
            {"kind": "script", "method": "", "path": "", "python": "1", "script": "1"},
            None,
            "Python is filled in",
        ),
        ("pay", {"method": ""}, None, "Choose the method"),
        ("pay", {"path": ""}, None, "Fill in"),
        ("pay", {"path": "/pay/{id}"}, None, "The path uses {id}, which is not declared"),
        ("pay", {"path": "pay"}, None, 'The path must start with "/"'),
        ("pay", {"connection": ""}, None, "Choose the connection"),
        ("pay", {"timeout": "-1"}, None, "greater than 0"),
        ("pay", {"parameters-1-name": "amount"}, "parameters", "declared twice"),
        ("pay", {"parameters-0": '{"in": "nowhere"}'}, "parameters", "Number 1: in: unknown value"),
        ("pay", {"compatible_with": '{"providers": ["OpenAI"]}'}, None, 'Did you mean "openai"?'),
        ("find", {"sql": "SELECT :id"}, None, "The SQL uses :id"),
        (
            "find",
            {"sql": "update orders set total = 0"},
            None,
            "UPDATE changes data, but this tool counts as read-only",
        ),
        ("boss", {"budget-max_cost": "-1"}, "budget", "Cost ($): "),
        ("boss", {"options-temperature": "3"}, "options", "Temperature: "),
        ("boss", {"instructions": "{% load x %}"}, None, "not a valid template"),
        ("boss", {"delegations-0-budget-max_calls": "-1"}, "delegations-0-budget", "Calls: "),
        ("web", {"location": "ftp://127.0.0.1"}, None, "Location: must be an http://"),
        (
            "web",
            {"settings-auth.type": "bearer", "settings-auth.token": "plain"},
            "settings",
            "Token: secrets are never",
        ),
    ],
)
def test_an_error_is_at_its_field_and_what_was_typed_stays(admin_client, name, changes, field, said):
    refusal = send(admin_client, name, changes)
    [(place, text)] = errors_in(refusal).items()
    assert (place, said in text) == (field or list(changes)[-1], True), text
    assert {key: inputs_of(refusal)[key][0] for key in changes} == changes


def test_a_connection_of_the_wrong_kind_is_refused_at_its_field(admin_client):
    refusal = send(admin_client, "find", {"connection": row("web").pk})
    assert errors_in(refusal) == {"connection": "It needs a database connection."}


@pytest.mark.parametrize(
    ("sql", "verb"),
    [
        ("-- Note\n/* more */ Update t SET a = 1", "UPDATE"),
        ("WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone", "DELETE"),
        ('WITH a AS (SELECT 1) UPDATE "my t" AS x SET b = 1', "UPDATE"),
        ("WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a", "INSERT"),
        ("DROP TABLE t", "DROP"),
        ("SELECT replace(a, 'UPDATE', ''), updated FROM t FOR UPDATE", ""),
        ("WITH a AS (SELECT (replace(b, 'x', ''))) SELECT 'DELETE FROM t' FROM a FOR UPDATE", ""),
        ("EXPLAIN UPDATE t SET a = 1", ""),
    ],
)
def test_a_write_is_told_from_a_read(sql, verb):
    assert writing_verb(sql, "sqlite") == verb


def test_a_write_is_saved_once_the_tool_says_so_and_a_file_gets_a_warning(admin_client, load):
    assert (
        send(admin_client, "find", {"sql": "DELETE FROM t", "annotations-read_only_hint": "false"}).status_code == 302
    )
    assert "DELETE changes data" in " ".join(load(SHOP.replace("SELECT 1", "DELETE FROM t")).warnings)


def test_a_faulty_definition_can_still_be_switched_off(admin_client):
    ToolDefinition.objects.filter(name="pay").update(method="", description="Two\nlines")
    row("boss").delegations.update(approval_timeout=-1)
    assert [send(admin_client, name, {"is_active": None}).status_code for name in ("pay", "boss")] == [302, 302]
    assert (row("pay").is_active, row("boss").is_active) == (False, False)


@pytest.mark.parametrize("provider", ["OpenAI", "default", "open ai"])
def test_a_profile_for_no_known_provider_is_refused(admin_client, provider):
    refusal = admin_client.post(f"{ADMIN}modelprofile/add/", {"pattern": "*", "provider": provider})
    assert f'No provider or vendor is named "{provider}"' in errors_in(refusal)["provider"]
    assert admin_client.post(f"{ADMIN}modelprofile/add/", {"pattern": "*", "provider": "compatible"}).status_code == 302


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("clerk", {"name": "pay"}),
        ("pay", {"name": "clerk"}),
        ("clerk", {"input_schema": '{"type": "object", "properties": {"a": {}}, "additionalProperties": false}'}),
        ("cheap", {"provider": "groq"}),
    ],
)
def test_a_save_that_would_stop_a_user_is_undone_and_names_it(admin_client, name, changes):
    before = type(row(name)).objects.filter(name=name).values().get()
    refusal = send(admin_client, name, changes)
    assert 'This would stop the agent "boss"' in errors_in(refusal)[""]
    assert {key: inputs_of(refusal)[key][0] for key in changes} == changes
    assert type(row(name)).objects.filter(name=name).values().get() == before
    assert ("successfully" in text_of(refusal), LogEntry.objects.count()) == (False, 0)


def test_a_connection_cannot_be_changed_under_its_tools(admin_client):
    refusal = send(admin_client, "web", {"kind": "mcp"})
    assert 'the tool "pay"' in errors_in(refusal)[""]


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_refused_delete_says_what_needs_it(admin_client, load, in_bulk):
    profile = ModelProfile.objects.create(pattern="own", input_price=1, output_price=1)
    load('agents = [{ name = "thrifty", model = "own", budget = { max_cost = 1 } }]')
    for saved, said in ((row("clerk"), "Used by: boss."), (row("web"), "Used by: pay."), (profile, '"thrifty"')):
        bulk = {"action": "delete_selected", "_selected_action": saved.pk} if in_bulk else {}
        url = f"{ADMIN}{saved._meta.model_name}/" if in_bulk else admin_url(saved, "delete")
        page = text_of(admin_client.post(url, {"post": "yes", **bulk}))
        assert ("Nothing was deleted" in page, said in page, "protected related" in page) == (True, True, False)
        assert type(saved).objects.filter(pk=saved.pk).exists()
    assert not LogEntry.objects.exists()


def test_restoring_a_version_that_differs_only_in_shared_things_names_and_links_them(admin_client):
    send(admin_client, "cheap", {"model": "gpt-4o"})
    restore = f"{ADMIN}agentdefinition/{row('boss').pk}/restore/1/"
    page = admin_client.post(restore, follow=True)
    [message] = [str(each) for each in page.context["messages"] if "successfully" not in str(each)]
    assert message.startswith("Nothing was changed. Version 1 differs only in what is shared")
    assert f'the backend <a href="{admin_url(row("cheap"))}">cheap</a>.' in message

    for name, changes in (("web", {"location": "http://127.0.0.1:2"}), ("pay", {"path": "/new"})):
        send(admin_client, name, changes)
    for name in ("clerk", "boss"):
        send(admin_client, name, {"description": "New"})
    page = text_of(admin_client.post(restore, follow=True))
    assert ("Version 1 is restored." in page, row("boss").description) == (True, "")
    assert "the tool pay , the connection web (HTTP) , the backend cheap , the sub-agent clerk ." in page


def test_a_renamed_agent_keeps_the_instructions_of_its_template_file(admin_client, settings, tmp_path):
    (folder := tmp_path / "agents" / "boss").mkdir(parents=True)
    (folder / "instructions.txt").write_text("Be brief.")
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path, *settings.TEMPLATES[0].get("DIRS", ())]}]
    saved = send(admin_client, "boss", {"name": "chief"})
    assert "copied into the instructions" in text_of(admin_client.get(saved["Location"]))
    assert row("chief").instructions == "Be brief."


@pytest.mark.parametrize("name", ["boss", "helper"])
def test_an_agent_is_granted_to_a_group_without_being_limited_to_it(admin_client, agent, person, name):
    agent()
    admin_client.get(f"{ADMIN}agentdefinition/")
    (member := person()).groups.add(group := Group.objects.create(name="service"))
    assert send(admin_client, name, {"granted_groups": group.pk}).status_code == 302
    assert (access.can_run(member, name), access.can_run(member, "clerk")) == (True, False)
    assert access.can_run(person("add_run"), name)
