from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from agents_app import Backend, ConfigurationError, OpenAIModel, ToolCallingAgent


@pytest.fixture
def writer():
    class Writer(ToolCallingAgent):
        name = "writer"
        provider = "openai"
        model = "gpt-4o"
        options = {"temperature": 0.7, "max_tokens": 50, "endpoint": "responses", "service_tier": "flex"}

    return Writer


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, {}),
        ({}, {}),
        ("ollama", {"provider": "ollama"}),
        ({"temperature": 0}, {"temperature": 0}),
        ({"provider": "anthropic", "model": "m", "top_k": 3}, {"provider": "anthropic", "model": "m", "top_k": 3}),
        ({"provider": "groq", "options": {"seed": 1}}, {"provider": "groq", "seed": 1}),
    ],
)
def test_build_takes_nothing_a_name_or_a_mapping(spec, expected):
    backend = Backend.build(spec)
    assert (backend.to_dict(), backend.overrides) == (expected, bool(expected))
    assert Backend.build(backend) is backend
    assert Backend.build(backend.to_dict()) == backend


@pytest.mark.parametrize("spec", [42, ["openai"], True, 1.5])
def test_build_shows_a_value_that_it_cannot_take(spec):
    with pytest.raises(ConfigurationError) as raised:
        Backend.build(spec)
    assert repr(spec) in str(raised.value)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"base_url": "http://127.0.0.1:1"}, "belong in AGENTS"),
        ({"api_key": "x"}, "belong in AGENTS"),
        ({"temprature": 0}, 'Did you mean "temperature"'),
        ({"temperature": "hot"}, "temperature"),
        ({"messages": []}, "cannot be set"),
        ({"provider": 3}, "must be a name"),
        ({"fallbacks": "openai"}, "must be a list"),
    ],
)
def test_a_backend_cannot_hold_hosts_keys_or_mistakes(spec, said):
    with pytest.raises(ConfigurationError, match=said):
        Backend.build(spec)


def test_without_a_provider_the_class_is_its_own(writer):
    assert Backend.build({"model": "other"}).agent_class_for(writer) is writer


def test_a_provider_gives_a_subclass_that_keeps_its_name_and_only_portable_options(writer):
    variant = Backend.build("anthropic").agent_class_for(writer)
    assert issubclass(variant, writer)
    assert (variant.name, variant.__name__, variant.provider, variant.model) == ("writer", "Writer", "anthropic", None)
    assert variant.options == {"temperature": 0.7, "max_tokens": 50}
    assert (writer.provider, writer.model, len(writer.options)) == ("openai", "gpt-4o", 4)


def test_the_subclass_is_built_once_per_class_even_across_threads(writer):
    together = Barrier(8)

    def build(_):
        together.wait()
        return Backend.build("anthropic").agent_class_for(writer)

    with ThreadPoolExecutor(8) as pool:
        [variant] = set(pool.map(build, range(8)))
    child = type("Child", (writer,), {})
    assert Backend.build("anthropic").agent_class_for(child) is not variant


def test_apply_changes_one_agent_and_not_its_class(writer):
    agent = Backend.build({"model": "mini", "temperature": 0}).apply(writer())
    assert (agent.model, agent.options["temperature"], agent.options["max_tokens"]) == ("mini", 0, 50)
    assert (writer().model, writer().options["temperature"]) == ("gpt-4o", 0.7)


def test_a_model_object_keeps_its_host_for_a_new_name_and_goes_with_a_new_provider(writer):
    writer.model = OpenAIModel("large", base_url="http://127.0.0.1:1/v1", api_key="own")
    renamed = Backend.build({"model": "small"}).apply(writer()).model
    assert (renamed.model_id, renamed.provider.api_key, writer.model.model_id) == ("small", "own", "large")
    assert Backend.build("anthropic").agent_class_for(writer).model is None


def test_options_may_be_keywords():
    backend = Backend(provider="anthropic", options={"temperature": 1, "seed": 7}, model="m", temperature=0)
    assert backend == Backend("anthropic", {"model": "m", "temperature": 0, "seed": 7})
    with pytest.raises(ConfigurationError, match='Did you mean "temperature"'):
        Backend(temprature=0)
