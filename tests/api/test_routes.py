"""Every route, as four kinds of people. A new route fails here until it is listed."""

import re
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
from bs4 import BeautifulSoup
from django.contrib.auth.models import Group, Permission
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver, reverse
from django.utils import timezone

from agents_app import accounts, case_sets, runs
from agents_app.models import (
    AccountLimit,
    AgentDefinition,
    Callback,
    Case,
    CaseSet,
    Connection,
    DelegationBackend,
    Delivery,
    ModelProfile,
    Run,
    ServedCall,
    ToolDefinition,
    Trial,
    Webhook,
)
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.support.files import GIF
from tests.support.runs import open_approvals
from tests.support.saving import add_saved_files
from tests.support.wire import Say, use

SHOP = """
backend.base_url = "http://127.0.0.1:1"
tools = [{ name = "pay%s", method = "POST", path = "/", requires_approval = true }]
delegation_backends = [{ name = "cheap%s", model = "clerk" }]
agents = [{ name = "clerk%s", provider = "openai", tools = ["pay%s"], chat = "users" }]
"""
BOSS = '[[agents]]\nname = "boss"\nprovider = "openai"\nmodel = "boss"\ntools = [%s]\ndelegations = [%s]'
IN = "login"
# The name, the method, and what another user, the owner and staff get. Nobody gets in without a login.
ROUTES = [
    ("api-run-list", "get", 200, 200, 200),
    ("api-run-list", "post", 400, 400, 400),
    ("api-run-detail", "get", 404, 200, 200),
    ("api-run-steps", "get", 404, 200, 200),
    ("api-run-request", "get", 404, 200, 200),
    ("api-run-events", "get", 404, 200, 200),
    ("api-run-file", "get", 404, 200, 200),
    ("api-run-cancel", "post", 404, 200, 200),
    ("api-run-resume", "post", 404, 409, 409),
    ("api-run-branch", "post", 404, 400, 400),
    ("api-run-feedback", "post", 404, 400, 400),
    ("api-trial-list", "get", 200, 200, 200),
    ("api-trial-list", "post", 403, 403, 400),
    ("api-trial-estimate", "post", 403, 403, 400),
    ("api-trial-detail", "get", 404, 200, 200),
    ("api-trial-cancel", "post", 404, 200, 200),
    ("api-trial-apply", "post", 404, 403, 400),
    ("api-case-set-list", "get", 403, 403, 200),
    ("api-case-set-list", "post", 403, 403, 400),
    *((f"api-case-set-{part}", "get", 403, 403, 200) for part in ("detail", "cases", "export")),
    ("api-case-set-cases", "post", 403, 403, 400),
    ("api-case-set-detail", "delete", 403, 403, 204),
    *(("api-case-detail", method, 404, 404, 200) for method in ("get", "patch")),
    ("api-case-detail", "delete", 404, 404, 204),
    ("branch", "get", 404, 200, 200),
    ("branch", "post", 404, 409, 409),
    ("api-usage", "get", 200, 200, 200),
    ("conversation", "get", 404, 200, 200),
    ("conversation", "post", 404, 400, 403),
    ("conversation-updates", "get", 404, 200, 200),
    ("run-updates", "get", 404, 200, 200),
    ("api-thread-list", "get", 200, 200, 200),
    ("api-thread-detail", "get", 404, 200, 200),
    ("api-approval-list", "get", 200, 200, 200),
    ("api-approval-detail", "get", 404, 200, 200),
    ("api-approval-detail", "post", 404, 403, 400),
    ("api-mcp-call-list", "get", 200, 200, 200),
    ("api-mcp-call-detail", "get", 404, 200, 200),
    ("api-agent-list", "get", 200, 200, 200),
    ("api-agent-detail", "get", 200, 200, 200),
    *((f"api-{kind}-{part}", "get", 403, 403, 200) for kind in ("tool", "backend") for part in ("list", "detail")),
    *((f"api-{kind}-list", "post", 403, 403, 400) for kind in ("agent", "tool", "backend")),
    *((f"api-{kind}-detail", "patch", 403, 403, 200) for kind in ("agent", "tool", "backend")),
    *((f"api-{kind}-detail", "delete", 403, 403, 409) for kind in ("agent", "tool", "backend")),
    *(
        (f"api-{kind}-detail", "put", 403, 403, status)
        for kind, status in (("agent", 200), ("tool", 400), ("backend", 200))
    ),
    *((f"api-{kind}-cascades", "get", 403, 403, 200) for kind in ("agent", "backend")),
    *((f"api-{kind}-put-back", "post", 403, 403, 200) for kind in ("agent", "backend")),
    ("api-schema", "get", 200, 200, 200),
    ("api-docs", "get", 200, 200, 200),
    ("api-docs-asset", "get", 200, 200, 200),
    ("mcp", "post", 401, 401, 401),
    ("runs", "get", 200, 200, 200),
    ("runs", "post", 400, 400, 400),
    ("inbox", "get", 200, 200, 200),
    ("run", "get", 404, 200, 200),
    ("request", "get", 404, 200, 200),
    ("reply", "post", 404, 400, 403),
    ("cancel", "post", 404, 302, 302),
    ("resume", "post", 404, 409, 409),
    ("decide", "post", 404, 403, 400),
    ("feedback", "post", 404, 400, 400),
    ("chat", "get", 200, 200, 200),
]


