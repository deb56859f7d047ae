"""A request that reuses what earlier ones encoded has the bytes of one that is built from nothing."""

import random
from collections import OrderedDict
from copy import deepcopy
from dataclasses import replace

import pytest

from agents_app import AnthropicModel, OpenAIModel, ToolCallingAgent, tool
from agents_app.core.errors import Failure
from agents_app.core.jsonvalues import dumps
from agents_app.core.llm import corrections
from agents_app.core.llm.clouds.settings import MANTLE, Cloud
from agents_app.core.llm.formats import encoding
from agents_app.core.llm.providers import Provider
from agents_app.core.llm.transport import fingerprint
from agents_app.core.llm.types import CHAT, MESSAGES, RESPONSES, Decision, Media
from agents_app.core.memory import ActionStep, AgentMemory, CallStatus, PlanningStep, SummaryStep, TaskStep, ToolCall
from agents_app.core.tools.tool import Tool
from tests.support import wire
from tests.support.loopback import Loopback

TEXTS = ["", " ", "Plain.", 'Quotes " and ]}, é\u2028😀', '"messages":[', "long " * 50]
# Python counts several of these as equal, and JSON does not.
ARGUMENTS = [{}, {"n": 1}, {"n": True}, {"n": 1.0}, {"a": 1, "b": [2]}, {"b": [2], "a": 1}, {"price<": 3}, "{broken"]
CORRECTIONS = ["signatures:3", "signatures:9", "missing:reasoning_content", "missing:thought_signature", "images"]
FILES = [Media(media_type="image/png", url="https://example.com/a.png"), Media(url="https://example.com/b.png")]


@tool(read_only=True)
def lookup(n: int) -> str:
    """Look up a record."""


class Search(Tool, register=False):
    name = "search"
    inputs = {"price<": "number"}


class Agent(ToolCallingAgent):
    tools = [lookup, Search]
    shown = staticmethod(tuple)

    def build_request(self, messages):
        return super().build_request(self.shown(messages))


VIEWS = [
    tuple,
    lambda messages: messages[:1] + messages[1:][-7:],
    lambda messages: (*(replace(m, text=m.text[:3]) for m in messages[:-4]), *messages[-4:]),
    deepcopy,
]


@pytest.fixture(scope="module")
def server():
    """It accepts any history, because many of these are ones that a provider would refuse."""

    def answer(seen):
        name = seen.path.removesuffix("/completions").rpartition("/")[2]
        return getattr(wire, name)(wire.Say("Done."), "m", False)

    server = Loopback(answer)
    yield server
    server.close()


def models(url):
    def at(vendor, **more):
        return Provider(name=vendor, vendor=vendor, base_url=url, api_key="key", **more)

    return [
        (OpenAIModel("gpt-4o", provider=at("openai")), CHAT),
        (OpenAIModel("gpt-5.4", provider=at("openai"), endpoint=RESPONSES), RESPONSES),
        (OpenAIModel("deepseek-chat", provider=at("deepseek"), endpoint=RESPONSES), RESPONSES),
        (OpenAIModel("gemini-3-pro", provider=at("gemini")), CHAT),
        (OpenAIModel("mistral-large", provider=at("compatible")), CHAT),
        (AnthropicModel("claude-haiku-4-5", provider=at("anthropic")), MESSAGES),
        (AnthropicModel("claude-haiku-4-5", provider=at("anthropic", cloud=Cloud(name=MANTLE))), MESSAGES),
    ]


def reply(chance, model, endpoint):
    calls = tuple(
        ToolCall(
            wire_id=chance.choice([f"c{chance.random()}", f"c{chance.getrandbits(40)}", "same id"]),
            name=chance.choice(["lookup", "search", "no such tool"]),
            arguments=deepcopy(chance.choice(ARGUMENTS)),
            status=CallStatus.SUCCEEDED,
            result=chance.choice([*TEXTS, {"rows": [1]}, {"attachment": "1", "media_type": "image/png"}]),
            error=chance.choice([None, None, Failure("failed", "It failed.")]),
        )
        for _ in range(chance.choice([0, 1, 1, 2]))
    )
    opaque = {
        CHAT: {"message": {"reasoning_content": "Hm."}, "calls": [{} for _ in calls]},
        RESPONSES: [{"type": "reasoning", "id": "rs"}, *({"type": "function_call"} for _ in calls)],
        MESSAGES: [{"type": "thinking", "signature": chance.choice(["", "s"])}, *({"type": "tool_use"} for _ in calls)],
    }
    return ActionStep(
        prompt=chance.choice(["", "", " ", "Try again."]),
        text=chance.choice(TEXTS),
        tool_calls=calls,
        issuer=f"{model.provider.name}/{endpoint}/{model.model_id}",
        opaque=chance.choice([None, opaque[endpoint]]),
    )


