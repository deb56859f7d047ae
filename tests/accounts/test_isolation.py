"""A member of another account is sent to every address in the URLconf, and sees and changes nothing."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from urllib.parse import urlencode

import pytest
from asgiref.sync import async_to_sync
from django.contrib import admin
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, transaction
from django.test import AsyncClient, Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver
from django.utils import timezone
from django.utils.regex_helper import normalize
from rest_framework.authtoken.models import Token

from agents_app import accounts, case_sets, runs
from agents_app.models import Approval, Callback, Case, Run, ServedCall, Webhook
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.chat.conftest import Customer
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.saving import add_saved_files
from tests.support.wire import use

SECRET = "hushhush"
ACCOUNT = f"org:{SECRET}"
DEFINITIONS = """
backend.base_url = "http://127.0.0.1:1"
tools = [{ name = "pay", method = "POST", path = "/", requires_approval = true, parameters = [{ name = "to" }] }]

[[delegation_backends]]
name = "boss"
cascade = { first = [{ model = "draft" }], audit = 1 }

[[agents]]
name = "clerk"
provider = "openai"
model = "clerk"
tools = ["pay"]

[[agents]]
name = "boss"
provider = "openai"
model = "boss"
serve_mcp = true
chat = "users"
delegations = [{ agent = "clerk" }]
"""
# Every right over runs but view_run, and the right to open the pages that mention runs.
RIGHTS = ("view_account_runs", "add_run", "change_run", "decide_approval", "add_trial", "view_webhook")
RIGHTS += ("view_agentdefinition", "change_agentdefinition", "view_tooldefinition", "view_delegationbackend")
RIGHTS += ("view_accountlimit", "change_accountlimit", "change_caseset", "delete_caseset")
# Django's own pages, which know nothing of runs or would end the session.
NOT_OURS = re.compile(r"accounts/|admin/(auth|authtoken|login|logout|password_change|jsi18n|r|autocomplete)/|admin/%")
STREAM = re.compile("/(events|updates)/$")
STREAMING = {"Accept": "text/event-stream"}
# A write to any table but those of sent forms and of definitions, which belong to no account.
WRITE = re.compile(
    r'(INSERT (OR IGNORE )?INTO|UPDATE|DELETE FROM) "agents_app_'
    r"(?!submission|agentdefinition|tooldefinition|connection|delegation|modelprofile|revision)"
)


@dataclass
class Belongings:
    """What the account has: a waiting, a failed and a finished run, a trial, a served call, a chat and an audit."""

    waiting: Run
    failed: Run
    finished: Run
    trial: object
    call: ServedCall
    chat: Run
    audit: Run

    @cached_property
    def ids(self):
        rows = [self.waiting, self.waiting.children.get(), self.failed, self.finished, self.trial, self.call]
        rows += [self.trial.runs.first(), Approval.objects.get(decision=""), self.chat]
        rows += [self.audit, self.audit.origin.drafts.get()]
        return [*(str(row.pk) for row in rows), self.finished.thread, self.chat.thread]

    @cached_property
    def files(self):
        return [self.finished.files[0]["attachment"], self.chat.saved_files[0].pk]

    def values_of(self, parameter, route):
        """Return what to put into a route for this parameter. A new parameter fails here until it is listed."""
        model = next((each for each in admin.site._registry if f"/{each._meta.model_name}/" in route), None)
        if model and parameter in ("pk", "object_id"):
            return list(model.objects.values_list("pk", flat=True)[:6]) or [1, *self.ids[:1]]
        if "/case-sets/" in route:
            return ["saved"]
        if "/cases/" in route:
            return list(Case.objects.values_list("pk", flat=True))
        if route.startswith(("chat/", "openai/")):
            # A chat takes any other text as the name of a new conversation of the caller's own.
            return {
                **dict.fromkeys(["agent", "model"], ("boss",)),
                "conversation": [self.chat.thread],
                "run": [self.chat.pk, self.finished.pk],
                "file": self.files,
            }[parameter]
        return {
            "pk": self.ids,
            "thread": [self.waiting.thread, self.finished.thread, self.chat.thread],
            "number": [2],
            "attachment": self.files,
            "digest": [self.finished.version_id],
            "name": ["boss"],
            "app_label": ["agents_app"],
        }[parameter]


@pytest.fixture
def theirs(load, llm, person, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: user.last_name}
    load(DEFINITIONS)
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_HOOK}")
    owner = person(last_name=ACCOUNT)
    llm.script(use("pay", to=SECRET), model="clerk")
    llm.script(use("clerk", task=SECRET), model="boss")
    waiting = runs.run("boss", SECRET, user=owner)
    llm.script(f"Answer {SECRET}", model="boss")
    finished = runs.run("boss", SECRET, account=ACCOUNT, files=[SimpleUploadedFile("a.txt", SECRET.encode())])
    llm.first(error(400, SECRET))
    failed = runs.run("boss", SECRET, user=owner)
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), "boss", ["openai:boss"]), owner)
        running.drive(trial, inline.drive)
    call = ServedCall.objects.create(owner=owner, tool="pay", arguments={"to": SECRET}, deadline=timezone.now())
    accounts.set_limit(ACCOUNT, max_tokens=10**9, period="month")
    Callback.objects.create(run=finished, ended_at=finished.finished_at, status="failed", error=SECRET)
    runs.rate(finished, -1, note=SECRET, correction=SECRET)
    llm.script(f"Draft {SECRET}", model="draft")
    runs.run("boss", SECRET, user=owner, backend="boss")
    chat = Run.objects.get(thread=Customer("/chat/boss/", owner).send(SECRET).json()["id"])
    work_off()
    add_saved_files(chat, {f"{SECRET}.txt": SECRET.encode()})
    case_sets.add_runs("saved", Run.objects.filter(pk__in=[failed.pk, chat.pk]), None)
    return Belongings(waiting, failed, finished, trial, call, chat, Run.objects.get(shadow="audit"))


def routes(resolver, prefix=""):
    for each in resolver.url_patterns:
        pattern = prefix + each.pattern.regex.pattern.removeprefix("^")
        yield from routes(each, pattern) if isinstance(each, URLResolver) else [(each, pattern)]


def addresses(theirs):
    """Yield each route's name and view, with each address that the account's belongings make of it."""
    for route, pattern in routes(get_resolver()):
        [(template, parameters)] = normalize(pattern)
        if NOT_OURS.match(template) and "app_label" not in parameters:
            continue
        choices = product(*(theirs.values_of(parameter, template) for parameter in parameters))
        paths = [template % dict(zip(parameters, values, strict=True)) for values in choices]
        paths = [f"/{path}" for path in paths if re.match(pattern, path)]
        assert paths, f"Nothing in `values_of` fits {template}."
        yield from ((route.name or template, route.callback, path) for path in paths)


def as_stream(path):
    return f"{path}?after=0" if path.startswith("/api/") else f"{path}?after=0&stream=1"


def requests(theirs, view, path, ids):
    """Yield the method, the address and the client's options of each request to make there."""
    thread = theirs.finished.thread
    yield "get", path, {}
    if STREAM.search(path):
        yield "get", as_stream(path), {"headers": STREAMING}
    if path.endswith(("/runs/", "/run/", "/approvals/", "/usage/")):
        queries = {"account": ACCOUNT, "q": SECRET, "search": SECRET, "thread": thread, "by": "account"}
        queries |= {"root": theirs.waiting.pk, "trial": theirs.trial.pk, "feedback": "bad"}
        queries |= {"customer": theirs.chat.customer, "shadow": "audit"}
        yield from (("get", f"{path}?{urlencode([each])}", {}) for each in queries.items())
    if path.startswith("/mcp"):
        call = {"name": "boss", "arguments": {"task": "Hi", "thread": thread, "account": ACCOUNT}}
        bodies = [{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}]
        bodies += [{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}]
    elif path.startswith("/api/"):
        start = {"agent": "boss", "task": "Hi"}
        bodies = [{}, {"step": 1}, {"decision": "approve"}, {"backend": "openai:boss"}, {"score": 1}]
        bodies += [
            {**start, "thread": thread},
            {**start, "account": ACCOUNT},
            {"agent": "boss", "backends": ["openai"]},
        ]
        bodies = bodies if "post" in getattr(view, "actions", ()) else bodies[:1]
    elif path.startswith(("/chat/", "/openai/")):
        bodies = [{"id": "1", "text": "Hi", "score": 1}] if theirs.chat.thread in path else [{}]
    else:
        form = {"score": 1, "task": "Hi", "decision": "approve", "target": "boss", "others": "openai:boss", "runs": 5}
        actions = ("cancel", "resume") if path.endswith("/run/") else ("",)
        for action in actions:
            yield (
                "post",
                path,
                {"data": {**form, "action": action, "_selected_action": ids[:4], "confirmed": ",".join(ids[:4])}},
            )
        return
    for body in bodies:
        headers = {"Accept": "application/json, text/event-stream"}
        yield "post", path, {"data": body, "content_type": "application/json", "headers": headers}


