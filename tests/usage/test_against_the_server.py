"""Whatever happens to runs, the ledger says what the model server itself counted, in every grouping."""

import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
from django.core.management import call_command
from django.test import Client

from agents_app import delegate_to, runs, tool
from agents_app.models import DelegationBackend, LedgerLine, Run
from agents_app.runtime.control import ledger_totals
from agents_app.workers import inline
from tests.support.loopback import Raw
from tests.support.model_server import error
from tests.support.wire import Say

from .conftest import price_of

TAG = re.compile(r"<(boss|child) (\w+) (\w+) (\d+)>")


@dataclass(frozen=True)
class Request:
    task: str
    keys: dict
    owner: str
    tokens: tuple
    what: str


class Provider:
    """Answers at random, and keeps its own books. It knows only what the requests say."""

    def __init__(self, seed):
        self.random, self.requests, self.day = random.Random(seed), [], None

    def __call__(self, turn):
        tag = min(TAG.finditer(turn.text), key=lambda found: found[1])  # A boss's history has its children's tags too.
        agent, backend, owner, _ = tag.groups()
        tokens = (self.random.randint(1, 5000), self.random.randint(1, 500))
        what = self.random.choices(
            ["answer", "tool", "child", "busy", "down", "overflow", "unreadable"], [4, 2, 4, 2, 3, 1, 1]
        )[0]
        if not turn.tools and what in ("tool", "child"):
            what = "plan or summary"
        elif what == "child" and agent == "child":
            what = "tool"
        refusal = {"busy": (503, "Busy."), "down": (401, "No."), "overflow": (400, "prompt is too long")}.get(what)
        model = f"{'anthropic' if turn.format == 'messages' else 'openai'}:{turn.body['model']}"
        keys = {"agent": agent, "model": model, "backend": None if backend == "none" else backend}
        keys |= {"day": self.day, "account": None}
        self.requests.append(Request(tag[0], keys, owner, (0, 0) if refusal else tokens, what))
        if refusal:
            return error(*refusal)
        if what == "unreadable":
            names = (
                ("input_tokens", "output_tokens") if "anthropic" in model else ("prompt_tokens", "completion_tokens")
            )
            return Raw({"usage": dict(zip(names, tokens, strict=True))})
        calls = {"tool": [("look", {})], "child": [("child", {"task": f"<child none {owner} {len(self.requests)}>"})]}
        return Say("" if what in calls else "Done.", calls=calls.get(what, ()), tokens=tokens)

    def books(self, by, failed, owner=None, agent=None):
        rows, tasks = defaultdict(lambda: [0, 0, 0, 0, 0]), defaultdict(list)
        for request in self.requests:
            if owner in (None, request.owner) and agent in (None, request.keys["agent"]):
                tasks[request.task].append(request)
                row = rows[request.keys[by]]
                row[2], row[3] = row[2] + request.tokens[0], row[3] + request.tokens[1]
                row[4] += price_of(request.keys["model"].partition(":")[2], request.tokens)
        for task, requests in tasks.items():
            for key in {each.keys[by] for each in (requests if by == "model" else requests[:1])}:
                rows[key][0] += 1
            rows[requests[-1 if by == "model" else 0].keys[by]][1] += failed[task]
        return {key: (*row[:4], float(row[4])) for key, row in rows.items()}


@pytest.mark.parametrize("seed", range(2))
def test_the_ledger_equals_the_servers_books(seed, llm, agent, priced, person, usage, days_ago, woken, monkeypatch):
    monkeypatch.setattr(ledger_totals, "FOLD_FROM", 25)
    monkeypatch.setattr(ledger_totals, "BATCH", 20)
    llm.script(provider := Provider(seed))
    chance, owners, failed, done = random.Random(seed), [person(), person()], {}, Counter()
    DelegationBackend.objects.create(name="thrifty", model="small")
    shared = {"tools": [tool(lambda: "Seen.", name="look", read_only=True)], "max_steps": 4}
    shared["fallbacks"] = [{"provider": "anthropic", "model": "spare"}]
    child = agent("child", model="big", options={"retries": 1}, **shared)
    delegations = [delegate_to(child, backend={"model": "small"})]
    agent(
        "boss",
        model="big",
        options={"retries": 1, "stream": False},
        planning_interval=3,
        delegations=delegations,
        **shared,
    )

    for number in range(16):
        provider.day = days_ago(8 - number // 2)
        owner, backend = chance.choice(owners), chance.choice([None, "thrifty"])
        resumable = Run.objects.filter(status="failed", parent=None).order_by("created_at").first()
        if resumable and chance.random() < 0.6:
            runs.resume(resumable)
            inline.drive(resumable.pk)
            done["resume"] += 1
        runs.run("boss", f"<boss {backend or 'none'} {owner.username} {number}>", user=owner, backend=backend)
        failed |= {task: status == "failed" for task, status in Run.objects.values_list("task", "status")}
        if number % 7 == 6:
            days_ago(0)
            call_command("agents_prune", days=0)
            assert not Run.objects.exists()

    done.update(request.what for request in provider.requests)
    assert {"resume", "child", "busy", "down", "unreadable", "plan or summary"} <= done.keys()
    assert set(LedgerLine.objects.values_list("level", flat=True)) >= {"site", "owner"}
    (own := Client()).force_login(owners[0])
    for by in ("agent", "model", "backend", "day", "account"):
        assert usage(by) == provider.books(by, failed), by
        assert usage(by, agent="child") == provider.books(by, failed, agent="child"), by
        assert usage(by, own) == provider.books(by, failed, owners[0].username), by
    assert sum(line.requests for line in LedgerLine.objects.filter(level__in=["entry", "site"])) == len(llm.turns)
