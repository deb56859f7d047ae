"""A form that is sent twice acts once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import pytest
from bs4 import BeautifulSoup
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.db.models import F
from django.middleware.csrf import CSRF_SECRET_LENGTH

from agents_app import submissions
from agents_app.admin.base import admin_url
from agents_app.definitions import editing
from agents_app.models import DelegationBackend, Submission, ToolDefinition
from agents_app.runtime.engine import invoke_tool
from tests.support.forms import text_of

SHOP = """
backend.base_url = "%s"
tools = [{ name = "refund", method = "POST", path = "/", parameters = [{ name = "order", type = "integer" }] }]
delegation_backends = [{ name = "cheap", model = "gpt-4o-mini" }]
"""


def token(client, path):
    page = BeautifulSoup(client.get(path).text, "html.parser")
    return {"csrfmiddlewaretoken": page.select_one("[name=csrfmiddlewaretoken]")["value"]}


@pytest.fixture
def shop(load, loopback):
    load(SHOP % (server := loopback()).url)
    server.path = admin_url(ToolDefinition.objects.get(name="refund"), "try")
    return server


def test_a_reload_after_trying_a_tool_does_not_call_it_again(admin_client, shop):
    form = {**token(admin_client, shop.path), "arguments-order": "1"}
    first, again = (admin_client.post(shop.path, form, follow=True) for _ in range(2))

    assert ("Result, after" in text_of(first), "acted only the first time" in text_of(again)) == (True, True)
    assert len(shop.requests) == 1


def test_other_values_a_new_form_or_a_script_are_no_repeat(admin_client, shop):
    form, script = token(admin_client, shop.path), {"csrfmiddlewaretoken": "a" * CSRF_SECRET_LENGTH}
    for sent, order in ((form, 1), (form, 2), (token(admin_client, shop.path), 2), (script, 3), (script, 3)):
        admin_client.post(shop.path, {**sent, "arguments-order": order})
    assert [seen.body["order"] for seen in shop.requests] == [1, 2, 2, 3, 3]


def test_a_tool_that_is_off_is_not_tried_and_the_same_form_works_once_it_is_on(admin_client, shop):
    form = {**token(admin_client, shop.path), "arguments-order": "1"}
    ToolDefinition.objects.update(is_active=False)
    refused = admin_client.post(shop.path, form)
    assert ('"refund" is switched off' in text_of(refused), shop.requests) == (True, [])
    assert "Call it" not in admin_client.get(shop.path).text

    ToolDefinition.objects.update(is_active=True)
    admin_client.post(shop.path, form)
    assert len(shop.requests) == 1


@pytest.mark.parametrize(("name", "offered"), [("refund", True), ("ask_user", False)])
def test_try_it_is_offered_only_for_a_tool_that_works_outside_a_run(admin_client, shop, name, offered):
    assert ("Try it" in text_of(admin_client.get(admin_url(ToolDefinition.objects.get(name=name))))) == offered


@pytest.mark.parametrize("first_arrives", [True, False])
def test_a_repeat_leads_where_the_first_did_and_says_the_same_once(admin_client, shop, first_arrives):
    path = "/admin/agents_app/delegationbackend/add/"
    form = {**token(admin_client, path), "name": "other", "description": "<b>", "model": "gpt-4o"}
    first = admin_client.post(path, form)
    if not first_arrives:
        del admin_client.cookies["messages"]

    again = admin_client.post(path, form, follow=True)

    assert again.redirect_chain == [(first.url, 302)]
    assert text_of(again).count("The backend “ other ” was added successfully") == 1
    assert "acted only the first time" in text_of(again)


def test_after_a_crash_in_the_view_a_repeat_says_that_the_outcome_is_unknown(admin_client, shop, monkeypatch):
    def duplicate_and_crash(*arguments, duplicate=editing.duplicate):
        duplicate(*arguments)
        raise RuntimeError

    monkeypatch.setattr(editing, "duplicate", duplicate_and_crash)
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0.1)
    row = DelegationBackend.objects.get()
    form = token(admin_client, admin_url(row))
    with pytest.raises(RuntimeError):
        admin_client.post(admin_url(row, "duplicate"), form)

    again = admin_client.post(admin_url(row, "duplicate"), form, follow=True, HTTP_REFERER=admin_url(row))

    assert (again.status_code, "its outcome is not known yet" in text_of(again)) == (200, True)
    assert DelegationBackend.objects.count() == 2


def test_with_atomic_requests_the_claim_outlasts_a_crash_and_the_view_is_still_atomic(admin_client, shop, monkeypatch):
    def call_and_crash(*arguments, call=invoke_tool.call_outside_run):
        call(*arguments)
        raise RuntimeError

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(invoke_tool, "call_outside_run", call_and_crash)
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0.1)
    form = token(admin_client, shop.path)
    with pytest.raises(RuntimeError):
        admin_client.post(shop.path, form)

    assert "its outcome is not known yet" in text_of(admin_client.post(shop.path, form, follow=True))
    assert (len(shop.requests), LogEntry.objects.count()) == (1, 0)


def test_another_file_of_the_same_name_and_size_is_no_repeat(admin_client, shop):
    form = {**token(admin_client, path := "/admin/agents_app/delegationbackend/import/"), "save": "1"}
    for name in ("one", "two"):
        text = f'delegation_backends = [{{ name = "{name}", model = "gpt-4o" }}]'
        admin_client.post(path, {**form, "file": SimpleUploadedFile("a.toml", text.encode())})
    assert [row.name for row in DelegationBackend.objects.all()] == ["cheap", "one", "two"]


def test_old_submissions_are_deleted(admin_client, shop):
    for _ in range(2):
        Submission.objects.update(created_at=F("created_at") - submissions.KEPT_FOR - timedelta(seconds=1))
        admin_client.post(shop.path, token(admin_client, shop.path))
    assert Submission.objects.count() == 1


@pytest.mark.slow
def test_eight_posts_at_once_on_postgresql_act_once(cluster, loopback):
    cluster.load(SHOP % (server := loopback()).url)
    [[tool]] = cluster.query("SELECT id FROM agents_app_tooldefinition WHERE name = 'refund'")
    path = f"/admin/agents_app/tooldefinition/{tool}"
    form, cookies = token(cluster.logged_in, f"{path}/try/"), cluster.logged_in.cookies

    for view in ("try", "duplicate"):
        with ThreadPoolExecutor(8) as pool:
            sent = [
                pool.submit(httpx2.post, f"{cluster.url}{path}/{view}/", data=form, cookies=cookies) for _ in range(8)
            ]
        assert {each.result().status_code for each in sent} <= {200, 302}

    assert len({each.result().headers["Location"] for each in sent}) == 1
    assert len(server.requests) == 1
    assert cluster.query("SELECT count(*) FROM agents_app_tooldefinition WHERE kind = 'http'") == [(2,)]
