"""What a person sees when a page or a form is refused."""

from uuid import uuid4

import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import reverse

from agents_app import runs, tool
from agents_app.models import Run
from tests.support.forms import text_of
from tests.support.runs import open_approvals
from tests.support.wire import use

LIMITS = "A message may have at most 10 files, of at most 20 MB each and 50 MB together."
HERE = {"origin": "http://testserver"}


@pytest.fixture
def forms(admin_user, llm, agent):
    """The address of every acting form."""
    llm.script(use("pay"))
    run = runs.run(agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)]), "Go", user=admin_user)
    own = [run.get_absolute_url() + each for each in ("reply/", "cancel/", "resume/", "steps/1/branch/")]
    return ["/runs/", f"/runs/approvals/{open_approvals()[0].pk}/", *own]


@pytest.fixture
def browser(admin_user):
    """A client whose posts are checked for CSRF."""
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    return client


def token_of(response):
    return BeautifulSoup(response.text, "html.parser").select_one("[name=csrfmiddlewaretoken]")["value"]


def test_a_run_that_is_anothers_deleted_or_unknown_gets_one_and_the_same_page(client, person, llm, agent):
    client.force_login(user := person("add_run"))
    others, deleted = runs.run(agent(), "Go", user=person()).pk, runs.run("helper", "Go", user=user).pk
    Run.objects.filter(pk=deleted).delete()
    answers = [
        getattr(client, method)(f"/runs/{pk}/{rest}")
        for pk in (others, deleted, uuid4())
        for method, rest in [("get", ""), ("get", "steps/2/request/"), ("get", "steps/1/branch/"), ("post", "cancel/")]
    ]
    [(status, text)] = {(each.status_code, text_of(each)) for each in answers}
    assert status == 404
    assert "Inbox" in text
    assert "It may belong to someone else, or have been deleted." in text


def test_a_form_from_before_the_last_login_does_nothing_and_keeps_its_text(browser, forms, settings):
    settings.CSRF_FAILURE_VIEW = "django.views.csrf.csrf_failure"
    old = token_of(browser.get("/runs/"))
    browser.post("/accounts/login/", {"username": "admin", "password": "password", "csrfmiddlewaretoken": old})
    sent = {"csrfmiddlewaretoken": old, "agent": "helper", "task": "Long <thought>", "decision": "approve"}
    for path in forms:
        refused = browser.post(path, sent, headers=HERE)
        assert refused.status_code == 403, path
        assert "reload the page" in text_of(refused)
        assert "What you typed Message Long <thought>" in text_of(refused)
    assert (Run.objects.get().status, len(open_approvals())) == ("waiting", 1)

    fresh = BeautifulSoup(refused.text, "html.parser").main["data-fresh-token"]
    assert browser.post("/runs/", {**sent, "csrfmiddlewaretoken": fresh}, headers=HERE).status_code == 302


def test_a_form_without_a_token_or_from_another_origin_is_refused_and_not_repeated(browser, forms):
    sent = {"agent": "helper", "task": "Planted text", "decision": "approve"}
    token = {"csrfmiddlewaretoken": token_of(browser.get("/runs/"))}
    for path in forms:
        for refused in (browser.post(path, sent), browser.post(path, sent | token, headers={"origin": "null"})):
            assert (refused.status_code, "Planted" in refused.text) == (403, False), path
    assert (Run.objects.get().status, len(open_approvals())) == ("waiting", 1)


@pytest.mark.parametrize("headers", [{"origin": "https://proxy.test"}, {"referer": "https://proxy.test/runs/"}, {}])
def test_a_failed_origin_or_referer_check_is_not_blamed_on_a_login(browser, forms, headers):
    sent = {"csrfmiddlewaretoken": token_of(browser.get("/runs/"))}
    for path in (*forms, "/accounts/login/"):
        refused = browser.post(path, sent, headers=headers, secure=True)
        page = BeautifulSoup(refused.text, "html.parser")
        assert (refused.status_code, page.main.has_attr("data-fresh-token")) == (403, False), path
        assert "CSRF_TRUSTED_ORIGINS" in page.select_one("main header + #problem").text
        assert "logging in" not in page.text


def test_logging_in_after_a_post_leads_back_to_the_page_that_held_the_form(client, forms):
    assert client.post(forms[1], headers={"referer": "http://testserver/runs/inbox/"}).url.endswith("/runs/inbox/")
    assert client.post(forms[1], headers={"referer": "http://127.0.0.1:1/"}).url.endswith("?next=/runs/")


def test_opening_the_address_of_a_form_does_nothing(admin_client, forms):
    opened = admin_client.get(forms[3])
    assert (opened.status_code, opened["Allow"], Run.objects.get().status) == (405, "POST", "waiting")
    assert "This address only receives a form." in opened.text


@pytest.mark.parametrize(
    ("sizes", "status", "said"),
    [
        ([1] * 11, 400, "There are too many files."),
        ([1] * 101, 413, "There are too many files."),
        ([1, 20_000_001], 400, 'The file "1.txt" is too large.'),
    ],
)
def test_files_over_a_limit_are_refused_in_plain_words(browser, forms, sizes, status, said):
    sent = {"csrfmiddlewaretoken": token_of(browser.get("/runs/")), "agent": "helper", "task": "Read"}
    for path in ("/runs/", forms[2]):
        files = [SimpleUploadedFile(f"{n}.txt", b"x" * size) for n, size in enumerate(sizes)]
        refused = browser.post(path, {**sent, "attached": files})
        assert (refused.status_code, f"{said} {LIMITS}" in text_of(refused)) == (status, True)
    assert Run.objects.count() == 1


def test_a_body_that_states_too_great_a_length_is_refused_unread(browser, forms):
    for path in forms:
        refused = browser.post(path, {"task": "Read"}, CONTENT_LENGTH="50000001")
        assert (refused.status_code, f"The files are too large. {LIMITS}" in text_of(refused)) == (413, True)
        assert not refused.wsgi_request._read_started


def test_too_much_text_is_refused_in_plain_words(browser, forms):
    refused = browser.post("/runs/", {"agent": "helper", "task": "x" * 2_700_000})
    assert (refused.status_code, "A form may hold at most 2.6 MB" in refused.text) == (413, True)


def test_a_form_can_ask_to_return_to_the_conversation(admin_client, forms):
    run = Run.objects.get()
    for path in (forms[1], forms[3], forms[2]):
        sent = admin_client.post(path, {"page": "conversation", "decision": "deny", "task": "More"})
        assert sent.url == reverse("agents_app:conversation", args=[run.thread])


def test_a_refusal_is_shown_on_the_conversation_with_what_was_typed(admin_client, forms):
    sent = {"page": "conversation", "decision": "approve", "arguments": "{oops", "task": "More", "inputs": "{oops"}
    for path, kept in ((forms[1], "{oops"), (forms[2], "More")):
        refused = admin_client.post(path, sent)
        assert (refused.status_code, refused.templates[0].name) == (400, "agents_app/conversation.html")
        assert kept in [box.text.strip() for box in BeautifulSoup(refused.text, "html.parser").select("textarea")]
