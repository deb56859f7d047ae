"""Files in runs: what is stored, what each later request holds, and what is served."""

import base64
from datetime import timedelta
from io import BytesIO
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.utils import timezone
from PIL import Image

from agents_app import InvalidRequest, Media, runs, tool
from agents_app.core.files import isolation
from agents_app.models import Attachment, Run
from agents_app.runtime.control.prune import prune
from agents_app.runtime.history.rebuild_request import rebuild
from tests.support.files import GIF, PNG, SAMPLES, pdf, saved, scene, sideways_photo
from tests.support.formats import SERVED, every_format
from tests.support.model_server import error, stream
from tests.support.runs import calls
from tests.support.wire import use

HEIC = (SAMPLES / "sideways.heic").read_bytes()


def url_of(run, index=0):
    return f"/api/v1/runs/{run.pk}/files/{run.files[index]['attachment']}/"


@every_format
def test_files_are_prepared_once_and_each_request_repeats_them_exactly(llm, agent, served, monkeypatch):
    llm.script(use("wait"), "Done.")
    files = [ContentFile(HEIC, "IMG_1.HEIC"), ContentFile(pdf("Total: 42"), "bill.pdf"), ContentFile(b"a,b", "s.csv")]
    forget_how = tool(lambda: monkeypatch.delattr(isolation, "read"), name="wait")

    run = runs.run(agent(tools=[forget_how], **served), "Look", files=files)

    first, second = ((turn.body.get("messages") or turn.body["input"]) for turn in llm.turns)
    assert (run.status, second[: len(first)]) == ("succeeded", first)
    assert [each for each in ("IMG_1.HEIC", "image/jpeg", "bill.pdf", "a,b") if each not in llm.turns[0].text] == []
    assert [rebuild(run, number).exact for number in (2, 3)] == [True, True]
    assert [each["media_type"] for each in run.files] == ["image/heic", "application/pdf", "text/csv"]


def test_the_original_is_kept_beside_a_copy_that_browsers_show_and_pruning_deletes_both(llm, agent, admin_client):
    run = runs.run(agent(), "Look", files=[ContentFile(HEIC, "IMG_1.HEIC")])
    original, copy = admin_client.get(url_of(run)), admin_client.get(url_of(run), {"resized": "true"})
    assert (original.content, original["Content-Type"], copy["Content-Type"]) == (HEIC, "image/heic", "image/jpeg")
    assert Image.open(BytesIO(copy.content)).size == (120, 80)
    paths = [Path(each.path) for row in Attachment.objects.all() for each in (row.file, row.resized)]
    list(prune(timezone.now() + timedelta(days=1)))
    assert [path.exists() for path in paths] == [False, False]


@pytest.mark.parametrize(
    ("name", "content", "media_type"),
    [
        ("a.html", b"<html><script>alert(1)</script>", "text/plain"),
        ("a.svg", b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>', "text/plain"),
        ("a.pdf", pdf("x"), "application/pdf"),
    ],
    ids=["html", "svg", "pdf"],
)
def test_a_document_is_served_only_as_a_download(llm, agent, admin_client, name, content, media_type):
    served = admin_client.get(url_of(runs.run(agent(), "Look", files=[ContentFile(content, name)])))
    assert (served.content, served["Content-Type"], served["X-Content-Type-Options"]) == (
        content,
        media_type,
        "nosniff",
    )
    assert served["Content-Disposition"] == f'attachment; filename="{name}"'
    assert "sandbox" in served["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("content", "said"), [(PNG[:45], "damaged"), (b"x" * 400_001, "more than 400,000 characters")], ids=["half", "long"]
)
def test_a_refusal_names_the_file_and_leaves_nothing(llm, agent, settings, tmp_path, content, said):
    settings.MEDIA_ROOT = tmp_path / "uploads"
    with pytest.raises(InvalidRequest, match=f'The file "b" was refused.*{said}'):
        runs.start(agent(), "Go", files=[PNG, ContentFile(content, "b")])
    assert (Run.objects.exists(), settings.MEDIA_ROOT.exists()) == (False, False)


@pytest.mark.parametrize(
    ("media", "said"),
    [
        (Media.from_bytes(PNG[:45]), "damaged or incomplete"),
        (Media.from_bytes(b"PK\3\4\0"), "A file must be an image"),
        (Media.from_bytes(b"x" * 400_001), "only the first 400,000 characters"),
        (Media(data="a"), "must be base64"),
        (Media(url="http://127.0.0.1:1/a.png"), "only a URL"),
    ],
    ids=["half", "zip", "long", "not base64", "url"],
)
def test_a_tools_bad_file_fails_neither_its_call_nor_the_run(llm, agent, media, said):
    llm.script(use("get"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: media, name="get")]), "Go")
    assert (run.status, calls(run)[0].status, said in llm.turns[1].text) == ("succeeded", "succeeded", True)


