"""What is exported behaves the same on an installation that has other folders, groups and code."""

import io
import shutil
import sqlite3
import tomllib
from contextlib import closing
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

from agents_app import ConfigurationError, MultiStepAgent, delegate_to, runs, tool
from agents_app.admin.base import admin_url
from agents_app.core.errors import Forbidden
from agents_app.core.tools.tool import TOOLS
from agents_app.definitions import catalog, editing, exporting, folders, importing, lookup
from agents_app.models import (
    AgentDefinition,
    Connection,
    Delegation,
    DelegationBackend,
    ModelProfile,
    Revision,
    ToolDefinition,
    Webhook,
)
from tests.support.forms import text_of
from tests.support.runs import calls
from tests.support.wire import use

pytestmark = pytest.mark.django_db(transaction=True)

IMPORT = "/admin/agents_app/agentdefinition/import/"
OBJECT = {"type": "object", "properties": {"n": {"type": "integer", "default": None}}}
SERVED = {"provider": "openai", "model": "own", "options": {"top_p": 0.5}, "fallbacks": [{"model": "own-2"}]}


def wipe():
    for model in (Webhook, Delegation, *catalog.MODELS, Group):
        model.objects.all().delete()


def fill_every_column():
    """Give each column of each definition model a value other than its default, in at least one row."""
    ModelProfile.objects.create(
        **{"pattern": "own*", "provider": "openai", "endpoint": "responses", "thinking": "effort", "efforts": "low"},
        **{"temperature": "never", "forced_tool": "always", "context_size": 9000, "max_output_tokens": 900},
        **dict.fromkeys(["thinks_by_default", "stop", "structured_output", "audio", "images", "pdf"], False),
        **{"tools_need_responses": True, "input_price": Decimal("0.0000000001"), "output_price": 100},
        **{"cache_read_price": 0, "cache_write_price": Decimal("1.25")},
    )
    connect, add = Connection.objects.create, ToolDefinition.objects.create
    database = connect(name="db", kind="sqlite", location=":memory:", settings={"max_rows": 3})
    web, server = (connect(name=kind, kind=kind, location="http://127.0.0.1:1") for kind in ("http", "mcp"))
    tools = [
        add(
            **{"name": "sql", "description": "D", "kind": "sql", "connection": database, "sql": "SELECT :n"},
            **{"parameters": [{"name": "n", "type": "integer"}], "annotations": {"read_only_hint": False}},
            **{"requires_approval": {}, "approval_timeout": 5.0, "on_unknown": "tell_model", "timeout": 2.5},
            **{"compatible_with": {"providers": ["openai"]}, "is_active": False, "serve_mcp": True},
            status_line="Looking it up…",
        ),
        add(
            **{"name": "http", "kind": "http", "connection": web, "method": "POST", "path": "/a"},
            **{"base_url": "http://127.0.0.1:2", "headers": {"X-A": "b"}, "definitions": {"A": {"type": "string"}}},
        ),
        add(name="py", kind="script", connection=web, python="return 1"),
        add(name="js", kind="script", connection=web, script="return 1"),
        add(name="orm", kind="model", model="auth.User", fields=["id"], filters=["username"], owner_field="id"),
        add(name="mcp", kind="mcp", connection=server, remote_name="a.b", remote_schema=OBJECT),
    ]
    backend = DelegationBackend.objects.create(name="saved", description="D", **SERVED)
    odd = DelegationBackend.objects.create(name="odd", options={"model": "own-3", "fallbacks": []})
    DelegationBackend.objects.create(name="draft", model="own-5")
    cascade = {"first": ["draft", {"model": "own-6"}], "agree_on": ["n"], "accept": OBJECT, "audit": 0.5}
    DelegationBackend.objects.create(name="thrifty", cascade={**cascade, "min_agreement": 0.8})
    child = AgentDefinition.objects.create(
        name="child", input_schema=OBJECT, is_active=False, is_restricted=True, default_backend="thrifty"
    )
    top = AgentDefinition.objects.create(
        **{"name": "top", "description": "D", "kind": "code", "instructions": 'a\r\n"""b\\', **SERVED},
        **{"serve_mcp": True, "is_restricted": True, "input_schema": OBJECT, "output_schema": {}, "max_steps": 3},
        **{"max_corrections": 0, "max_repeats": 4, "planning_interval": 2, "priority": "bulk", "chat": "users"},
        **{"budget": {"max_cost": "0.5"}, "delegation_budget": {"max_calls": 0}, "guards": ["redact_cards"]},
        sandbox="cpython",
    )
    top.tools.set(tools)
    top.groups.add(Group.objects.create(name="night\nshift"))
    top.granted_groups.add(Group.objects.create(name="service"))
    edge = {"description": "D", "inputs": {"n": 0}, "budget": {"max_calls": 1}, "approval_timeout": 9.0}
    top.delegations.create(agent=child, tool_name="z", backend=backend, requires_approval={}, **edge)
    top.delegations.create(agent=child, tool_name="y", inline_backend={"model": "own-4"}, requires_approval=True)
    top.delegations.create(agent=child, backend=odd)


