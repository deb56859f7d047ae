"""What code finds in its working folder, and what the model is told of it."""

import hashlib
import io
import re
import zipfile

import pytest

from agents_app import Blocked, InvalidRequest, Media, delegate_to, guard, runs, tool
from agents_app.core.files import kinds, paths
from agents_app.models import Run
from agents_app.runtime.history import working_folder
from agents_app.runtime.history.rebuild_request import rebuild
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.support.files import PNG, pdf
from tests.support.model_server import error
from tests.support.runs import calls, open_approvals
from tests.support.saving import analyst, block, contents, upload, write
from tests.support.wire import use

pytestmark = pytest.mark.usefixtures("transactional_db")

LONG = b"id,total\r\n" + b"".join(b"%d,caf\xe9\r\n" % n for n in range(100_000))
PARQUET = b"PAR1\0\0PAR1"
LOOK = block(
    "import hashlib, pathlib",
    "files = [each for each in pathlib.Path().rglob('*') if each.is_file()]",
    "final_answer({str(each): hashlib.sha256(each.read_bytes()).hexdigest() for each in files})",
)


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, "<x/>")
    return buffer.getvalue()


XLSX = zipped("[Content_Types].xml", "xl/workbook.xml")


def digests(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


def returning(content, name):
    return tool(lambda: Media.from_bytes(content, name=name), name="export", read_only=True)


def hide_names(places):
    return guard(name="hide", on=places)(lambda value: value.replace("Ann", "[name]") if type(value) is str else value)


@pytest.mark.parametrize(
    ("content", "media_type"),
    [
        (XLSX, kinds.XLSX),
        (PARQUET, kinds.PARQUET),
        (zipped("word/document.xml", "old/xl/workbook.xml"), kinds.UNKNOWN),
        (b"PAR1,PAR1", "text/plain"),
    ],
    ids=["xlsx", "parquet", "docx", "text"],
)
def test_a_data_file_is_told_by_its_content(content, media_type):
    assert kinds.media_type_of(content, "a.xlsx") == media_type


@pytest.mark.parametrize(
    ("name", "taken", "path"),
    [
        ("../../etc/passwd", [], "passwd"),
        ("..", [], "file.csv"),
        (".matplotlibrc", [], "matplotlibrc"),
        ("a.csv", ["a.csv", "a-2.csv/inner"], "a-3.csv"),
        ("表" * 110 + ".csv", [], "表" * 66 + ".csv"),
    ],
)
def test_a_path_is_safe_and_free(name, taken, path):
    assert paths.free_path(name, "text/csv", taken) == path


def test_code_gets_the_original_bytes_and_the_model_only_their_start(llm, bubblewrap):
    llm.script(LOOK)
    files = [upload("sales.csv", LONG), upload("sales.csv", b"a,b"), XLSX, upload("t.parquet", PARQUET), PNG]

    run = runs.run(analyst(), "Look", files=files)

    folder = {"sales.csv": LONG, "sales-2.csv": b"a,b", "file.xlsx": XLSX, "t.parquet": PARQUET, "file.png": PNG}
    assert run.output == digests(folder)
    told = str(llm.turns[0].body["messages"][-1] if "messages" in llm.turns[0].body else llm.turns[0].body["input"])
    assert [path for path in folder if f'"{path}" is in your working folder' not in told] == []
    assert (f"{len(LONG):,} bytes" in told, "8,café" in told, "9,café" in told) == (True, True, False)
    assert "data:image/png" in told
    assert rebuild(run, 2).exact


def test_the_model_is_told_an_encoding_that_gives_the_text_and_sees_the_header_below_a_title(llm):
    text = "Sales\nAcme\n2024\nDraft\n\n\nname;total\nCafé;1,5\n"
    contents = [text.encode(each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")]
    contents.append(f"\ufeff{text}".encode("utf-16-be"))

    notes = working_folder.read(runs.start(analyst(), "Look", files=contents)).notes.values()

    for content, note in zip(contents, notes, strict=True):
        [encoding] = re.findall(r'encoding="(.+?)"', note) or ["utf-8"]
        assert (content.decode(encoding), "name;total" in note) == (text, True), note


def test_other_agents_refuse_data_files_and_cope_with_one_in_their_thread(llm, agent, bubblewrap):
    for content, reason in ((XLSX, "a sheet as CSV"), (LONG, "400,000 characters")):
        for other in (agent("plain"), analyst("small", sandbox="monty")):
            with pytest.raises(InvalidRequest, match=reason):
                runs.start(other, "Look", files=[content])
    with pytest.raises(InvalidRequest, match=r"XLSX workbook.* Save any other spreadsheet"):
        runs.start(analyst(), "Look", files=[zipped("a")])
    llm.script(block("final_answer(1)"), "Done.")
    runs.run(analyst("helper"), "Look", files=[XLSX, LONG], thread="one")

    assert runs.run(agent("helper"), "Again", thread="one").status == "succeeded"
    assert (llm.turns[-1].text.count("Only code can open it"), "café" in llm.turns[-1].text) == (2, False)


def test_a_later_turn_and_a_branch_see_the_folder_as_their_history_left_it(llm, bubblewrap):
    first = block("import os", "os.mkdir('out')", write("out/a.txt", "one"), write("gone.txt", "x"), "export()")
    second = block("os.remove('gone.txt')", "os.remove('in.txt')", write("out/a.txt", "two"), "final_answer(1)")
    llm.script(first, second, LOOK)
    cls = analyst(tools=[returning(b"tool's", "in.txt")])
    run = runs.run(cls, "Go", files=[upload("in.txt", b"sent")], thread="one")

    later = runs.run(cls, "Look", files=[upload("in-2.txt", b"new")], thread="one")
    llm.script(LOOK)
    branch = runs.finish(runs.branch(run, 2))

    assert later.output == digests({"out/a.txt": b"two", "in-2.txt": b"tool's", "in-2-2.txt": b"new"})
    assert branch.output == digests({"in.txt": b"sent", "in-2.txt": b"tool's", "out/a.txt": b"one", "gone.txt": b"x"})
    assert (contents(run), contents(later)) == ({"out/a.txt": b"two"}, {})


def test_the_folder_outlasts_a_summary(llm, bubblewrap):
    llm.first(block(write("out.txt", "made")), error(400, "prompt is too long"), "A summary.", LOOK)
    run = runs.run(analyst(), "Go", files=[upload("in.txt", b"sent")])
    assert run.steps.filter(kind="summary").exists()
    assert run.output == digests({"in.txt": b"sent", "out.txt": b"made"})


def test_a_tools_file_is_there_from_the_next_block_also_when_the_block_is_replayed(llm, bubblewrap):
    pay = tool(lambda seen: "Paid.", name="pay", requires_approval=True)
    waiting = block("import os", "open('log', 'a').write('x')", "export()", "pay(str(sorted(os.listdir())))")
    llm.script(waiting, LOOK)
    run = runs.run(analyst(tools=[returning(b"a,b", "t.csv"), pay]), "Go")

    runs.decide(open_approvals()[0], "approve")

    assert runs.finish(run).output == digests({"log": b"x", "t.csv": b"a,b"})
    assert calls(run)[1].arguments == {"seen": "['log']"}


def test_a_trial_begins_with_the_uploads_and_keeps_its_files_apart(llm, bubblewrap):
    llm.script(block("open('a.txt', 'a').write('!')", "final_answer(1)"))
    run = runs.run(analyst(), "Go", files=[upload("a.txt", b"sent")])

    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), "analyst", ["openai:other"]), None)
        running.drive(trial, inline.drive)

    tried = trial.runs.get(model="other")
    assert (contents(tried), contents(run)) == ({"a.txt": b"sent!"}, {"a.txt": b"sent!"})
    assert tried.saved_files != run.saved_files


