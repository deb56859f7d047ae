from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connections, transaction
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe

from agents_app import AgentsError, Backend, ConfigurationError, Conflict, delegate_to, runs, tool
from agents_app.models import AgentDefinition, AgentVersion, Run
from agents_app.runtime.state import journal, ledger
from tests.support.wire import use

TEAM = """
[[agents]]
name = "boss"
instructions = "Boss, first version."
delegations = [{ agent = "clerk" }]

[[agents]]
name = "clerk"
provider = "fast"
instructions = "Clerk, first version."
"""


@pytest.mark.parametrize(
    ("attributes", "arguments", "said"),
    [
        ({}, {"agent": "helpr"}, 'Unknown agent "helpr". Did you mean "helper"?'),
        ({}, {"task": " \n"}, "The task is empty"),
        ({}, {"task": "x" * 1_000_001}, "at most 1,000,000 characters"),
        ({}, {"backend": "antropic"}, 'Unknown backend or provider "antropic". Did you mean "anthropic"?'),
        ({}, {"budget": {"max_token": 1}}, 'Did you mean "max_tokens"?'),
        ({"provider": "groq"}, {}, 'Agent "helper": The provider "groq" has no API key. Set GROQ_API_KEY'),
        ({"provider": "ollama", "model": None}, {}, "has no default model"),
        ({"fallbacks": ["groq"]}, {}, "GROQ_API_KEY"),
        ({"tools": ["nowhere"]}, {}, 'Unknown tool "nowhere"'),
        ({"tools": [len]}, {}, "is not a tool"),
        ({"delegations": [delegate_to("nobody")]}, {}, 'Unknown agent "nobody"'),
        ({"delegations": [delegate_to("helper", backend="groq")]}, {}, "GROQ_API_KEY"),
        ({"delegations": [delegate_to("helper")] * 2}, {}, 'two tools or delegations are named "helper"'),
        ({"instructions": "{% if %}"}, {}, "not a valid template"),
        ({"provider": "anthropic", "options": {"endpoint": "responses"}}, {}, 'has no endpoint "responses"'),
        ({"input_schema": {"type": "object", "required": ["id"]}}, {}, "'id' is a required property"),
        ({"output_schema": {"$ref": "http://127.0.0.1:1/x"}}, {}, "does not point to a part of this schema"),
    ],
)
def test_a_request_that_cannot_work_says_why_and_changes_nothing(llm, agent, attributes, arguments, said):
    agent(**attributes)
    with pytest.raises(AgentsError) as raised:
        runs.start(**{"agent": "helper", "task": "Go", **arguments})
    assert said in str(raised.value)
    assert (Run.objects.count(), AgentVersion.objects.count(), llm.requests) == (0, 0, [])


def test_an_agent_that_is_switched_off_does_not_start(llm, load):
    load(TEAM)
    AgentDefinition.objects.update(is_active=False)
    with pytest.raises(AgentsError, match="switched off"):
        runs.start("boss", "Go")


def test_a_run_keeps_the_definitions_and_aliases_that_it_started_with(llm, load, monkeypatch):
    llm.script(use("clerk", task="File it"), "Done.", model="gpt-5.4")
    load(TEAM)
    run = runs.start("boss", "Go")
    load(TEAM.replace("first", "second"))
    AgentDefinition.objects.all().delete()
    monkeypatch.setenv("AGENTS_FAST_MODEL", "anthropic:other")

    assert runs.finish(run).status == "succeeded"

    assert [(turn.body["model"], turn.body["messages"][0]["content"]) for turn in llm.turns[:2]] == [
        ("gpt-5.4", "Boss, first version."),
        ("gpt-5.4-mini", "Clerk, first version."),
    ]


def test_an_edit_reaches_the_next_run_and_an_unchanged_agent_keeps_its_version(llm, load):
    load(TEAM)
    first, same = runs.run("boss", "Go"), runs.run("boss", "Go")
    load(TEAM.replace("Boss, first", "Boss, second"))
    edited = runs.run("boss", "Go")
    assert first.version_id == same.version_id != edited.version_id
    assert "Boss, second version." in llm.turns[-1].text


def test_keys_are_read_live_and_never_pinned(llm, agent, monkeypatch):
    run = runs.start(agent(), "Go")
    monkeypatch.setenv("OPENAI_API_KEY", "rotated-key")
    runs.finish(run)
    assert llm.requests[0].headers["authorization"] == "Bearer rotated-key"
    assert "test-key" not in str([*AgentVersion.objects.values(), *Run.objects.values()])