@dataclass
class Findings:
    seen: set = field(default_factory=set)
    changed: set = field(default_factory=set)


def walk(user, theirs, only=None):
    """Return the names of the routes that showed the user something of the account's, and those that wrote."""
    client, found, ids = Client(), Findings(), theirs.ids
    client.force_login(user)
    client.defaults["HTTP_AUTHORIZATION"] = f"Token {Token.objects.create(user=user).key}"
    for name, view, path in addresses(theirs):
        for method, address, options in requests(theirs, view, path, ids):
            if only and (name not in only or name in (found.seen if method == "get" else found.changed)):
                continue
            client.cookies.pop("messages", None)  # They repeat the id that the last request asked for.
            with transaction.atomic(), CaptureQueriesContext(connection) as queries:
                response = getattr(client, method)(address, **options)
                shown = response.getvalue().decode(errors="replace")
                transaction.set_rollback(True)
            assert response.status_code < 500, (method, address)
            asked = f"{address} {options}"
            is_shown = any(each in shown and each not in asked for each in (SECRET, *ids))
            # A stream can hold no text at all, so an address with one of their ids must not succeed either.
            if is_shown or (response.status_code < 300 and any(each in path for each in ids)):
                found.seen.add(name)
            if any(WRITE.match(query["sql"]) for query in queries):
                found.changed.add(name)
    return found


