"""`cascade` and `default_backend` in files, exports, folders, Python classes and the API."""

import tomllib

import pytest
from django.core.management import call_command
from rest_framework.test import APIClient

from agents_app import Backend, MultiStepAgent, ToolCallingAgent, delegate_to, runs
from agents_app.core.cascade import Cascade
from agents_app.core.errors import ConfigurationError, Conflict
from agents_app.definitions import editing, exporting, folders, graph
from agents_app.models import AgentDefinition, Delegation, DelegationBackend, ModelProfile, Run
from agents_app.runtime.history.conversations import follow_up_options

from .conftest import FULL, HAIKU, MINI, says

SCHEMA = 'output_schema = { type = "object", properties = { answer = {} } }'
TEAM = f"""
[[delegation_backends]]
name = "thrifty"
model = "gpt-4o"
cascade = {{ first = [{{ model = "gpt-4o-mini" }}, "haiku"], agree_on = ["answer"], audit = 0 }}

[[delegation_backends]]
name = "haiku"
provider = "anthropic"
model = "claude-haiku-4-5"

[[delegation_backends]]
name = "mini"
model = "gpt-4o-mini"

[[agents]]
name = "sorter"
provider = "openai"
model = "own"
default_backend = "thrifty"
{SCHEMA}

[[agents]]
name = "boss"
provider = "openai"
delegations = [
    {{ agent = "sorter" }},
    {{ agent = "sorter", tool_name = "inline", backend = {{ cascade = {{ first = ["mini"] }} }} }},
]
"""
HAIKU_TABLE = {"provider": "anthropic", "model": HAIKU}


@pytest.fixture
def team(load, llm):
    assert load(TEAM).warnings == []


@pytest.fixture
def client_of(person):
    def make(*permissions, **fields):
        (client := APIClient()).force_authenticate(user := person(*permissions, **fields))
        client.default_format, client.user = "json", user
        return client

    return make


def backend(name):
    return DelegationBackend.objects.get(name=name)


def saved_agent(name):
    return AgentDefinition.objects.get(name=name)


def delete_everything():
    for model in (Delegation, AgentDefinition, DelegationBackend, ModelProfile):
        model.objects.all().delete()


def accepted_run(llm, agent, **options):
    llm.script(says("a"), model=MINI)
    llm.script(says("a"), model=HAIKU)
    run = runs.run(agent, "Sort", **options)
    assert (run.cascade["outcome"], run.output) == ("accepted", {"answer": "a"})
    return run


def test_a_default_cascade_serves_a_run_and_its_file_loads_again_unchanged(team, load, llm):
    assert accepted_run(llm, "sorter").backend_name == "thrifty"
    assert all(line.startswith("unchanged") for line in load(TEAM).lines())


PLACES = {
    "unused": 'delegation_backends = [{{ name = "new", cascade = {} }}]',
    "default": 'agents = [{{ name = "new", provider = "ollama", default_backend.cascade = {} }}]',
    "delegation": 'agents = [{{ name = "new", delegations = [{{ agent = "boss", backend.cascade = {} }}] }}]',
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("cascade", "error"),
    [
        ('{ first = ["haiky"] }', 'Unknown backend or provider "haiky". Did you mean "haiku"?'),
        ('{ first = ["opnai:x"] }', 'Unknown provider "opnai"'),
        ('{ first = [{ provider = "opnai" }] }', 'Unknown provider "opnai"'),
        ('{ first = [{ model = "x", fallbacks = ["opnai"] }] }', 'Unknown provider "opnai"'),
        ('{ first = ["thrifty"] }', 'The backend "thrifty" is itself a cascade'),
        ('{ first = ["mini"], agre_on = ["a"] }', 'Did you mean "agree_on"?'),
        ("{ first = [] }", "list from 1 to 3 backends"),
    ],
)
def test_a_cascade_that_cannot_work_is_not_saved(team, load, place, cascade, error):
    before = exporting.export()
    with pytest.raises(ConfigurationError) as refused:
        load(PLACES[place].format(cascade))
    assert error in refused.value.message
    assert '"new"' in refused.value.message
    assert exporting.export() == before


@pytest.mark.parametrize("use", ['default_backend = "c"', 'delegations = [{ agent = "a", backend = "c" }]'])
def test_a_misspelt_field_is_refused_before_any_key_is_set(load, use):
    cascade = 'delegation_backends = [{ name = "c", cascade = { first = ["fast"], agree_on = ["anser"] } }]'
    with pytest.raises(ConfigurationError, match=r'agree_on names "anser".*Did you mean "answer"'):
        load(f'{cascade}\n[[agents]]\nname = "a"\n{SCHEMA}\n{use}')