def stored(model):
    """Each row's columns and links, by name and not by id."""

    def value(row, column):
        found = getattr(row, column.name)
        if column.many_to_many:
            return sorted(each.name for each in found.all())
        return found and found.name if column.is_relation else found

    columns = [each for each in (*model._meta.fields, *model._meta.many_to_many) if not each.primary_key]
    rows = model.objects.exclude(kind="python") if model in (AgentDefinition, ToolDefinition) else model.objects.all()
    return [{column.name: value(row, column) for column in columns} for row in rows]


@pytest.mark.parametrize("names", [[], ["top"]], ids=["everything", "one agent"])
def test_every_column_travels(llm, load, names):
    """A new column fails this test until `fill_every_column` sets it, and then until the export carries it."""
    fill_every_column()
    before = {model.__name__: stored(model) for model in catalog.MODELS}
    for model in catalog.MODELS:
        rows = before[model.__name__]
        blank = {name: [] if (f := model._meta.get_field(name)).many_to_many else f.get_default() for name in rows[0]}
        assert [name for name, default in blank.items() if all(row[name] == default for row in rows)] == []
    text = exporting.export(names)
    assert {line.split()[0] for line in load(text).lines()} == {"unchanged"}
    wipe()

    load(text)

    assert {model.__name__: stored(model) for model in catalog.MODELS} == before
    assert exporting.export(names) == text


def test_every_definition_model_is_covered():
    found = {each for each in Revision._meta.app_config.get_models() if each.__module__ == Revision.__module__}
    assert {each for each in found if not each._meta.proxy} == {*catalog.MODELS, Revision}


# SQLite files

SHOP = """
server.name = "shop"
database = { type = "sqlite", file_path = "%s" }
tools = [{ name = "which", sql = "SELECT name FROM place" }]
agents = [{ name = "clerk", provider = "openai", tools = ["which"] }]
"""


def make_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE place AS SELECT ? AS name", [str(path)])
    return path


@pytest.fixture
def allow(settings):
    return lambda *dirs: setattr(settings, "AGENTS", {**getattr(settings, "AGENTS", {}), "SQLITE_DIRS": dirs})


@pytest.fixture
def opened(llm):
    """Runs the clerk, and returns the file that its tool read."""
    llm.script(use("which"), "Done.")
    return lambda agent="clerk": calls(runs.run(agent, "Go"))[0].result[0]["name"]


@pytest.fixture
def shop_export(llm, load, allow, tmp_path):
    allow(tmp_path / "first")
    load(SHOP % make_database(tmp_path / "first/shops/shop.db"))
    text = exporting.export(["clerk"])
    assert (str(tmp_path) in text, '"shops/shop.db" in a folder of SQLITE_DIRS' in text) == (False, True)
    wipe()
    return text