ROWS = ContentFile(b"1,2\n" * 16_000, "rows.csv")


@pytest.mark.parametrize(
    ("file", "is_refused", "refusal", "kept"),
    [
        (
            ContentFile(pdf("Total: 42"), "a.pdf"),
            lambda turn: '"base64"' in turn.text,
            error(413, "Request Entity Too Large"),
            "Total: 42",
        ),
        (
            ContentFile(pdf("Total: 42") + b" " * 50_000, "a.pdf"),
            lambda turn: len(turn.text) > 30_000,
            error(413, "Request Entity Too Large"),
            "Total: 42",
        ),
        (ROWS, lambda turn: len(turn.text) > 30_000, error(413, "Request Entity Too Large"), "only the first"),
        (ROWS, lambda turn: '"document"' in turn.text, error(400, "Input tag 'document' is unknown."), "1,2"),
        (ROWS, lambda turn: len(turn.text) > 30_000, error(400, "prompt is too long: 9 tokens"), "only the first"),
    ],
    ids=["small body", "large PDF", "large text", "no documents", "small window"],
)
def test_a_file_that_the_provider_refuses_is_reduced_and_its_thread_goes_on(
    llm, agent, file, is_refused, refusal, kept
):
    llm.script(lambda turn: refusal if is_refused(turn) else "Done.")
    reader = agent(model="claude-sonnet-5-5", **SERVED["messages"])
    file.seek(0)

    first = runs.run(reader, "Look", files=[file])

    assert (first.output, kept in llm.turns[-1].text, rebuild(first, 2).exact) == ("Done.", True, True)
    assert runs.run(reader, "And?", thread=first.thread).output == "Done."
    assert kept in llm.turns[-1].text


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Could not process image"),
        error(400, "cannot identify image file"),
        error(400, "You uploaded an unsupported image."),
        stream([{"error": {"code": "invalid_image", "message": "Bad data"}}]),
    ],
)
def test_an_image_that_the_provider_refuses_does_not_hide_later_ones(llm, agent, refusal):
    bad, good = (base64.b64encode(each).decode() for each in (GIF, PNG))
    llm.script(lambda turn: refusal if bad in turn.text else "Done.")
    first = runs.run(agent(), "Look", files=[GIF])

    second = runs.run(agent(), "And this?", files=[PNG], thread=first.thread)

    assert (first.output, second.output, good in llm.turns[-1].text) == ("Done.", "Done.", True)


def test_of_a_tools_images_only_the_refused_one_is_left_out(llm, agent):
    shots = [PNG, GIF, saved(scene(), "PNG")]
    first, bad, last = (base64.b64encode(each).decode() for each in shots)
    shoot = tool(lambda: Media.from_bytes(shots.pop(0)), name="shoot")
    llm.script(lambda turn: error(400, "Invalid image") if bad in turn.text else use("shoot") if shots else "Done.")

    assert runs.run(agent(tools=[shoot]), "Go").output == "Done."
    assert [each in llm.turns[-1].text for each in (first, bad, last)] == [True, False, True]


def test_a_secret_in_a_tools_text_file_is_masked(llm, agent, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_KEY", "hunter2-hunter2")
    llm.script(use("get"), "Done.")
    row = runs.run(
        agent(tools=[tool(lambda: Media.from_bytes(b"key=hunter2-hunter2"), name="get")]), "Go"
    ).attachments.get()
    assert (row.prepared["text"], row.file.read()) == ("key=[secret]", b"key=[secret]")
    assert "hunter2" not in llm.turns[1].text


def test_files_that_an_earlier_release_stored_unchecked_are_prepared_or_noted(llm, agent):
    first = runs.run(agent(), "Look", files=[PNG, PNG])
    for each, content in zip(first.files, (sideways_photo(), PNG[:20]), strict=True):
        Path(Attachment.objects.get(pk=each["attachment"]).file.path).write_bytes(content)
    Attachment.objects.update(prepared=None)

    assert runs.run(agent(), "And?", thread=first.thread).status == "succeeded"

    text, photo = llm.turns[1].body["messages"][0]["content"]
    assert "cannot be read" in text["text"]
    assert Image.open(BytesIO(base64.b64decode(photo["image_url"]["url"].partition(",")[2]))).size == (60, 40)


def test_the_run_page_names_its_own_files_and_nobody_elses(llm, agent, admin_client):
    theirs = runs.run(agent(), "Look", files=[ContentFile(b"x", "salaries.csv")])
    llm.script(use("forge"), "Done.")
    forger = agent(tools=[tool(lambda: theirs.files[0], name="forge")])
    page = admin_client.get(runs.run(forger, "Go", files=[ContentFile(b"x", "<b>.txt")]).get_absolute_url()).text
    assert ("&lt;b&gt;.txt" in page, "salaries" in page) == (True, False)