def change_in_place(chance, memory):
    for step in chance.sample(memory.actions, min(len(memory.actions), 2)):
        if step.tool_calls and isinstance(arguments := step.tool_calls[0].arguments, dict):
            arguments["n"] = chance.choice([1, True, 1.0, OrderedDict(a=1), 2, 3])
        elif step.opaque:
            (step.opaque[0] if isinstance(step.opaque, list) else step.opaque["message"])["note"] = chance.random()


def change(chance, memory, following):
    match chance.randrange(21):
        case 0:
            memory.steps.append(SummaryStep(text="So far."))
        case 1:
            memory.steps.append(PlanningStep(prompt="Plan.", text=chance.choice(TEXTS)))
        case 2:
            memory.steps.append(TaskStep(task=chance.choice(TEXTS), media=tuple(FILES[: chance.randrange(3)])))
        case 3 | 4:  # A rollback.
            memory.steps[max(len(memory) - chance.randint(1, 3), 1) :] = [following]
        case 5 | 6:
            change_in_place(chance, memory)
        case 7 if memory.actions:  # An earlier step is replaced by one that may compare equal.
            at = memory.steps.index(step := chance.choice(memory.actions))
            calls = tuple(replace(call, arguments={"n": chance.choice([1, True])}) for call in step.tool_calls)
            memory.steps[at] = replace(step, tool_calls=calls)
        case 8:  # The same request is tried again.
            pass
        case _:
            memory.steps.append(following)


def request_of(agent, memory, learned):
    request = corrections.added(agent.request_for(memory, ActionStep, ""), learned)
    loaded = (replace(m, media=(FILES[0],)) if m.role == "tool" and m.media else m for m in request.messages)
    return replace(request, messages=tuple(loaded))


@pytest.mark.parametrize("seed", range(14))
def test_a_request_over_a_changing_history_equals_one_built_from_nothing(server, seed):
    chance, choices = random.Random(seed), models(server.url)
    model, endpoint = choices[seed % len(choices)]
    agent, memory, sent, learned = Agent(), AgentMemory([TaskStep(task="Begin.")]), encoding.SentHistory(), ()
    for number in range(60):
        match chance.randrange(24):
            case 0:  # A fallback.
                model, endpoint = chance.choice(choices)
            case 1:
                correction = Decision(action="self_correct", subject=chance.choice(CORRECTIONS), reason="Refused.")
                learned = corrections.merged(learned, [correction])
            case 2:
                agent.shown, agent.instructions = chance.choice(VIEWS), chance.choice(TEXTS)
            case _:
                change(chance, memory, reply(chance, model, endpoint))

        with encoding.reusing(sent):
            digest = model.generate(request_of(agent, memory, learned)).request_digest

        anew = request_of(agent, AgentMemory(deepcopy(memory.steps)), learned)
        expected = dumps(model.write(model.fit(anew))).encode()
        assert server.requests.pop().content == expected, f"Request {number} differs."
        assert digest == fingerprint(expected)


@pytest.mark.parametrize("value", [True, 1.0])
@pytest.mark.parametrize("in_place", [True, False])
def test_an_argument_that_changes_to_an_equal_value_is_sent_as_it_now_is(server, value, in_place):
    def step(number, n=1):
        call = ToolCall(wire_id=f"c{number}", name="lookup", arguments={"n": n}, status=CallStatus.SUCCEEDED)
        return ActionStep(tool_calls=(call,))

    model, memory = models(server.url)[0][0], AgentMemory([TaskStep(task="Begin."), *map(step, range(4))])
    with encoding.reusing(encoding.SentHistory()):
        model.generate(request_of(Agent(), memory, ()))
        if in_place:
            memory.steps[1].tool_calls[0].arguments["n"] = value
        else:
            memory.steps[1] = step(0, value)
        model.generate(request_of(Agent(), memory, ()))

    assert server.requests.pop().body["messages"][1]["tool_calls"][0]["function"]["arguments"] == dumps({"n": value})