@pytest.fixture
def grow(load, llm, person):
    """Adds definitions, and a run of the owner's whose children all wait for approval."""
    owner, size = person("add_run", is_staff=True), 0
    llm.script(lambda turn: use(turn.tools[0]), "Differently.", model="clerk")

    def grow(more):
        nonlocal size
        for n in range(size, size := size + more):
            load(SHOP % (n, n, n, n), name=f"shop{n}.toml")
            ModelProfile.objects.create(pattern=f"other{n}")
            accounts.set_limit(f"org:{n}", max_tokens=1000, period="day")
        edges = ", ".join(f'{{ agent = "clerk{n}", backend = "cheap{n}" }}' for n in range(size))
        load(BOSS % (", ".join(f'"pay{n}"' for n in range(size)), edges))
        Webhook.objects.create(name=f"hook{size}", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_HOOK}")
        for _ in range(more):
            ended = runs.run("clerk0", "Go", user=owner)
            case_sets.add_runs(f"set{size}", Run.objects.filter(pk=ended.pk), None)
            Callback.objects.create(run=ended, ended_at=timezone.now(), status="failed", error="KeyError")
            ServedCall.objects.create(owner=owner, tool="pay0", arguments={}, deadline=timezone.now())
        with inline.without_workers():
            trial = running.start_trial(setup.plan(Run.objects.filter(parent=None), "clerk0", ["cheap0"]), owner)
            running.drive(trial, inline.drive)
        llm.script(Say(calls=[(f"clerk{n}", {"task": "x"}) for n in range(size)]), model="boss")
        run = runs.run("boss", "Go", user=owner, files=[GIF])
        for each in run.tree.all():
            add_saved_files(each, {f"{n}.gif": GIF for n in range(size)})
        return run

    return grow


def address(name, run):
    pk, approval = run.pk, open_approvals()[0].pk
    arguments = {
        "api-run-request|request|branch": [pk, 2],
        "api-trial-(detail|cancel|apply)": [Trial.objects.first().pk],
        "api-run-file": [pk, run.files[0]["attachment"]],
        "api-mcp-call-detail": [ServedCall.objects.first().pk],
        "api-case-set-(detail|cases|export)": [CaseSet.objects.last().name],
        "api-case-detail": [Case.objects.first().pk],
        "api-thread-detail|conversation.*": [run.thread],
        "api-approval-detail|decide": [approval],
        "api-agent-(detail|cascades|put-back)|chat": ["clerk0"],
        "api-tool-detail": ["pay0"],
        "api-backend-(detail|cascades|put-back)": ["cheap0"],
        "api-docs-asset": ["swagger-ui.css"],
        ".*-list|.*-estimate|api-usage|api-schema|api-docs|mcp|runs|inbox": [],
    }
    return reverse(f"agents_app:{name}", args=next((v for k, v in arguments.items() if re.fullmatch(k, name)), [pk]))


def admin_pages(run):
    """Every route of ours in the admin."""
    rows = {
        "agentdefinition": AgentDefinition.objects.get(name="boss").pk,
        "tooldefinition": ToolDefinition.objects.get(name="pay0").pk,
        "delegationbackend": DelegationBackend.objects.get(name="cheap0").pk,
        "connection": Connection.objects.first().pk,
        "modelprofile": ModelProfile.objects.first().pk,
        "run": run.pk,
        "accountlimit": AccountLimit.objects.first().pk,
        "caseset": CaseSet.objects.first().pk,
        "case": Case.objects.first().pk,
        "callback": Callback.objects.first().pk,
        **{model._meta.model_name: model.objects.first().pk for model in (Trial, Webhook, Delivery, ServedCall)},
    }
    special = {"version": [run.version_id], "agentdefinition_named": ["boss"]}
    special["agentdefinition_restore"] = [rows["agentdefinition"], 1]
    for name in sorted(name for name in names("admin") if name.startswith("agents_app_")):
        model, _, view = (short := name.removeprefix("agents_app_")).partition("_")
        is_of_a_row = view not in ("changelist", "add", "import", "openapi", "collect")
        arguments = special.get(short) or ([rows[model]] if is_of_a_row else [])
        yield short, reverse(f"admin:{name}", args=arguments)


def names(namespace):
    return {name for name in get_resolver().namespace_dict[namespace][1].reverse_dict if isinstance(name, str)}


