"""Files that are passed straight to a model, and the limits on what one request holds."""

import base64
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents_app import AnthropicModel, CallRequest, Media, Message, OpenAIModel, Request
from agents_app.core.files import isolation
from agents_app.core.files.preparing import Prepared
from agents_app.core.llm.fitting import files as fitting
from agents_app.core.llm.profiles import Profile
from agents_app.core.llm.types import CHAT, MESSAGES, RESPONSES
from tests.support.files import PNG, SAMPLES, pdf, sideways_photo

INVOICE = Media.from_bytes(pdf("Total: 42"), name="invoice.PDF")
SHEET = Media.from_bytes("a;b\r\né;2\r\n".encode("utf-16"), name="sheet.csv")
INLINE_PDF = {"filename": "invoice.pdf", "file_data": f"data:application/pdf;base64,{INVOICE.data}"}
NATIVE = {
    CHAT: {"type": "file", "file": INLINE_PDF},
    RESPONSES: {"type": "input_file", **INLINE_PDF},
    MESSAGES: {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": INVOICE.data},
        "title": "invoice.PDF",
    },
}
PROFILE = Profile(provider="host", model="m", pdf=True)
every_endpoint = pytest.mark.parametrize("endpoint", NATIVE)


def user(*media):
    return Message(role="user", text="Look", media=media)


def called(*media, opaque=None):
    reply = Message(role="assistant", calls=(CallRequest(id="c1", name="get"),), opaque=opaque)
    return [reply, Message(role="tool", call_id="c1", text="Here", media=media)]


@pytest.fixture
def send(llm):
    def send(endpoint, *messages, **abilities):
        model = AnthropicModel("m") if endpoint == MESSAGES else OpenAIModel("m", endpoint=endpoint)
        reply = model.generate(Request(messages=messages), profile=replace(model.profile, **abilities))
        last = (llm.turns[-1].body.get("messages") or llm.turns[-1].body["input"])[-1]
        parts = last.get("content") or last["output"]
        parts = [{"text": parts}] if isinstance(parts, str) else parts[0].get("content", parts)
        return parts, [(decision.action, decision.subject) for decision in reply.decisions]

    return send


@every_endpoint
@pytest.mark.parametrize("history", [[user(INVOICE)], [user(), *called(INVOICE)]], ids=["user", "tool"])
def test_a_pdf_is_sent_as_a_file_to_a_model_that_takes_one(send, endpoint, history):
    parts, decisions = send(endpoint, *history, pdf=True)
    assert (parts[1:], decisions) == ([NATIVE[endpoint]], [])


@every_endpoint
def test_other_models_get_text_and_notes(send, endpoint):
    files = (INVOICE, Media.from_bytes(pdf(""), name="scan.pdf"), SHEET, Media.from_bytes(PNG))
    [part], decisions = send(endpoint, user(*files), pdf=False, images=False)
    assert re.sub(r"[0-9a-f]{16}", "MARK", part["text"]).splitlines() == [
        "Look",
        '[The PDF "invoice.PDF" is given as its text only.]',
        *('[The PDF "invoice.PDF" begins: MARK]', "[Page 1]", "Total: 42", "[It ends: MARK]"),
        '[The PDF "scan.pdf" cannot be shown to you, and has no text to extract. It may be a scan.]',
        *('[The file "sheet.csv" begins: MARK]', "a;b", "é;2", "[It ends: MARK]"),
        "[The attached image is left out, because you cannot see images.]",
    ]
    assert decisions == [("translate", "pdf"), ("drop_parameter", "pdf"), ("drop_parameter", "images")]


def test_text_is_a_document_on_messages(send):
    source = {"type": "text", "media_type": "text/plain", "data": "a;b\né;2\n"}
    assert send(MESSAGES, user(SHEET), pdf=True)[0][1] == {"type": "document", "source": source, "title": "sheet.csv"}


@pytest.mark.parametrize("endpoint", [CHAT, MESSAGES])
def test_the_model_is_told_when_a_text_is_not_unicode(send, endpoint):
    parts, _ = send(endpoint, user(Media.from_bytes("Цена;2".encode("cp1251"))), pdf=True)
    assert "not UTF-8 and was read as windows-1252" in parts[0]["text"]


def test_an_encrypted_pdf_is_never_sent_as_a_file(send):
    [part], decisions = send(MESSAGES, user(Media.from_bytes((SAMPLES / "restricted.pdf").read_bytes())), pdf=True)
    assert ("Balance: 12" in part["text"], decisions) == (True, [("translate", "pdf")])


