"""The graph, trying things, versions and files."""

import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app import delegate_to, runs
from agents_app.admin.base import admin_url
from agents_app.definitions import exporting
from agents_app.models import AgentDefinition, Connection, DelegationBackend, Revision, ToolDefinition
from tests.support.forms import as_shown, text_of
from tests.support.model_server import error

ADMIN = "/admin/agents_app/"
SHOP = '''
[backend]
base_url = "%s"
auth = { type = "bearer", token = "${AGENTS_SECRET_SHOP}", required = false }
http = { retries = 1 }

[[tools]]
name = "pay"
method = "POST"
path = "/pay"
requires_approval = { amount = { minimum = 100 } }
annotations = { idempotent_hint = false, destructive_hint = true }
compatible_with = { providers = ["openai"] }
parameters = [
    { name = "amount", type = "number", required = true, maximum = 500 },
    { name = "code", default = "5", description = "Two\\nlines" },
]

[[delegation_backends]]
name = "cheap"
provider = "anthropic"
options = { temperature = 0, thinking = 2000, top_k = 3 }
fallbacks = [{ provider = "openai", model = "gpt-4o", seed = 1 }]

[[agents]]
name = "clerk"
tools = ["pay"]
options = { seed = 4 }

[[agents]]
name = "boss"
instructions = """One line.
Another."""
provider = "openai"
model = "gpt-4o"
options = { top_p = 0.5, temperature = 1.0, stream = false }
budget = { max_cost = 0.5, max_tokens = 9000 }
delegations = [
    { agent = "clerk", backend = "cheap", budget = { max_calls = 3 }, requires_approval = true },
    { agent = "clerk", tool_name = "second", backend = { model = "gpt-4o-mini", stop = ["x"] } },
]
'''


@pytest.fixture
def shop(load, llm, loopback):
    server = loopback(lambda seen: [{"paid": seen.body["amount"]}])
    load(SHOP % server.url)
    return server


def row(name, model=AgentDefinition):
    return model.objects.get(name=name)


def save(client, saved, **changes):
    response = client.post(admin_url(saved), {**as_shown(client, admin_url(saved)), **changes})
    assert response.status_code == 302, response.context["errors"]


def test_saving_a_form_untouched_changes_nothing(admin_client, shop):
    before = exporting.export(), Revision.objects.count()
    for saved in (row("boss"), row("pay", ToolDefinition), row("cheap", DelegationBackend), Connection.objects.get()):
        save(admin_client, saved)
    assert (exporting.export(), Revision.objects.count()) == before


def test_an_ordinary_input_changes_its_key_and_keeps_the_others(admin_client, shop):
    save(admin_client, row("boss"), **{"options-temperature": "0.2", "options-stream": "", "budget-max_cost": "2"})
    save(admin_client, row("pay", ToolDefinition), **{"parameters-1-name": "voucher", "requires_approval": ""})
    save(admin_client, Connection.objects.get(), **{"settings-auth.token": "${AGENTS_SECRET_NEW}"})
    boss, pay = row("boss"), row("pay", ToolDefinition)
    assert (boss.options, boss.budget) == ({"top_p": 0.5, "temperature": 0.2}, {"max_cost": "2", "max_tokens": 9000})
    assert pay.parameters[1] == {"name": "voucher", "default": "5", "description": "Two\nlines"}
    assert pay.requires_approval is False
    assert pay.connection.settings["auth"] == {"type": "bearer", "token": "${AGENTS_SECRET_NEW}", "required": False}


def test_choosing_a_group_limits_the_agent_to_it(admin_client, shop):
    save(admin_client, row("boss"), groups=Group.objects.create(name="support").pk)
    assert 'groups = [\n    "support",' in exporting.export(["boss"])


