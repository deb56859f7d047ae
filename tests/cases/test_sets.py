"""Filling sets from runs, corrections and files, by the command, the API and the admin."""

import json
from io import StringIO

import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from agents_app import InvalidRequest, access, case_sets, runs
from agents_app.models import Case, CaseSet, Run
from tests.chat.conftest import Customer
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.runs import work_off

ADMIN, API = "/admin/agents_app", "/api/v1"
EDITOR = ("add_caseset", "change_caseset", "delete_caseset")


@pytest.fixture(autouse=True)
def helper(load, llm, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "uploads"
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: user.last_name}
    load('[[agents]]\nname = "helper"\nprovider = "openai"\nmodel = "helper"\nchat = "users"')
    llm.script("Tuesday")


def command(*arguments):
    call_command("agents_cases", *map(str, arguments), stdout=(out := StringIO()))
    return out.getvalue()


def held(cases=Case.objects):
    return dict(cases.values_list("task", "expected"))


def save_all(user=None):
    return case_sets.add_runs("saved", access.visible_runs(user) if user else Run.objects.all(), user)


def logged_in(client, user):
    client.force_login(user)
    return client


def fields_of(page, selector):
    """What a browser would send from the form as it is shown."""
    form = BeautifulSoup(page.text, "html.parser").select_one(selector)
    sent = {each["name"]: each.text.replace("\n", "\r\n") for each in form.select("textarea")}
    for each in form.select("input[type=hidden], select"):
        chosen = each.select_one("[selected]") or each
        sent.setdefault(each["name"], []).append(chosen.get("value", ""))
    return sent


def test_a_case_expects_the_latest_correction_or_else_an_output_that_nobody_faulted(llm, person):
    runs.run("helper", "plain")
    runs.rate(runs.run("helper", "bad"), -1)
    runs.rate(corrected := runs.run("helper", "corrected"), -1, correction="Sunday")
    runs.rate(corrected, -1, correction="Monday", user=person())
    llm.first(error(400, "No."))
    runs.run("helper", "failed")

    assert (save_all().without_expected, held()) == (
        2,
        {"plain": "Tuesday", "bad": None, "corrected": "Monday", "failed": None},
    )


def test_runs_that_cannot_stand_alone_are_skipped_with_the_reason(woken):
    runs.run("helper", "later", thread=runs.run("helper", "first").thread)
    runs.run("helper", "look", files=[GIF])
    runs.start("helper", "queued")

    told = " ".join(save_all().lines())

    assert held() == {"first": "Tuesday"}
    assert all(
        reason in told for reason in ("1: It is a later turn", "1: It has attached files", "1: It has not ended")
    )


def test_collecting_again_adds_no_duplicate_and_keeps_an_edited_answer():
    edited, plain, _ = (runs.run("helper", task) for task in ("edited", "plain", "uncorrected"))
    with pytest.raises(CommandError, match='no run of "helper" with a correction'):
        command("collect", "saved", "helper")
    assert 'Cases added to "saved": 3.' in command("collect", "saved", "helper", "--runs", 9)
    Case.objects.filter(source=edited).update(expected="Friday")
    for run in (edited, plain):
        runs.rate(run, -1, correction="Monday")

    told = command("collect", "saved", "helper")

    assert held() == {"edited": "Friday", "plain": "Monday", "uncorrected": "Tuesday"}
    assert "took a new correction: 1." in told
    assert "Skipped 1: It is already in the set." in told


def test_a_case_is_as_private_as_its_run_and_its_correction(person, admin_user):
    owner, colleague = person(*EDITOR, last_name="org:1"), person(*EDITOR, last_name="org:1")
    manager, stranger = (person(*EDITOR, "view_account_runs", last_name=key) for key in ("org:1", "org:2"))
    runs.run("helper", "own", user=owner)
    runs.rate(runs.run("helper", "corrected by staff", user=owner), -1, correction="Monday", user=admin_user)
    Customer("/chat/helper/", owner).send("chat")
    work_off()
    save_all()
    case_sets.add_cases("saved", [Case(task="the site's")], admin_user)
    case_sets.add_cases("saved", [Case(task="uploaded")], owner)

    def seen(user):
        return set(held(access.visible_cases(user)))

    assert seen(owner) == {"own", "uploaded", "the site's"}
    assert seen(manager) == seen(admin_user) == set(held())
    assert seen(colleague) == seen(stranger) == {"the site's"}
    assert seen(person("view_run")) == set()
    owner.delete()
    assert seen(stranger) == {"the site's"}