def test_a_pdf_at_a_url_goes_only_where_the_provider_fetches_it(send):
    message = user(Media(media_type="application/pdf", url=(url := "http://127.0.0.1:1/a.pdf")))
    assert send(MESSAGES, message, pdf=True)[0][1] == {"type": "document", "source": {"type": "url", "url": url}}
    assert send(RESPONSES, message, pdf=True)[0][1] == {"type": "input_file", "file_url": url}
    assert send(CHAT, message, pdf=True)[1] == [("drop_parameter", "pdf")]


def test_a_photo_is_prepared_once_however_often_it_is_sent(send, monkeypatch):
    photo = Media(url=Media.from_bytes(sideways_photo((90, 60))).location, name="/home/ada/lid.jpg")
    first, _ = send(MESSAGES, user(photo))
    monkeypatch.delattr(isolation, "read")
    assert send(MESSAGES, user(replace(photo)))[0] == first
    assert first[0]["text"] == 'Look\n[The image "lid.jpg" follows.]'
    assert b"SecretCam" not in base64.b64decode(first[1]["source"]["data"])


@pytest.mark.parametrize("media", [Media(data="é"), Media(), Media.from_bytes(PNG[:45])], ids=["é", "empty", "half"])
def test_a_file_that_cannot_be_read_becomes_a_note(send, media):
    [part], [(action, _)] = send(CHAT, user(media))
    assert ("cannot be read" in part["text"], action) == (True, "drop_parameter")


def fit_files(messages, profile, endpoint):
    return fitting.fit_files(Request(messages=messages), profile, endpoint)[:2]


def image(name="", size=4):
    return Prepared(media_type="image/png", data="A" * size, name=name, pixels=1000)


def document(pages):
    return Prepared(media_type="application/pdf", data="AAAA", pages=pages, text="Words.")


def names(messages):
    return [media.name for message in messages for media in message.media]


@pytest.mark.parametrize(("size", "kept"), [(4, 100), (1_600_000, 11)])
def test_in_a_long_thread_the_oldest_images_make_room(size, kept):
    one = image(size=size)
    fitted, [decision] = fit_files(tuple(user(replace(one, name=str(n))) for n in range(120)), PROFILE, CHAT)
    assert names(fitted) == [str(n) for n in range(120 - kept, 120)]
    assert (fitted[0].text, decision.subject) == (
        'Look\n[The image "0" is no longer shown, to make room for newer files.]',
        "images",
    )


def test_an_older_pdf_goes_on_as_text_when_the_pages_run_out():
    (old, new), _ = fit_files((user(document(60)), user(document(60))), PROFILE, RESPONSES)
    assert ("Words." in old.text, len(old.media), len(new.media)) == (True, 0, 1)


def test_a_full_thread_leaves_room_for_the_tools_of_a_model_that_binds_its_thinking():
    history = (*(user(image()) for _ in range(120)), *called(image("new"), opaque=["signed"]))
    assert names(fit_files(history, PROFILE, MESSAGES)[0])[-1] == "new"


def test_a_text_too_long_for_the_model_is_cut_and_the_model_is_told():
    [message], [decision] = fit_files(
        (user(Media.from_bytes(b"z" * 50_000)),), replace(PROFILE, context_size=8000), CHAT
    )
    assert (message.text.count("z"), "only the first 14,400 characters" in message.text) == (14_400, True)
    assert decision.reason == "The attached file was cut to 14,400 characters."


FILES = st.lists(
    st.sampled_from(
        [
            image(),
            image(size=7_000_000),
            document(1),
            document(45),
            Prepared(media_type="text/plain", text="z" * 200_000),
        ]
    ),
    max_size=4,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(FILES, min_size=1, max_size=5), st.lists(FILES, max_size=5), st.sampled_from([4000, 200_000, None]))
def test_requests_keep_the_limits_and_never_change_what_thinking_is_bound_to(turns, results, context_size):
    history, before = tuple(user(*files) for files in turns), ()
    for files in [*results, []]:
        fitted, _ = fit_files(history, replace(PROFILE, context_size=context_size), MESSAGES)
        sent = [media for message in fitted for media in message.media]
        assert fitted[: len(before)] == before
        assert sum(len(each.data) for each in sent) <= 18_000_000
        assert sum(each.pages for each in sent) <= 100
        history, before = (*history, *called(*files, opaque=["signed"])), fitted