@pytest.mark.parametrize("how", ["command", "admin"])
@pytest.mark.parametrize("folder", ["second", "third"])
def test_a_sqlite_tool_opens_the_other_installations_file(
    shop_export, load, allow, opened, admin_client, tmp_path, how, folder
):
    allow(tmp_path / "second", tmp_path / "third")
    path = make_database(tmp_path / folder / "shops/shop.db")
    if how == "command":
        assert load(shop_export).warnings == []
    else:
        assert admin_client.post(IMPORT, {"text": shop_export, "save": "1"}).status_code == 302
    assert opened() == str(path)


def test_the_command_also_looks_beside_the_file_and_says_where_a_missing_one_belongs(
    shop_export, load, allow, opened, tmp_path
):
    allow(tmp_path / "second")
    missing = f"The SQLite file {tmp_path / 'second/shops/shop.db'} does not exist."
    assert load(shop_export).warnings == [missing]
    path = make_database(tmp_path / "shops/shop.db")
    assert (load(shop_export).warnings, opened()) == ([], str(path))


@pytest.mark.parametrize("location", ["../first/shops/shop.db", "{}/first/shops/shop.db", "link/shop.db"])
def test_the_admin_still_refuses_a_file_outside_the_allowed_folders(
    shop_export, allow, admin_client, tmp_path, location
):
    (tmp_path / "second").mkdir()
    (tmp_path / "second/link").symlink_to(tmp_path / "first/shops")
    allow(tmp_path / "second")
    text = shop_export.replace('location = "shops/shop.db"', f'location = "{location.format(tmp_path)}"')
    assert "must lie in a folder" in text_of(admin_client.post(IMPORT, {"text": text, "save": "1"}))
    assert not Connection.objects.exists()


def test_the_admin_follows_no_fallback_location(shop_export, allow, admin_user, tmp_path):
    allow(tmp_path / "second")
    data = tomllib.loads(shop_export)
    data["connections"][0]["fallback_location"] = str(tmp_path / "first/shops/shop.db")
    importing.load_for(admin_user, data, name="a.toml")
    assert Connection.objects.get().location == str(tmp_path / "second/shops/shop.db")


def test_files_outside_the_allowed_folders_stay_put_here_and_stay_apart_there(llm, load, allow, admin_user, tmp_path):
    allow(tmp_path / "data")
    paths = [make_database(tmp_path / folder / "shop.db") for folder in "ab"]
    load(SHOP % paths[0])
    Connection.objects.create(name="two", kind="sqlite", location=paths[1])
    text = exporting.export()
    for report in (load(text), importing.load_for(admin_user, tomllib.loads(text), name="a.toml")):
        assert {line.split()[0] for line in report.lines()} == {"unchanged"}
    assert [each["location"] for each in tomllib.loads(text)["connections"]] == ["shop.db", "b/shop.db"]


def test_a_saved_folder_finds_its_database_where_it_was_or_where_it_was_copied(load, allow, opened, tmp_path):
    allow()
    load(SHOP % (path := make_database(tmp_path / "elsewhere/shop.db")))
    folder = folders.save("clerk", tmp_path / "saved", {})
    wipe()
    assert opened(MultiStepAgent.from_folder(folder)) == str(path)
    moved = shutil.copytree(folder, tmp_path / "other/place")
    copy = make_database(moved / "shop.db")
    assert opened(MultiStepAgent.from_folder(moved)) == str(copy)


# Switches and groups

PAIR = """
database = { type = "sqlite", database = ":memory:" }
tools = [{ name = "one", sql = "SELECT 1" }]
agents = [
    { name = "boss", provider = "openai", tools = ["one", "calculate"], delegations = [{ agent = "clerk" }] },
    { name = "clerk", provider = "openai" },
]
"""


def off():
    models = (AgentDefinition, ToolDefinition)
    return sorted(row.name for model in models for row in model.objects.filter(is_active=False))


def row(name):
    return AgentDefinition.objects.get(name=name)