def test_an_owner_cannot_collect_a_correction_by_staff(person, admin_user):
    owner = person(*EDITOR)
    runs.rate(runs.run("helper", "When?", user=owner), -1, correction="For staff", user=admin_user)
    with pytest.raises(InvalidRequest, match="with a correction"):
        case_sets.add_corrections("saved", "helper", owner)
    save_all(owner)
    assert held() == {"When?": "Tuesday"}


def test_the_command_imports_all_or_nothing_and_exports(tmp_path, monkeypatch):
    (file := tmp_path / "cases.csv").write_text("task;expected\nA;1\nB;2;3\n")
    with pytest.raises(CommandError, match=r"cases.csv: line 3"):
        command("import", "sums", file)
    assert command("list") == "There are no case sets.\n"
    file.write_text("task;expected\nA;1\nB;2\n")
    command("import", "sums", file)
    assert "Skipped 2" in command("import", "sums", file)
    assert json.loads(command("export", "sums").splitlines()[0]) == {"task": "A", "inputs": {}, "expected": "1"}
    command("export", "sums", out := tmp_path / "out.csv")
    out.write_bytes(out.read_bytes().replace(b'"2"', b'"3"'))
    command("import", "sums", out, "--replace")
    assert (held(), command("list")) == ({"A": "1", "B": "3"}, "sums: 2\n")

    monkeypatch.setattr(case_sets, "MAX_CASES", 2)
    for arguments, message in [
        (("import", "sums", file), "at most 2 cases"),
        (("import", "no good", file), "cannot name a case set"),
        (("import", "sums", tmp_path / "absent.csv"), "absent.csv cannot be used"),
        (("export", "sum"), 'Did you mean "sums"'),
    ]:
        with pytest.raises(CommandError, match=message):
            command(*arguments)
    assert held() == {"A": "1", "B": "3"}


def test_the_api_fills_edits_and_exports_a_set(client, person):
    user = person(*EDITOR, last_name="org:1")
    mine, theirs = runs.run("helper", "mine", user=user, context={"key": "hush"}), runs.run("helper", "theirs")
    logged_in(client, user)
    path = f"{API}/case-sets/saved/cases/"

    def send(method, to, **body):
        return getattr(client, method)(to, body, content_type="application/json")

    assert [send("post", f"{API}/case-sets/", name="saved").status_code for _ in range(2)] == [201, 409]
    assert send("post", path, runs=[mine.pk, theirs.pk]).status_code == 400
    assert "cases[1]: " in send("post", path, cases=[{"task": "A"}, {}]).json()["error"]["message"]
    assert held() == {}
    assert send("post", path, runs=[mine.pk]).json()["added"] == 1
    send("post", path, cases=[{"task": "A", "account": "org:2", "context": {"key": 1}, "owner": None}])
    client.post(path, {"file": SimpleUploadedFile("b.csv", b"task,account\nB,org:2\n")})
    written = Case.objects.filter(source=None)
    assert list(written.values_list("account", "context", "owner")) == [("org:1", None, user.pk)] * 2

    one = f"{API}/cases/{written[0].pk}/"
    assert send("patch", one, expected=7).json()["expected"] == 7
    assert [send("patch", one, **body).status_code for body in ({"task": ""}, {"account": "x"})] == [400, 400]
    listed, exported = client.get(path), client.get(f"{API}/case-sets/saved/export/?type=csv")
    assert [each["expected"] for each in listed.json()["results"]] == ["Tuesday", 7, None]
    assert '"mine","Tuesday"' in exported.text
    assert "hush" not in listed.text + exported.text
    assert client.get(f"{API}/cases/{'9' * 30}/").status_code == 404

    save_all()
    assert client.delete(f"{API}/case-sets/saved/").status_code == 403
    Case.objects.filter(source=theirs).delete()
    assert (client.delete(f"{API}/case-sets/saved/").status_code, held()) == (204, {})