def test_the_graph_says_where_each_value_comes_from_and_what_will_be_dropped(admin_client, shop):
    page = text_of(admin_client.get(admin_url(row("boss"))))
    for said in (
        'Provider openai from the agent "boss" Model gpt-4o from the agent "boss"',
        'Provider anthropic from the backend "cheap" Model claude-sonnet-5-5 from the provider\'s default',
        'Budget 3 calls from this delegation Budget 9,000 tokens, $0.5 from the agent "boss"',
        'Provider openai from the "default" alias Model gpt-4o-mini from this delegation',
        'The tool "pay" will be dropped',
        'The option "temperature" will be dropped',
        'The option "seed" will be dropped. It is not carried over',
    ):
        assert said in page


def test_the_graph_warns_of_a_missing_key_a_cycle_and_an_unpriced_model(admin_client, shop, agent):
    row("clerk").delegations.create(agent=row("boss"), inline_backend={"provider": "groq", "model": "unheard-of"})
    agent(delegations=[delegate_to("boss")])
    admin_client.get(f"{ADMIN}agentdefinition/")
    page = text_of(admin_client.get(admin_url(row("helper"))))
    for said in ("Set GROQ_API_KEY", "a cycle: boss > clerk > boss", "unheard-of has no known price. Runs are refused"):
        assert said in page
    assert "Used by: helper" in text_of(admin_client.post(admin_url(row("boss"), "delete"), {"post": "yes"}))


def test_a_tool_is_tried_and_one_that_needs_approval_takes_that_permission(client, person, shop):
    client.force_login(person("change_tooldefinition", is_staff=True))
    path = admin_url(row("pay", ToolDefinition), "try")
    assert "paid 7" in text_of(client.post(path, {"arguments-amount": "7", "arguments-code": "12"}))
    assert "is a required property" in text_of(client.post(path))
    assert "decide_approval" in text_of(client.post(path, {"arguments-amount": "100"}))
    assert [seen.body for seen in shop.requests] == [{"amount": 7, "code": "12"}]


def test_a_provider_is_tried_without_showing_its_key(admin_client, shop, llm):
    llm.first("Hello there", error(401, "Bad key anthropic-test-key"))
    good = text_of(admin_client.post(f"{ADMIN}provider/", {"provider": "openai", "model": "gpt-4o", "prompt": "Hi"}))
    bad = admin_client.post(f"{ADMIN}provider/", {"provider": "default", "backend": "cheap", "prompt": "Hi"}).text
    assert "Hello there 100 tokens in, 10 out. Cost: $0.00035." in good
    assert ("Bad key [secret]" in bad, "test-key" in bad) == (True, False)


def test_a_version_shows_its_diff_and_is_restored_as_a_new_one(admin_client, shop, llm):
    run = runs.run("boss", "Go")
    save(admin_client, row("boss"), instructions="Changed", name="chief", **{"delegations-1-DELETE": "on"})
    save(admin_client, row("cheap", DelegationBackend), model="claude-haiku-4-5")
    history = text_of(admin_client.get(admin_url(row("chief"), "history")))
    assert ('+instructions = "Changed"' in history, '+model = "claude-haiku-4-5"' in history) == (True, True)
    link = f"{ADMIN}agentdefinition/versions/{run.version_id}/"
    assert link in admin_client.get(run.get_absolute_url()).text
    assert "Restore version 1" in text_of(admin_client.get(link))

    admin_client.post(f"{ADMIN}agentdefinition/{row('chief').pk}/restore/1/")

    chief = row("chief")
    assert (chief.instructions, chief.delegations.count()) == ("One line.\nAnother.", 2)
    assert [(each.number, each.note) for each in chief.revisions.all()][:2] == [
        (4, "Restored version 1"),
        (3, 'Changed the backend "cheap"'),
    ]
    admin_client.post(admin_url(chief, "delete"), {"post": "yes"})
    assert "deleted or renamed" in text_of(admin_client.get(link))
    assert "Done." in admin_client.get(run.get_absolute_url()).text