def test_a_misspelt_field_of_an_unused_cascade_gets_a_warning(team, load):
    [warning] = load(PLACES["unused"].format('{ first = ["mini"], agree_on = ["anser"] }')).warnings
    assert 'Did you mean "answer"?' in warning


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('delegation_backends = [{ name = "b", options.cascade.first = ["mini"] }]', '"cascade" is not an option'),
        ('agents = [{ name = "a", default_backend.cascde.first = ["mini"] }]', 'Did you mean "cascade"?'),
        ('agents = [{ name = "a", default_backend = "thirfty" }]', 'Did you mean "thrifty"?'),
    ],
)
def test_a_misplaced_or_misspelt_key_is_refused(team, load, text, error):
    with pytest.raises(ConfigurationError) as refused:
        load(text)
    assert error in refused.value.message


def test_a_draft_cannot_be_changed_so_that_it_breaks_its_users(team, load):
    load('delegation_backends = [{ name = "idle", cascade.first = ["mini"] }]')
    with pytest.raises(Conflict, match=r'the backend "idle".*"mini" is itself a cascade') as refused:
        load('delegation_backends = [{ name = "mini", cascade.first = ["haiku"] }]')
    assert 'the agent "boss"' in refused.value.message
    with pytest.raises(Conflict, match=r'the agent "sorter".*draft 2'):
        load('delegation_backends = [{ name = "haiku", provider = "ollama" }]')


def test_a_new_backend_does_not_take_the_place_of_a_provider(load, llm, agent):
    agent("coded", default_backend="anthropic")
    load("""
        delegation_backends = [{ name = "c", cascade.first = ["anthropic"] }]
        agents = [{ name = "a", default_backend = "anthropic" }]
    """)
    report = load('delegation_backends = [{ name = "anthropic", provider = "anthropic", model = "other" }]')

    assert runs.start("a", "Go").backend == {"provider": "anthropic"}
    assert runs.start("a", "Go", backend="c").backend["cascade"]["first"] == [{"provider": "anthropic"}]
    assert report.warnings == [
        'For the Python agent "coded", "anthropic" now means this saved backend, and no longer the provider.'
    ]


@pytest.mark.parametrize(("name", "users"), [("haiku", "the backend thrifty"), ("thrifty", "sorter"), ("mini", "boss")])
def test_a_backend_that_is_named_cannot_be_deleted(team, client_of, name, users):
    answer = client_of(is_superuser=True).delete(f"/api/v1/backends/{name}/")
    assert (answer.status_code, answer.json()["error"]["message"]) == (409, f'"{name}" is used by: {users}.')


def test_an_export_holds_named_drafts_default_backends_and_their_profiles(team, load, llm):
    for pattern in (HAIKU, MINI, FULL, "unrelated"):
        ModelProfile.objects.create(pattern=pattern, input_price=1, output_price=2)
    text = exporting.export(["boss"])
    alone = exporting.Document()
    exporting.add_rows(alone, [], [backend("thrifty")])
    delete_everything()

    load(text)

    assert exporting.export(["boss"]) == text
    assert {each.pattern for each in ModelProfile.objects.all()} == {HAIKU, MINI, FULL}
    assert list(alone.sections["delegation_backends"]) == ["thrifty", "haiku"]
    accepted_run(llm, "sorter")


def test_a_saved_folder_runs_without_any_rows(team, llm, tmp_path):
    for name in ("boss", "sorter"):
        folders.save(name, tmp_path / name, {})
    delete_everything()

    boss, sorter = (MultiStepAgent.from_folder(tmp_path / name) for name in ("boss", "sorter"))

    accepted_run(llm, sorter)
    assert boss.delegations[1].backend.cascade.first == [{"model": MINI}]
    served = runs.start(MultiStepAgent.from_folder(tmp_path / "sorter", model="openai:chosen"), "Sort")
    assert (served.backend, served.model) == ({}, "chosen")


def test_python_classes_name_saved_drafts_and_take_them_into_a_folder(team, agent, llm, tmp_path):
    cascade = Backend(model=FULL, cascade={"first": [Backend(model=MINI), "haiku"], "audit": 0})
    child = agent("child", default_backend=cascade, output_schema={"type": "object"})
    inline = delegate_to(child, tool_name="inline", backend={"cascade": {"first": ["mini"]}})
    parent = agent("parent", delegations=[delegate_to(child), inline])

    assert accepted_run(llm, child).backend["cascade"]["first"] == [{"model": MINI}, HAIKU_TABLE]
    assert editing.users_of(backend("mini")) == ["boss", "parent"]
    saved = tomllib.loads((parent.save(tmp_path / "parent") / "agent.toml").read_text())
    assert {each["name"] for each in saved["delegation_backends"]} == {"haiku", "mini"}
    assert [each.get("backend") for each in saved["agents"][0]["delegations"]] == [None, inline.backend.to_dict()]


def test_a_class_with_a_wrong_default_backend_is_refused_where_it_is_defined(agent):
    with pytest.raises(ConfigurationError, match='Agent "helper": default_backend: cascade: first'):
        agent(default_backend={"cascade": {"first": []}})