def outcome(client, method, path):
    with transaction.atomic():  # So that each request meets the same state.
        response = getattr(client, method)(path, **({"data": {}} if path.startswith("/api/") else {}))
        transaction.set_rollback(True)
    return IN if "/login/?next=" in response.get("Location", "") else response.status_code


def test_each_route_answers_each_kind_of_person_as_listed(api, person, grow):
    run, staff = grow(1), person(is_staff=True)
    staff.user_permissions.set(Permission.objects.filter(content_type__app_label="agents_app"))
    clients = [api(), api(), api()]
    for client, user in zip(clients, (person("add_run"), run.owner, staff), strict=True):
        client.force_login(user)
    assert {name for name, *_ in ROUTES} | {"health", "metrics"} == names("agents_app")

    for name, method, *expected in ROUTES:
        path = address(name, run)
        assert outcome(api(), method, path) in (401, IN), path
        assert [outcome(client, method, path) for client in clients] == expected, (method, path)
    for name in (name for name, method, *_ in ROUTES if re.fullmatch("api-.*-list|runs|inbox", name)):
        seen = clients[0].get(address(name, run)).text
        assert not [each for each in Run.objects.all() if str(each.pk) in seen], name

    own = {"run_changelist", "run_change", "run_history", "usage_changelist"}
    own |= {"servedcall_changelist", "servedcall_change", "servedcall_history"}
    for name, path in admin_pages(run):
        assert [outcome(client, "get", path) for client in (api(), clients[0])] == [IN, IN], path
        assert outcome(clients[1], "get", path) == (200 if name in own else 403), path
        assert name in own or outcome(clients[1], "post", path) == 403, path
        refused = re.search(
            "duplicate|put_back|restore|apply|(run|delivery|servedcall|callback)_(add|delete)|trial_delete", name
        )
        assert outcome(clients[2], "get", path) == (403 if refused else 302 if "named" in name else 200), path


def offers(response, path):
    """The links and forms of a page, as (method, address, fields)."""
    page = BeautifulSoup(response.text, "html.parser")
    for link in page.select("a[href]"):
        yield "get", urljoin(path, link["href"]), {}
    for form in page.select("form[method=post]"):
        fields = {each["name"]: each.get("value", "") for each in form.select("input[type=hidden][name], button[name]")}
        fields |= {each["name"]: each.option.get("value", "") for each in form.select("select[name]:has(option)")}
        # A page that is only for reading has the stock admin's form too, but no button.
        if form.select("[type=submit], button"):
            yield "post", urljoin(path, form.get("action", "")), fields


@pytest.mark.parametrize(
    "permissions",
    [
        "granted",
        "add_run",
        "view_run",
        "view_run decide_approval change_run",
        "add_trial",
        "add_trial view_run change_agentdefinition",
        "view_agentdefinition add_run",
        "add_agentdefinition change_agentdefinition delete_agentdefinition",
        "view_tooldefinition view_delegationbackend view_connection view_webhook view_modelprofile",
        "add_tooldefinition change_tooldefinition change_delegationbackend change_webhook",
        "change_connection view_run view_webhook",
        "view_caseset",
        "change_caseset add_trial add_run",
    ],
)
def test_no_link_or_button_leads_staff_with_few_rights_to_a_refusal(client, grow, permissions):
    user = grow(1).owner
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions.split()))
    if permissions == "granted":
        user.groups.add(group := Group.objects.create(name="service"))
        AgentDefinition.objects.get(name="clerk0").granted_groups.add(group)
    client.force_login(user)
    client.handler.enforce_csrf_checks = True
    waiting, seen, refused = [("", "get", path, {}) for path in ("/admin/", "/runs/")], set(), []

    while waiting:
        source, method, path, fields = waiting.pop()
        parts = urlsplit(path)
        key = (method, parts.path, *sorted(parse_qs(parts.query).keys() & {"agent", "target", "backend", "format"}))
        if key in seen or parts.netloc or re.search("logout|password|^/api/v1/docs", parts.path):
            continue
        seen.add(key)
        with transaction.atomic():
            response = getattr(client, method)(path, fields or None, follow=True)
            transaction.set_rollback(True)
        if response.status_code in (403, 404):
            refused.append((source, method, path, response.status_code))
        elif method == "get" and "html" in response["Content-Type"]:
            waiting += [(path, *offer) for offer in offers(response, response.wsgi_request.get_full_path())]

    assert not refused, "\n".join(map(str, refused))
    assert len(seen) > 2


def test_queries_do_not_grow_with_the_rows(admin_client, grow):
    def count(run):
        paths = {name: address(name, run) for name, method, *_ in ROUTES if method == "get"}
        # What deleting would take along, and an export, grow with the definition by their nature.
        paths |= {name: path for name, path in admin_pages(run) if not name.endswith(("delete", "export"))}
        counts = {}
        for name, path in paths.items():
            admin_client.get(path)  # Caches fill.
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(path)
            counts[name] = len(queries)
        return counts

    few = count(grow(2))
    grow(1)
    assert count(grow(2)) == few