def test_a_version_hides_the_connections_that_one_may_not_view(client, person, shop):
    path = f"{ADMIN}agentdefinition/versions/{row('clerk').revisions.get().version_id}/"
    for more, shown in (((), False), (("view_connection",), True)):
        client.force_login(person("view_agentdefinition", *more, is_staff=True))
        assert (shop.url in client.get(path).text) == shown


def test_a_copy_has_the_same_tools_delegations_and_groups(admin_client, shop):
    row("boss").groups.add(Group.objects.create(name="support"))
    AgentDefinition.objects.update(is_restricted=True)
    for saved in (row("boss"), row("boss"), row("pay", ToolDefinition)):
        admin_client.post(admin_url(saved, "duplicate"))
    assert exporting.agent_entry(row("boss_copy_2")) == {**exporting.agent_entry(row("boss")), "name": "boss_copy_2"}
    assert row("pay_copy", ToolDefinition).parameters == row("pay", ToolDefinition).parameters
    assert text_of(admin_client.get(admin_url(row("cheap", DelegationBackend)))).count("to delegate to clerk") == 3


def test_an_export_is_shown_and_then_imported(admin_client, shop):
    file, path = admin_client.get(admin_url(row("boss"), "export")).content, f"{ADMIN}agentdefinition/import/"
    row("boss").delete()
    shown = admin_client.post(path, {"file": SimpleUploadedFile("boss.toml", file.decode().encode("utf-16"))})
    assert ('created agent "boss"' in text_of(shown), AgentDefinition.objects.count()) == (True, 1)
    admin_client.post(path, {**shown.context["form"].initial, "save": "1"})
    assert admin_client.get(admin_url(row("boss"), "export")).content == file


@pytest.mark.parametrize(
    ("text", "more", "said"),
    [
        ('[backend]\nbase_url = "http://127.0.0.1:1"', (), "add_connection"),
        ('agents = [{ name = "clerk" }]', (), "change_agentdefinition"),
        ('agents = [{ name = "new", delegations = [{ agent = "clerk" }] }]', (), "add_delegation"),
        ('[database]\ntype = "sqlite"\nfile_path = "../other.db"', ("add_connection",), "SQLITE_DIRS"),
        ("[[agents]", (), "not valid TOML"),
    ],
)
def test_an_import_can_do_no_more_than_the_forms(client, person, shop, text, more, said):
    client.force_login(person("add_agentdefinition", "view_agentdefinition", *more, is_staff=True))
    before = exporting.export()
    assert said in text_of(client.post(f"{ADMIN}agentdefinition/import/", {"text": text, "save": "1"}))
    assert exporting.export() == before
    assert "view_tooldefinition" in text_of(client.get(admin_url(row("boss"), "export"), follow=True))


def test_a_version_is_restored_after_what_it_uses_was_renamed(admin_client, shop):
    for model, name in ((ToolDefinition, "pay"), (DelegationBackend, "cheap"), (AgentDefinition, "clerk")):
        save(admin_client, row(name, model), name=f"{name}2")
    save(admin_client, row("clerk2"), tools=[])
    save(admin_client, row("boss"), **{"delegations-0-DELETE": "on"})
    for name in ("clerk2", "boss"):
        admin_client.post(f"{ADMIN}agentdefinition/{row(name).pk}/restore/1/")
    edge = row("boss").delegations.first()
    assert (edge.backend.name, edge.agent.tools.get().name) == ("cheap2", "pay2")


def test_numbers_and_defaults_are_read_as_people_type_them(admin_client, shop):
    save(admin_client, row("clerk"), **{"budget-max_tokens": "50,000", "budget-max_duration": ".5"})
    save(admin_client, row("pay", ToolDefinition), **{"parameters-2-name": "zip", "parameters-2-default": "12345"})
    assert row("clerk").budget == {"max_tokens": 50000, "max_duration": 0.5}
    assert row("pay", ToolDefinition).parameters[2] == {"name": "zip", "default": "12345"}