def groups_of(name):
    return [[group.name for group in each.all()] for each in (row(name).groups, row(name).granted_groups)]


def test_what_is_off_stays_off_and_a_file_that_is_silent_switches_nothing_on(llm, load, tmp_path):
    load(PAIR)
    ToolDefinition.objects.filter(name__in=["one", "calculate"]).update(is_active=False)
    AgentDefinition.objects.filter(name="clerk").update(is_active=False)
    text, folder = exporting.export(["boss"]), folders.save("boss", tmp_path / "saved", {})
    wipe()
    loaded = MultiStepAgent.from_folder(folder)
    assert (loaded.tools, loaded.delegations) == ([], [])
    load(text)
    assert off() == ["calculate", "clerk", "one"]
    assert 'tool "one": the file leaves out is_active. It stays switched off.' in load(PAIR).warnings
    assert off() == ["calculate", "clerk", "one"]
    assert load('agents = [{ name = "clerk", provider = "openai", is_active = true }]').lines() == [
        'updated agent "clerk": is_active'
    ]


def test_a_file_can_switch_off_an_agent_that_is_broken(llm, load):
    load(PAIR)
    ToolDefinition.objects.filter(name="one").update(sql="SELECT :undeclared")
    [warning] = load('agents = [{ name = "boss", tools = ["one"], is_active = false }]').warnings
    assert (":undeclared" in warning, off()) == (True, ["boss"])


def test_granted_groups_are_set_by_files_and_not_by_a_restore_a_copy_or_an_omission(llm, load, person):
    Group.objects.create(name="service")
    load(PAIR)
    granting = {"agents": [{"name": "clerk", "granted_groups": ["service"], "provider": "openai"}]}
    with pytest.raises(Forbidden, match="change_agentdefinition"):
        importing.load_for(person("add_agentdefinition", "add_run"), granting)
    report = importing.load_for(person("change_agentdefinition", "add_run"), granting)
    assert (report.lines(), row("clerk").revisions.count()) == (['updated agent "clerk": granted_groups'], 1)
    load(PAIR)
    editing.restore(row("clerk"), row("clerk").revisions.get(), None)
    assert (groups_of("clerk"), row("clerk").is_restricted) == ([[], ["service"]], False)
    assert groups_of(editing.duplicate(row("clerk"), None).name) == [[], []]
    with pytest.raises(ConfigurationError, match='Did you mean "service"'):
        load('agents = [{ name = "clerk", granted_groups = ["servise"] }]')
    load('agents = [{ name = "clerk", granted_groups = [] }]')
    assert groups_of("clerk") == [[], []]


@pytest.mark.parametrize("may_add", [True, False])
def test_a_group_that_is_missing_is_made_empty_or_left_out_and_the_agent_stays_closed(llm, load, person, may_add):
    Group.objects.bulk_create(Group(name=name) for name in "ab")
    load('agents = [{ name = "clerk", groups = ["a"], granted_groups = ["b"] }]')
    data = tomllib.loads(exporting.export())
    wipe()
    report = importing.load_for(person("add_agentdefinition", *["add_group", "add_run"] * may_add), data, name="a.toml")
    assert (groups_of("clerk"), row("clerk").is_restricted) == ([["a"], ["b"]] if may_add else [[], []], True)
    assert [warning[:13] for warning in report.warnings] == ['The group "a"', 'The group "b"']


# Python code, profiles and notes


def test_what_a_python_sub_agent_refers_to_and_who_may_run_it_travel(llm, load, agent):
    load(PAIR)
    agent("coded", tools=["one"], delegations=[delegate_to("clerk")])
    load('agents = [{ name = "top", delegations = [{ agent = "coded" }] }]')
    AgentDefinition.objects.filter(name="coded").update(is_restricted=True, serve_mcp=True)
    text = exporting.export(["top"])
    wipe()
    load(text)
    assert (runs.start("top", "Go").status, row("coded").is_restricted, row("coded").serve_mcp) == (
        "queued",
        True,
        True,
    )
    assert 'Python code is not in this file. It needs the agent "coded".' in text


