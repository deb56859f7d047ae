"""What becomes of the files that code saves, and who gets them."""

import io
import json
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command
from django.db import OperationalError
from django.utils import timezone

from agents_app import guard, runs
from agents_app.models import Attachment, Observation, Run
from agents_app.runtime.control.prune import prune
from agents_app.runtime.history import saved_files
from agents_app.runtime.state.leases import OWN_WORK_SECONDS, Lease
from agents_app.updates import RunEnded
from tests.chat.conftest import Customer
from tests.chat.protocols.conftest import events
from tests.support.files import PNG
from tests.support.runs import work_off
from tests.support.saving import analyst, block, contents, write

pytestmark = pytest.mark.usefixtures("transactional_db", "bubblewrap")

DONE = "final_answer('Done.')"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'
ODD = 'out/é "<b>;.svg'


@pytest.fixture(autouse=True)
def stored(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "uploads"
    return lambda: sorted(path.read_bytes() for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file())


def observations(run):
    return [each.text for each in Observation.objects.filter(step__run=run).order_by("step__number")]


def before_storing(monkeypatch, act):
    save = FileSystemStorage._save
    monkeypatch.setattr(FileSystemStorage, "_save", lambda *arguments: act() or save(*arguments))


def test_saved_files_are_on_every_page_and_route_until_they_are_pruned(llm, admin_client, stored):
    first = block("import os", "os.mkdir('out')", write("a.csv", "old"), write("scratch", ""), write(ODD, SVG))
    llm.script(first, block("os.remove('scratch')", write("a.csv", "=1+1"), write("chart.png", PNG), DONE))

    run = runs.run(analyst(), "Go")

    assert contents(run) == {"a.csv": b"=1+1", ODD: SVG, "chart.png": PNG}
    assert '"a.csv" (3 bytes)' in observations(run)[0]
    base = f"/api/v1/runs/{run.pk}/"
    steps = admin_client.get(base + "steps/").json()["results"]
    assert [(sorted(each["path"] for each in step["saved_files"]), step["deleted_files"]) for step in steps] == [
        ([], []),
        (["a.csv", ODD, "scratch"], []),
        (["a.csv", "chart.png"], ["scratch"]),
        ([], []),
    ]
    urls = {each["path"]: f"{base}files/{each['attachment']}/" for each in admin_client.get(base).json()["saved_files"]}
    served = {path: admin_client.get(url) for path, url in urls.items()}
    assert {path: (each["Content-Type"], each["Content-Disposition"]) for path, each in served.items()} == {
        "a.csv": ("text/csv", 'attachment; filename="a.csv"'),
        ODD: ("text/plain", "attachment; filename*=utf-8''%C3%A9%20%27%3Cb%3E%3B.svg"),
        "chart.png": ("image/png", 'inline; filename="chart.png"'),
    }
    for address, pictures in ((run.get_absolute_url(), 2), (f"/runs/threads/{run.thread}/", 1)):
        page = admin_client.get(address).text
        assert (page.count(f'src="{urls["chart.png"]}'), urls[ODD] in page, "<b>;" in page) == (pictures, True, False)
    [ended] = [each for each in runs.stream(run) if isinstance(each, RunEnded)]
    assert {each.name for each in ended.saved_files} == set(urls)
    list(prune(timezone.now() + timedelta(days=1)))
    assert stored() == []


def test_the_next_block_sees_files_as_they_were_stored(llm, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_KEY_A", "hunter2hunter2")
    monkeypatch.setattr(saved_files, "MAX_FILES_PER_RUN", 2)
    first = block("import os", "kept = 7", "open('a', 'w').write('hunter2' * 2)", write("b", "b"), write("c", "c"))
    llm.script(first, block(write("d", "d"), "final_answer([kept, sorted(os.listdir()), len(open('a').read())])"))

    run = runs.run(analyst(), "Go")

    assert (run.output, contents(run)) == ([7, ["a", "b", "d"], len("[secret]")], {"a": b"[secret]", "b": b"b"})
    assert ["a run may save 2 files" in each for each in observations(run)] == [True, True]


def test_a_name_may_hold_any_space_but_nothing_invisible_and_a_file_may_be_empty(llm, caplog):
    llm.script(block(write("売上\u3000表.csv", ""), write("a\u202egnp.exe", "x"), DONE))
    run = runs.run(analyst(), "Go")
    assert (contents(run), "only printable" in observations(run)[0]) == ({"売上\u3000表.csv": b""}, True)
    assert "could not be decoded" not in caplog.text


def test_a_block_that_is_undone_saves_nothing(llm, stored):
    llm.script(block(write("a", "a"), "import os", "os._exit(1)"), block(DONE))
    assert (runs.run(analyst(), "Go").output, stored()) == ("Done.", [])


def test_a_storage_that_fails_is_reported_and_the_run_goes_on(llm, monkeypatch):
    before_storing(monkeypatch, lambda: 1 / 0)
    llm.script(block(write("a", "a"), DONE))
    run = runs.run(analyst(), "Go")
    assert (run.output, observations(run)) == ("Done.", ["Not saved: 'a' (the storage failed with ZeroDivisionError)"])


def test_the_lease_is_kept_anew_for_each_file(llm, monkeypatch):
    seen, keep_for = [], Lease.keep_for
    monkeypatch.setattr(Lease, "keep_for", lambda lease, seconds: seen.append(seconds) or keep_for(lease, seconds))
    before_storing(monkeypatch, lambda: seen.append("write"))
    llm.script(block(write("a", "a"), write("b", "b"), DONE))
    runs.run(analyst(), "Go")
    assert [seen[n - 1] > OWN_WORK_SECONDS * 5 for n, each in enumerate(seen) if each == "write"] == [True, True]


def test_a_run_that_is_cancelled_while_it_stores_leaves_no_file(llm, monkeypatch, stored):
    before_storing(monkeypatch, lambda: runs.cancel(Run.objects.get()) and None)
    llm.script(block(write("a", "a"), DONE))
    assert (runs.run(analyst(), "Go").status, stored(), Attachment.objects.count()) == ("cancelled", [], 0)


def test_a_commit_that_is_tried_again_stores_each_file_once(llm, monkeypatch, stored):
    failures, save = [OperationalError("The connection broke.")], Observation.save

    def fail_once(*arguments, **options):
        if failures:
            raise failures.pop()
        save(*arguments, **options)

    monkeypatch.setattr(Observation, "save", fail_once)
    llm.script(block(write("a", "a"), DONE))
    assert (contents(runs.run(analyst(), "Go")), stored(), failures) == ({"a": b"a"}, [b"a"], [])


def test_agents_run_attaches_files_and_writes_the_saved_ones_over_nothing(llm, tmp_path):
    analyst()
    (sent := tmp_path / "in.csv").write_text("a,b")
    llm.script(block("open('copy.csv', 'w').write(open('in.csv').read())", DONE))
    arguments = ["agents_run", "analyst", "Go", "--file", sent, "--save-to", tmp_path / "out"]

    call_command(*arguments, stdout=(said := io.StringIO()))
    sent.write_text("changed")
    with pytest.raises(CommandError, match=r"copy\.csv \(File exists\)"):
        call_command(*arguments, "--json", stdout=(as_json := io.StringIO()))

    assert ("File: copy.csv (3 bytes)" in said.getvalue(), (tmp_path / "out/copy.csv").read_text()) == (True, "a,b")
    assert [each["size"] for each in json.loads(as_json.getvalue())["saved_files"]] == [7]


def statuses(customer):
    files = Attachment.objects.all()
    return {each.read(): customer.get(f"conversations/first/files/{each.pk}/").status_code for each in files}


@pytest.mark.parametrize("backend", [None, {"cascade": {"first": [{"model": "analyst"}] * 2}}], ids=["own", "draft"])
def test_a_customer_gets_the_latest_files_of_their_answer_in_each_protocol(llm, backend):
    analyst(chat="public", default_backend=backend)
    llm.script(block(write("chart.png", "old")), block(write("chart.png", PNG), DONE))
    customer = Customer("/chat/analyst/")
    thread = customer.send("Go", id="m").json()["id"]
    work_off()

    [file] = customer.reply()["files"]
    url = f"/chat/analyst/conversations/{thread}/files/{file['id']}/"
    assert (file["name"], customer.client.get(url).content) == ("chart.png", PNG)
    others = Attachment.objects.exclude(pk=file["id"])
    assert {customer.get(f"conversations/first/files/{each.pk}/").status_code for each in others} == {404}
    assert set(statuses(Customer("/chat/analyst/")).values()) == {404}
    message = {"id": "m", "role": "user", "content": "Go", "parts": [{"type": "text", "text": "Go"}]}
    part = {"type": "file", "mediaType": "image/png", "url": url}
    assert part in list(events(customer.post("ai-sdk/", {"id": "first", "messages": [message]})))
    assert customer.get("ai-sdk/first/messages").json()[-1]["parts"][-1] == part | {"filename": "chart.png"}
    *_, end = events(customer.post("ag-ui/", {"threadId": "first", "runId": "r", "messages": [message]}))
    assert end["result"]["files"] == [file]


def test_answer_guards_keep_files_from_customers_and_a_changed_answers_from_everyone(llm):
    analyst(chat="public", guards=[guard(name="hide", on="answer")(lambda text: text.replace("Ann", "[name]"))])
    llm.script(block(write("a", "work")), block(write("b", "Ann"), "final_answer('Ann')"))
    (customer := Customer("/chat/analyst/")).send("Go")
    work_off()
    assert (customer.reply()["text"], customer.reply()["files"], statuses(customer)) == ("[name]", [], {b"work": 404})