@pytest.mark.parametrize(
    ("environment", "default", "fast"),
    [
        ({"GROQ_API_KEY": "k"}, "groq:openai/gpt-oss-120b", "groq:openai/gpt-oss-20b"),
        ({"OLLAMA_MODEL": "llama3:8b"}, "ollama:llama3:8b", "ollama:llama3:8b"),
        ({"AGENTS_DEFAULT_MODEL": "ollama:qwen3:4b"}, "ollama:qwen3:4b", "ollama:qwen3:4b"),
        ({"ANTHROPIC_API_KEY": "k", "AGENTS_FAST_MODEL": "ollama:x"}, "anthropic:claude-sonnet-5-5", "ollama:x"),
    ],
)
def test_aliases_follow_their_variables_or_the_first_provider_that_is_set_up(
    agent, monkeypatch, environment, default, fast
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    started = [runs.start(agent(provider=alias, model=None), "Go") for alias in (None, "fast")]
    assert [f"{run.provider}:{run.model}" for run in started] == [default, fast]


def test_a_worker_is_woken_after_commit_and_never_after_a_rollback(llm, agent, woken):
    with transaction.atomic():
        runs.start(agent(), "Rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        run = runs.start(agent(), "Kept")
        assert woken == []
    assert woken == [run.pk]


def test_one_idempotency_key_gives_one_run_per_user(llm, agent, person):
    helper, user = agent(), person()

    def start(_):
        try:
            return runs.start(helper, "Go", user=user, idempotency_key="k").pk
        finally:
            connections.close_all()

    with ThreadPoolExecutor(6) as pool:
        [only] = set(pool.map(start, range(6)))
    assert runs.start(helper, "Go", user=person(), idempotency_key="k").pk != only
    with pytest.raises(Conflict, match="different request"):
        runs.start(helper, "Something else", user=user, idempotency_key="k")


def test_one_name_in_two_modules_is_an_error_only_when_asked_for_by_name(llm, agent):
    def pick():
        return "mine"

    mine = tool(pick)
    pick2 = lambda: "theirs"  # noqa: E731
    pick2.__module__ = "other.agents"
    tool(pick2, name="pick")
    llm.script(use("pick"), lambda turn: turn.results[0])
    assert runs.run(agent(tools=[mine]), "Go").output == "mine"
    with pytest.raises(ConfigurationError, match=r"defined in both other\.agents and"):
        runs.start(agent(tools=["pick"]), "Go")


def test_a_subclass_never_takes_its_parents_place(llm, agent):
    parent = agent()
    with pytest.raises(ConfigurationError, match="Child needs a name of its own"):
        runs.start(type("Child", (parent,), {}), "Go")
    variant = Backend.build("anthropic").agent_class_for(parent)
    assert [runs.run(each, "Go").provider for each in (variant, "helper")] == ["anthropic", "openai"]


def test_a_row_does_not_hide_code_of_the_same_name(llm, agent, load):
    load(TEAM)
    agent("clerk")
    with pytest.raises(ConfigurationError, match='"clerk" is defined both in the admin and in Python'):
        runs.start("boss", "Go")


def test_an_alias_variable_without_a_provider_is_named(agent, monkeypatch):
    monkeypatch.setenv("AGENTS_DEFAULT_MODEL", "gpt-4o")
    with pytest.raises(ConfigurationError, match="AGENTS_DEFAULT_MODEL must be provider:model"):
        runs.start(agent(provider=None), "Go")


def test_the_run_that_is_returned_is_the_one_that_is_stored(llm, agent, person, woken):
    def described(run):
        values = {field.attname: getattr(run, field.attname) for field in Run._meta.fields}
        return {name: (type(value), value) for name, value in (values | {"owner": run.owner}).items()}

    user, helper = person(), agent(instructions="Try {{ sizes }}.")
    options = {"inputs": {"sizes": (1, 2)}, "budget": {"max_duration": 60}}
    started = runs.start(helper, mark_safe("Go"), user=SimpleLazyObject(lambda: user), **options)
    assert described(started) == described(Run.objects.get(pk=started.pk))


def test_a_start_that_fails_under_the_lock_leaves_the_hosts_transaction_usable(llm, agent, woken, monkeypatch):
    helper = agent()
    with transaction.atomic():
        with monkeypatch.context() as patch:
            patch.setattr(ledger, "book_start", lambda tree, run: journal.add_marker(tree, run, 1, "task"))
            with pytest.raises(IntegrityError):
                runs.start(helper, "Lost")
        runs.start(helper, "Kept")
    assert [run.task for run in Run.objects.all()] == ["Kept"]
