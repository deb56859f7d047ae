"""What `view_account_runs` gives, and where a run's account shows."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from rest_framework.authtoken.models import Token

from agents_app import ToolContext, access, runs, tool
from agents_app.core.errors import HookFailed
from agents_app.definitions import lookup
from agents_app.models import Run, ToolDefinition
from agents_app.runtime.control import ledger_totals
from agents_app.runtime.engine import invoke_tool
from tests.support.model_server import error

SEE = "view_account_runs"


@pytest.fixture
def helper(agent, llm, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: user.last_name}
    return agent()


def test_it_shows_ones_own_runs_and_the_accounts_but_never_those_without_one(helper, person):
    member, loner = person(SEE, last_name="acme"), person(SEE)
    own, shared = runs.start(helper, "Hi", user=member, account="old"), runs.start(helper, "Hi", account="acme")
    for account in ("", "Acme", "acme2"):
        runs.start(helper, "Hi", account=account)
    assert set(access.visible_runs(member)) == {own, shared}
    assert not access.visible_runs(loner)
    assert not access.visible_runs(person(last_name="acme"))
    assert not access.visible_runs(person(SEE, last_name="acme", is_active=False))


def test_seeing_gives_no_right_to_steer_branch_or_continue(helper, llm, person, client):
    llm.script(error(400, "No."))
    run = runs.run(helper, "Hi", user=person(last_name="acme"))
    client.force_login(person(SEE, "add_run", last_name="acme"))
    for action, body in {"cancel": {}, "resume": {}, "branch": {"step": 1}}.items():
        assert client.post(f"/api/v1/runs/{run.pk}/{action}/", body, "application/json").status_code == 403
    for action in ("cancel", "resume", "steps/1/branch", "reply"):
        assert client.post(f"/runs/{run.pk}/{action}/", {"task": "More"}).status_code == 403
    body = {"agent": "helper", "task": "More", "thread": run.thread}
    assert client.post("/api/v1/runs/", body, "application/json").status_code == 404
    assert "/branch/" not in client.get(run.get_absolute_url()).text
    assert Run.objects.get().status == "failed"


def test_a_client_cannot_choose_the_account(helper, person, client):
    client.force_login(person("add_run", last_name="acme"))
    body = {"agent": "helper", "task": "Hi"}
    assert client.post("/api/v1/runs/", {**body, "account": "globex"}, "application/json").status_code == 400
    assert client.post("/api/v1/runs/", body, "application/json").json()["account"] == "acme"
    assert client.post("/runs/?account=globex", {**body, "account": "globex"}).status_code == 302
    assert [run.account for run in Run.objects.all()] == ["acme", "acme"]


def test_usage_covers_the_same_runs_once_before_and_after_folding(helper, person, client):
    member = person(SEE, last_name="acme", is_staff=True)
    for user, account in ((member, "acme"), (None, "acme"), (member, "old"), (None, "old"), (None, "")):
        runs.run(helper, "Hi", user=user, account=account)
    client.force_login(member)
    for _ in range(2):
        rows = client.get("/api/v1/usage/?by=account").json()["results"]
        assert [(row["key"], row["runs"]) for row in rows] == [("acme", 2), ("old", 1)]
        ledger_totals.fold()
    assert "the usage of the account acme" in client.get("/admin/agents_app/usage/").text


def test_every_list_filters_by_account_and_pages_show_it(helper, admin_client):
    wanted, other = (runs.start(helper, "Hi", account=account) for account in ("org:<7>", "org:<77>"))
    lists = {"/api/v1/runs/": "search", "/runs/": "q", "/admin/agents_app/run/": "q"}
    for path, search in lists.items():
        for name in ("account", search):
            page = admin_client.get(path, {name: wanted.account}).text
            assert (str(wanted.pk) in page, str(other.pk) in page) == (True, False), (path, name)
        assert admin_client.get(path, {"account": "\0"}).status_code < 500
    admin = "/admin/agents_app/run/"
    for path in (wanted.get_absolute_url(), f"/runs/threads/{wanted.thread}/", admin, f"{admin}{wanted.pk}/change/"):
        assert "org:&lt;7&gt;" in admin_client.get(path).text, path


def test_the_command_takes_an_account(helper):
    call_command("agents_run", "helper", "Hi", "--account", "org:7", "--json", stdout=(out := StringIO()))
    assert json.loads(out.getvalue())["account"] == "org:7"


def test_a_call_outside_a_run_has_the_users_account(helper, person, client):
    @tool
    def whose(context: ToolContext) -> str:
        """Tell the account."""
        return context.account

    lookup.mirror_python()
    ToolDefinition.objects.update(serve_mcp=True)
    user = person("add_run", last_name="acme")
    headers = {"Authorization": f"Token {Token.objects.create(user=user).key}", "Accept": "*/*"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whose"}}
    assert (
        client.post("/mcp", body, "application/json", headers=headers).json()["result"]["content"][0]["text"] == "acme"
    )
    assert invoke_tool.call_outside_run(whose, {}, user) == {"result": "acme"}
    call_command("agents_tool", "whose", "--user", user.username, stdout=(out := StringIO()))
    assert json.loads(out.getvalue()) == "acme"


@pytest.mark.parametrize(
    ("hook", "told"), [(lambda user: user.org, "raised AttributeError"), (lambda user: user, "no valid")]
)
def test_a_failing_hook_starts_and_shows_nothing_and_says_why(helper, person, client, settings, hook, told):
    run, user = runs.start(helper, "Hi", account="acme"), person(SEE, "add_run", is_staff=True)
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": hook}
    with pytest.raises(HookFailed, match=told):
        runs.start(helper, "Hi", user=user)
    client.force_login(user)
    pages = ("/api/v1/runs/", "/runs/", run.get_absolute_url(), "/admin/agents_app/run/", "/admin/agents_app/usage/")
    for response in (*map(client.get, pages), client.post("/runs/", {"agent": "helper", "task": "Hi"})):
        assert (response.status_code, told in response.text) == (500, True)
    assert Run.objects.count() == 1


def test_a_hook_that_fails_for_the_sites_staff_stops_only_what_needs_their_account(
    helper, admin_user, admin_client, person, settings, caplog
):
    admin_user.last_name = "acme"
    former, theirs = (runs.run(helper, "Hi", user=user) for user in (admin_user, person(last_name="acme")))
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: f"org:{user.profile.org_id}"}
    named = runs.run(helper, "Hi", user=admin_user, account="acme")
    pages = ["/runs/", "/runs/inbox/", "/admin/agents_app/run/", "/admin/agents_app/usage/"]
    for path in (*pages, *(run.get_absolute_url() for run in (former, theirs, named))):
        assert admin_client.get(path).status_code == 200, path
    assert admin_client.post(f"/runs/{theirs.pk}/steps/1/branch/").status_code == 302
    replies = [admin_client.post(f"/runs/{run.pk}/reply/", {"task": "More"}) for run in (named, former)]
    assert [reply.status_code for reply in replies] == [302, 403]
    assert "ACCOUNT_HOOK" not in caplog.text

    refused = admin_client.post("/runs/", {"agent": "helper", "task": "Hi"})
    assert (refused.status_code, "raised AttributeError" in refused.text) == (500, True)
