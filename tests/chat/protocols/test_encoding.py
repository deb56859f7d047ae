"""What becomes of a draft that does not simply grow. The worker's timing decides which states a stream sees."""

import json
from dataclasses import replace
from types import SimpleNamespace
from uuid import uuid4

import pytest

from agents_app.chat.protocols.completions import _Chunks
from agents_app.chat.types import Exchange, Reply, State

EXCHANGE = Exchange(id=uuid4(), key="m.1", run=uuid4(), text="Hi", files=(), reply=Reply(state=State.WORKING))


def encoder():
    return _Chunks(SimpleNamespace(id="chat.1", chat=SimpleNamespace(agent="helper")), EXCHANGE)


def chunks(frames):
    return [json.loads(each.removeprefix("data: ")) for each in frames.split("\n\n")[:-2]]


@pytest.mark.parametrize(
    ("drafts", "sent"),
    [
        ([], "One two."),
        (["One", "One", "One two."], "One two."),
        (["One", ""], "One two."),
        (["\n One"], "One two."),
        (["One t", "", "On", "One two"], "One two."),
        (["Wait", "", "One"], "Wait\n\nOne two."),
        (["One two. Three"], "One two. Three\n\nOne two."),
    ],
)
def test_the_answer_is_neither_lost_nor_doubled(drafts, sent):
    replies = [
        *(Reply(state=State.WORKING, text=each) for each in drafts),
        Reply(state=State.ANSWERED, text="One two."),
    ]
    writer = encoder()
    frames = "".join(writer.write([replace(EXCHANGE, reply=reply)]) for reply in replies)
    assert "".join(each["choices"][0]["delta"].get("content", "") for each in chunks(frames)) == sent


def test_a_stream_whose_conversation_is_erased_ends_with_an_error():
    writer = encoder()
    assert chunks(writer.write([]))[-1]["error"]["code"] == "not_found"
    assert writer.is_done