def test_an_older_class_keeps_its_own_method_named_default_backend(transactional_db, llm):
    class Mixin:
        def default_backend(self):
            return "mine"

    class Older(ToolCallingAgent, Mixin):
        name, provider = "older", "openai"

        def next_action(self, *args, **kwargs):
            assert self.default_backend() == "mine"
            return super().next_action(*args, **kwargs)

    llm.script("Done")
    assert runs.run(Older, "Go").output == "Done"


def test_the_api_reads_and_writes_both_keys(team, client_of):
    client = client_of(is_superuser=True)
    cascade = {"first": ["haiku"], "accept": {"type": "object"}, "min_agreement": 0.8}

    assert client.post("/api/v1/backends/", {"name": "new", "cascade": cascade}).json()["cascade"] == cascade
    assert client.patch("/api/v1/backends/new/", {"model": FULL}).json()["definition"]["cascade"] == cascade
    patched = client.patch("/api/v1/agents/sorter/", {"default_backend": "new"}).json()
    assert patched["definition"]["default_backend"] == "new"
    assert (
        "default_backend" not in client.patch("/api/v1/agents/sorter/", {"default_backend": None}).json()["definition"]
    )
    assert client.patch("/api/v1/backends/new/", {"cascade": None}).json()["cascade"] is None
    assert client.patch("/api/v1/backends/new/", {"cascade": {"first": ["gone"]}}).status_code == 400


def test_the_schema_describes_every_key_of_a_cascade(transactional_db, client_of):
    shapes = client_of(is_superuser=True).get("/api/v1/schema/").json()["components"]["schemas"]
    keys = set(Cascade.model_fields)
    assert set(shapes["BackendEntryRequest"]["properties"]["cascade"]["properties"]) == keys
    for shape, key in (("AgentEntryRequest", "default_backend"), ("StartRequest", "backend")):
        assert set(shapes[shape]["properties"][key]["properties"]["cascade"]["properties"]) == keys


@pytest.mark.parametrize(
    "draft", [{"service_tier": "priority"}, {"options": {"service_tier": "priority"}}, {"fallbacks": ["openai"]}]
)
def test_a_request_cannot_give_a_draft_what_it_cannot_give_a_backend(team, client_of, draft):
    body = {"agent": "sorter", "task": "Sort", "backend": {"cascade": {"first": [draft]}}}
    answer = client_of("add_run").post("/api/v1/runs/", body)
    assert (answer.status_code, Run.objects.count()) == (400, 0)
    assert "cannot be set in a request" in answer.text


def test_someone_who_may_not_choose_a_backend_gets_the_default_and_no_other(team, client_of, woken):
    granted, body = client_of(), {"agent": "sorter", "task": "Sort"}
    saved_agent("sorter").granted_groups.add(granted.user.groups.create(name="staff"))
    chosen = {**body, "backend": {"cascade": {"first": ["haiku"]}}}

    assert granted.post("/api/v1/runs/", body).json()["backend"] == "thrifty"
    assert granted.post("/api/v1/runs/", chosen).status_code == 403
    started = client_of("add_run").post("/api/v1/runs/", chosen).json()
    assert Run.objects.get(pk=started["id"]).backend == {"cascade": {"first": [HAIKU_TABLE]}}


def test_a_follow_up_and_a_branch_to_the_latest_take_the_default_of_today(team, load, llm, woken):
    by_default, chosen = accepted_run(llm, "sorter"), accepted_run(llm, "sorter", backend="thrifty")
    load(TEAM.replace('default_backend = "thrifty"', 'default_backend = "haiku"'))

    assert [follow_up_options(run)["backend"] for run in (by_default, chosen)] == [None, "thrifty"]
    assert [runs.branch(run, 1, latest=True).backend_name for run in (by_default, chosen)] == ["haiku", "thrifty"]
    assert runs.branch(by_default, 1).backend_name == "thrifty"
    assert follow_up_options(runs.branch(by_default, 1, backend="mini"))["backend"] == "mini"


def test_the_command_takes_a_saved_cascade(team, load, llm):
    load(TEAM.replace('default_backend = "thrifty"', ""))
    for model in (MINI, HAIKU):
        llm.script(says("a"), model=model)
    call_command("agents_run", "sorter", "Sort", "--backend", "thrifty")
    assert Run.objects.get(parent=None).cascade["outcome"] == "accepted"


def test_the_graph_warns_of_fields_to_agree_on_without_an_output_schema(load, llm):
    load(TEAM.replace(SCHEMA, ""))
    assert any("no output schema" in warning for warning in graph.build(saved_agent("sorter")).warnings)


def test_the_graph_shows_drafts_and_where_they_come_from(team):
    by_default, inline = graph.build(saved_agent("boss")).children
    source = '"thrifty", the default backend of "sorter"'
    for node in (by_default, graph.build(saved_agent("sorter"))):
        assert graph.Fact("Model", FULL, source) in node.facts
        assert graph.Fact("Drafts", f"openai:{MINI}, anthropic:{HAIKU}", source) in node.facts
    assert graph.Fact("Drafts", f"openai:{MINI}", "this delegation") in inline.facts