def test_python_code_that_is_missing_is_named_even_if_a_stored_tool_has_its_name(llm, load):
    tool(lambda: 1, name="one")
    load('agents = [{ name = "top", tools = ["one"] }]')
    text = exporting.export()
    wipe()
    del TOOLS.entries["one"]
    load(PAIR)
    with pytest.raises(ConfigurationError, match='Python tool "one": it is not registered here'):
        load(text)


def test_python_code_that_is_gone_does_not_prevent_an_export(llm, load):
    load(PAIR)
    AgentDefinition.objects.filter(name="clerk").update(kind=lookup.PYTHON)
    text = exporting.export()
    assert ('# Python agent "clerk" is broken' in text, tomllib.loads(text)["agents"][0]["name"]) == (True, "boss")


@pytest.fixture
def priced(llm, load):
    for pattern in ("own", "spare", "sub", "unused"):
        ModelProfile.objects.create(pattern=pattern, input_price=1, output_price=2)
    load("""
        [[agents]]
        name = "top"
        provider = "openai"
        model = "own"
        fallbacks = [{ model = "spare" }]
        budget = { max_cost = 1 }
        delegations = [{ agent = "clerk", backend = { model = "sub" } }]
        [[agents]]
        name = "clerk"
        """)


def test_an_agent_brings_the_profiles_that_its_cost_limit_needs_and_no_others(priced, load, person):
    text = exporting.export(["top"])
    wipe()
    warnings = importing.load_for(person("add_agentdefinition", "add_delegation"), tomllib.loads(text)).warnings
    assert (sum("add_modelprofile" in each for each in warnings), ModelProfile.objects.count()) == (3, 0)
    assert "max_cost cannot be enforced" in warnings[-1]
    load(text)
    assert [each.pattern for each in ModelProfile.objects.all()] == ["own", "spare", "sub"]
    assert runs.start("top", "Go").status == "queued"


def test_someone_who_may_not_view_profiles_gets_an_export_that_says_so(priced, client, person):
    client.force_login(person("view_agentdefinition", is_staff=True))
    text = client.get(admin_url(row("top"), "export")).text
    assert ("You may not view them" in text, "model_profiles" in tomllib.loads(text)) == (True, False)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("input_price = 1", "both an input and an output price"),
        ("input_price = nan, output_price = 1", "input_price"),
        ("input_price = 1e30, output_price = 1", "input_price"),
        ('thinking = "hard"', "thinking: Value 'hard' is not a valid choice"),
        ('efforts = "huge"', '"huge" is not a level of effort'),
        ("context_size = -1", "context_size"),
        ("price = 1", 'unknown key "price"'),
        ('pdf = true }, { pattern = "m"', "is defined twice"),
    ],
)
def test_a_faulty_profile_is_named(load, keys, said):
    with pytest.raises(ConfigurationError) as raised:
        load(f'model_profiles = [{{ pattern = "m", {keys} }}]')
    assert ('model profile "m"' in raised.value.message, said in raised.value.message) == (True, True)


def test_a_profile_for_a_provider_that_is_not_here_is_left_out_with_a_warning(load):
    [warning] = load('model_profiles = [{ pattern = "m", provider = "OpenAI" }]').warnings
    assert ('model profile "OpenAI:m" was left out' in warning, ModelProfile.objects.count()) == (True, 0)


def test_the_command_says_what_stays_behind(llm, load):
    load(PAIR.replace('name = "clerk", provider = "openai"', 'name = "clerk"'))
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_X}", agent=row("boss"))
    call_command("agents_export", "boss", stdout=(out := io.StringIO()), stderr=(err := io.StringIO()))
    for said in ('The "default" model is used', 'The webhooks of the agent "boss"', 'It needs the tool "calculate"'):
        assert (said in out.getvalue(), said in err.getvalue()) == (True, True)