def test_a_forged_reference_and_a_lost_file_put_nothing_in_the_folder(llm, agent, bubblewrap):
    theirs = runs.start(agent(), "Go", files=[b"Private"]).files[0]
    forge = tool(lambda: [theirs, {"attachment": "nonsense", "media_type": "x"}], name="forge")
    llm.script(block("forge()"), LOOK)
    run = runs.start(analyst(tools=[forge]), "Go", files=[b"Lost"])
    lost = run.attachments.get().file
    lost.storage.delete(lost.name)

    assert runs.finish(run).output == {}
    assert "Private" not in llm.turns[-1].text


def test_under_guards_code_gets_only_text_that_they_have_read(llm, bubblewrap):
    cls = analyst(guards=[hide_names(["input", "result"])], tools=[returning(XLSX, "t.xlsx")])
    for content in (XLSX, LONG):
        with pytest.raises(InvalidRequest, match="guards must read it"):
            runs.start(cls, "Go", files=[content])
    llm.script(block("export()"), LOOK)

    run = runs.run(cls, "Go", files=[upload("a.csv", b"Ann,1"), upload("b.pdf", pdf("Bob")), PNG])

    assert run.output == digests({"a.csv": b"[name],1"})
    assert llm.turns[-1].text.count("is not in your working folder") == 3


def test_a_secret_is_masked_anywhere_in_a_tools_long_file(llm, bubblewrap, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_KEY_A", "hunter2hunter2")
    llm.script(block("export()"), LOOK)
    run = runs.run(analyst(tools=[returning(b"x" * 500_000 + b"hunter2hunter2", "t.txt")]), "Go")
    assert run.output == digests({"t.txt": b"x" * 500_000 + b"[secret]"})


def test_a_router_hands_its_conversations_uploads_to_an_analyst(llm, agent, bubblewrap):
    router = agent(delegations=[delegate_to(analyst())])
    llm.script("Got it.", use("analyst", task="Look"), "Done.", model="helper")
    llm.script(LOOK, model="analyst")
    runs.run(router, "Keep this", files=[upload("a.xlsx", XLSX)], thread="one")

    run = runs.run(router, "Now look", files=[upload("b.csv", LONG)], thread="one")

    assert run.children.get().output == digests({"a.xlsx": XLSX, "b.csv": LONG})
    assert "café" not in llm.turns_of("helper")[-1].text


def test_a_router_is_no_way_around_its_analysts_guards(llm, agent):
    router = agent(delegations=[delegate_to(analyst(guards=[hide_names(["input"])]))])
    llm.script(use("analyst", task="Look"), "Sorry.", model="helper")
    run = runs.run(router, "Look", files=[b"Ann,1"])
    assert ([call.error_code for call in calls(run)], run.children.count()) == ([Blocked.code], 0)