def test_the_action_on_the_runs_list_asks_for_a_set(admin_client):
    chosen = [runs.run("helper", task).pk for task in "AB"]
    runs.run("helper", "C")
    page = admin_client.post(f"{ADMIN}/run/", {"action": "save_as_cases", "_selected_action": chosen, "index": 0})
    sent = fields_of(page, "#content-main form") | {"add": "Add"}
    assert "Choose a set, or name a new one" in admin_client.post(f"{ADMIN}/run/", sent).text

    page = admin_client.post(f"{ADMIN}/run/", sent | {"name": "saved"}, follow=True)

    assert held() == {"A": "Tuesday", "B": "Tuesday"}
    assert f"{ADMIN}/trial/add/?cases=saved" in page.text


def test_the_admin_imports_collects_and_searches(admin_client):
    def upload(content):
        sent = {"name": "saved", "add": "Add", "file": SimpleUploadedFile("a.csv", content.encode())}
        return admin_client.post(f"{ADMIN}/caseset/import/", sent, follow=True).text

    assert "a.csv: line 2" in upload("task\nA,B\n")
    assert not CaseSet.objects.exists()
    upload('task,expected\n"<b>Say ""café""</b>",1\nOther,2\n')
    runs.rate(runs.run("helper", "When?"), -1, correction="Monday")
    admin_client.post(f"{ADMIN}/caseset/collect/", {"case_set": "saved", "agent": "helper", "add": "Add"})
    assert held()["When?"] == "Monday"

    page = admin_client.get(f"{ADMIN}/case/", {"q": '"café"'})
    assert [case.expected for case in page.context["cl"].result_list] == ["1"]
    assert "<b>Say" not in page.text


def test_the_form_changes_only_what_was_edited(admin_client):
    case_sets.add_cases("saved", [Case(task=" Two\nlines\n", inputs={"n": 1}, expected=18)], None)
    path = f"{ADMIN}/case/{Case.objects.get().pk}/change/"

    def save(**changes):
        page = admin_client.post(path, fields_of(admin_client.get(path), "#case_form") | changes)
        return Case.objects.values_list("task", "inputs", "expected", "account").get(), page

    assert save(account="org:2")[0] == (" Two\nlines\n", {"n": 1}, 18, "")
    assert save(task='"A"\r\nB', inputs="", expected='{"n": 2}')[0] == ('"A"\nB', {}, {"n": 2}, "")
    assert "not valid JSON" in save(expected='{"n": ')[1].text
    assert "has no &quot;task&quot;" in save(task="")[1].text
    assert save(expected="")[0] == ('"A"\nB', {}, None, "")
    admin_client.post(f"{ADMIN}/case/add/", {"case_set": CaseSet.objects.get().pk, "task": "New", "expected": "007"})
    assert held()["New"] == "007"


def test_an_accounts_staff_neither_read_a_context_nor_give_it_another_task(client, admin_client, person):
    runs.run("helper", "When?", account="org:1", context={"key": "hush"})
    save_all()
    case = Case.objects.get()
    path = f"{ADMIN}/case/{case.pk}/change/"
    logged_in(client, person(*EDITOR, "view_account_runs", last_name="org:1", is_staff=True))

    assert "hush" in admin_client.get(path).text
    assert "hush" not in client.get(path).text
    assert client.get(f"{ADMIN}/case/?context__icontains=hu").status_code == 400
    assert client.get(f"{ADMIN}/caseset/?cases__context__icontains=hu").status_code == 400
    client.post(path, {"case_set": case.case_set_id, "task": "Other", "expected": "Monday"})
    assert client.patch(f"{API}/cases/{case.pk}/", {"task": "Other"}, "application/json").status_code == 403
    assert held() == {"When?": "Monday"}


def test_the_admin_deletes_no_set_with_cases_that_the_user_cannot_see(client, admin_client, person):
    runs.run("helper", "When?")
    pk = save_all().case_set.pk
    logged_in(client, person(*EDITOR, is_staff=True))
    action = {"action": "delete_selected", "_selected_action": pk, "post": "yes"}

    assert client.post(f"{ADMIN}/caseset/{pk}/delete/", {"post": "yes"}).status_code == 403
    assert client.post(f"{ADMIN}/caseset/", action).status_code == 403
    assert held()
    admin_client.post(f"{ADMIN}/caseset/", action)
    assert (held(), CaseSet.objects.count()) == ({}, 0)
