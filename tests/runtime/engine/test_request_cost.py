"""A step's request does not repeat the work of the steps before it, and keeps nothing after the run."""

import gc
from collections import Counter

from agents_app import OpenAIModel, runs, tool
from agents_app.core.llm.formats import chat, encoding, messages, responses
from agents_app.core.llm.types import Message
from tests.support.formats import every_format_streamed_or_not
from tests.support.wire import Say, use

STEPS = 8
SCRIPT = [*(Say("", [("lookup", {"n": n})], thinking="Next.") for n in range(STEPS)), "Done."]


@tool(read_only=True)
def lookup(n: int) -> str:
    """Look up a record."""
    return f"Private record {n}"


@every_format_streamed_or_not
def test_an_early_reply_is_converted_no_more_often_than_a_late_one(llm, agent, served, monkeypatch):
    converted = Counter()
    for module in (chat, messages, responses):

        def counting(message, *rest, convert=module._assistant):
            converted[message.calls[0].arguments["n"]] += 1
            return convert(message, *rest)

        monkeypatch.setattr(module, "_assistant", counting)
    llm.script(*SCRIPT)

    run = runs.run(agent(tools=[lookup], **served), "Look them up")

    assert run.output == "Done."
    assert llm.turns[-1].results == [f"Private record {n}" for n in range(STEPS)]
    assert {converted[n] for n in range(STEPS - 1)} in ({2}, {3})


def test_a_models_own_write_gets_the_whole_history_and_its_changes_do_not_pile_up(llm, agent):
    class Marking(OpenAIModel):
        def write(self, fitted):
            body = super().write(fitted)
            for message in body["messages"]:
                if message["role"] == "tool":
                    message["content"] += "!"
            return body

    llm.script(*(use("lookup", n=n) for n in range(3)), "Done.")

    runs.run(agent(tools=[lookup], model=Marking("gpt-4o")), "Look them up")

    assert llm.turns[-1].results == ["Private record 0!", "Private record 1!", "Private record 2!"]


def test_the_encoded_history_ends_with_the_run(llm, agent):
    def kept():
        gc.collect()
        return {id(each): each for each in gc.get_objects() if type(each) in (encoding.SentHistory, Message)}

    llm.script(*SCRIPT[:3], "Done.")
    before = kept()

    assert runs.run(agent(tools=[lookup], provider="openai"), "Look them up").output == "Done."

    assert kept().keys() <= before.keys()