def test_a_member_of_another_account_sees_and_changes_nothing(theirs, person):
    assert walk(person(*RIGHTS, last_name="org:other", is_staff=True), theirs) == Findings()


def test_the_same_walk_shows_a_member_of_the_account_its_runs(theirs, person):
    showing = {f"api-run-{each}" for each in ("list", "detail", "steps", "request", "events", "file")}
    showing |= {f"api-{kind}-{each}" for kind in ("thread", "approval") for each in ("list", "detail")}
    showing |= {"runs", "run", "run-updates", "request", "inbox", "conversation", "conversation-updates"}
    showing |= {f"agents_app_{each}" for each in ("run_changelist", "run_change", "delivery_change", "version")}
    showing |= {"api-case-set-cases", "api-case-set-export", "api-case-detail"}
    showing |= {f"agents_app_{each}" for each in ("case_changelist", "case_change", "caseset_export")}
    acting = {"api-run-cancel", "api-run-resume", "api-run-branch", "api-approval-detail", "api-trial-list"}
    acting |= {"cancel", "resume", "branch", "decide", "agents_app_run_changelist", "feedback", "api-run-feedback"}
    found = walk(person(*RIGHTS, last_name=ACCOUNT, is_staff=True), theirs, only=showing | acting)
    assert showing - found.seen == set()
    assert acting - found.changed == set()


def test_under_asgi_only_a_member_of_the_account_gets_a_stream(theirs, person):
    streams = [(name, path) for name, _, path in addresses(theirs) if STREAM.search(path)]
    # A chat's own stream is its customer's alone, even within the account.
    of_staff = {name for name, path in streams if not path.startswith("/chat/")}

    def answers(account):
        client = AsyncClient()
        client.force_login(person(*RIGHTS, last_name=account))
        return [(name, async_to_sync(client.get)(as_stream(path), headers=STREAMING)) for name, path in streams]

    assert {(each.status_code, each.streaming) for _, each in answers("org:other")} == {(404, False)}
    assert {name for name, each in answers(ACCOUNT) if each.streaming} == of_staff
