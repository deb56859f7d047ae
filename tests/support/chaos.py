"""Trees with parallel children and side effects, run while everything under them breaks.

The seed fixes the order of the faults and the shape of each tree. Timing is the machine's own.
"""

import random
import signal
import time
from collections import Counter
from contextlib import suppress
from threading import Lock

import httpx2
import psycopg
from celery import Celery

from .loopback import Loopback, until
from .wire import Say, use

DEFINITIONS = """
backend.base_url = "{url}"
backend.http.retry_backoff_ms = 50
tools = [
    {{ name = "look", method = "GET", path = "/look" }},
    {{ name = "refund", method = "POST", path = "/refund", parameters = [{{ name = "order", required = true }}] }},
]

[[agents]]
name = "clerk"
tools = ["look", "refund"]

[[agents]]
name = "boss"
provider = "openai"
model = "boss"
tools = ["refund"]
budget.max_tokens = 10000
delegations = [{{ agent = "clerk", backend = {{ provider = "anthropic", model = "clerk" }} }}]
"""
FAULTS = ("kill", "freeze", "flush_redis", "restart_redis", "restart_postgres", "stop_postgres", "duplicate", "deploy")
_TREES_IN_FLIGHT = 6
_SECONDS_TO_SETTLE = 120


class Shop(Loopback):
    """The tool's own server, which does the counting. It does not drop repeats."""

    def __init__(self):
        super().__init__()
        self.refunds, self._lock = Counter(), Lock()

    def handle(self, seen):
        if seen.method == "POST":
            with self._lock:
                self.refunds[seen.body["order"]] += 1
            time.sleep(0.25)  # The effect has happened and is not yet known: the moment to break things.
        return {"ok": True}


class Chaos:
    def __init__(self, cluster, postgres, redis, llm, seed):
        self.cluster, self.postgres, self.redis, self.llm = cluster, postgres, redis, llm
        self.seed = seed
        self.lease = float(cluster.environment["AGENTS_LEASE_SECONDS"])
        self.shop = Shop()
        self.trees, self.unfinished = {}, set()
        self.faults = Counter()

    def run(self, trees, faults):
        self._set_up()
        plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
        random.Random(self.seed).shuffle(plan)
        for number, fault in enumerate(plan):
            self._busy(1, at_least=trees * number // faults)
            self._wait_for_a_refund()
            getattr(self, fault)()
            self.faults[fault] += 1
        self._busy(0, at_least=trees)
        deadline = time.monotonic() + _SECONDS_TO_SETTLE
        while self.unfinished:
            assert time.monotonic() < deadline, f"Stuck: {self.unfinished}"
            self._tend(start_more=False)
        self.shop.close()
        return self._audit()

    def kill(self):
        self.cluster.signal(self.workers.pop(0))
        self.workers.append(self.cluster.worker(wait=False))

    def freeze(self):
        self.cluster.signal(self.workers[0], signal.SIGSTOP)
        self._busy(self.lease * 2)
        self.cluster.signal(self.workers[0], signal.SIGCONT)

    def flush_redis(self):
        self.redis.client.flushall()

    def restart_redis(self):
        self.redis.stop()
        self._busy(1)
        self.redis.start()

    def restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()

    def stop_postgres(self):
        """The refund in flight returns while there is no database, and every lease runs out."""
        self.postgres.stop()
        time.sleep(self.lease * 2)
        self.postgres.start()

    def deploy(self):
        """New trees need a tool that only the new code has, while the workers are replaced one by one."""
        release = self.cluster.environment["RELEASE"] = str(self.faults["deploy"] + 1)
        change = {"tools": ["look", "refund", f"stamp_{release}"]}
        until(lambda: self.cluster.api.patch("agents/clerk/", json=change).is_success, what="the agent's change")
        self._start()
        self._busy(1)
        for old in list(self.workers):
            self.workers.append(self.cluster.worker(wait=False))
            self._busy(1)
            self.workers.remove(old)
            old.terminate()

    def duplicate(self):
        with Celery(broker=self.redis.url, set_as_current=False, fixups=[]) as app:
            for [run_id] in self._query("SELECT id::text FROM agents_app_run ORDER BY created_at DESC LIMIT 30") * 2:
                app.send_task("agents_app.advance", [run_id])

    def _set_up(self):
        def delegate(turn):
            name, children = turn.task.split()
            return Say(calls=[("clerk", {"task": f"{name}-{n}"}) for n in range(int(children))])

        def refund(turn):
            stamps = [(name, {}) for name in turn.tools if name.startswith("stamp")]
            return Say(calls=[("look", {}), *stamps, ("refund", {"order": turn.task})], thinking="Hm.")

        # The web process has every release's code, as if it were always deployed first.
        self.cluster.signal(self.cluster.processes[0])
        self.cluster.environment |= {"AGENTS_APPS": "tests.support.deployed", "RELEASE": "99"}
        self.cluster.web()
        self.cluster.environment["RELEASE"] = "0"
        self.llm.script(delegate, lambda turn: use("refund", order=turn.task.split()[0]), "Done.", model="boss")
        self.llm.script(refund, "Refunded.", model="clerk")
        self.cluster.load(DEFINITIONS.format(url=self.shop.url))
        self.workers = [self.cluster.worker() for _ in range(2)]

    def _busy(self, seconds, at_least=0):
        end, give_up = time.monotonic() + seconds, time.monotonic() + seconds + _SECONDS_TO_SETTLE
        while time.monotonic() < end or len(self.trees) < at_least:
            assert time.monotonic() < give_up, f"Stuck: {self.unfinished}"
            self._tend()

    def _wait_for_a_refund(self):
        before, give_up = self.shop.refunds.total(), time.monotonic() + _SECONDS_TO_SETTLE
        while self.shop.refunds.total() == before:
            assert time.monotonic() < give_up, f"Stuck: {self.unfinished}"
            self._tend()

    def _tend(self, start_more=True):
        """Keep trees in flight, and be the person who decides."""
        time.sleep(0.05)
        with suppress(psycopg.OperationalError, httpx2.TransportError):
            done = self._query("SELECT id::text FROM agents_app_run WHERE depth = 0 AND finished_at IS NOT NULL")
            self.unfinished -= {run_id for [run_id] in done}
            if start_more and len(self.unfinished) < _TREES_IN_FLIGHT:
                self._start()
            listed = self.cluster.api.get("approvals/")
            for approval in listed.json()["results"] if listed.is_success else ():
                self._decide(approval)

    def _start(self):
        name = f"tree{len(self.trees)}"
        # From the name, so that a request which is sent again has the same body.
        children = random.Random(f"{self.seed} {name}").randint(2, 3)
        body = {"agent": "boss", "task": f"{name} {children}"}
        response = self.cluster.api.post("runs/", json=body, headers={"Idempotency-Key": name})
        if response.status_code == 202:
            self.trees[name] = children
            self.unfinished.add(response.json()["id"])

    def _decide(self, approval):
        order = approval["arguments"]["order"]
        decision = (
            {"decision": "resolve", "result": {"ok": True}} if self.shop.refunds[order] else {"decision": "retry"}
        )
        self.cluster.api.post(f"approvals/{approval['id']}/", json=decision)

    def _query(self, sql):
        with psycopg.connect(self.cluster.environment["DATABASE_URL"]) as connection:
            return connection.execute(sql).fetchall()

    def _audit(self):
        runs = Counter(status for [status] in self._query("SELECT status FROM agents_app_run"))
        assert runs == {"succeeded": len(self.trees) + sum(self.trees.values())}

        decided = self._query(
            "SELECT c.arguments::json->>'order', a.decision "
            "FROM agents_app_approval a JOIN agents_app_toolcall c ON c.id = a.call_id"
        )
        retried = Counter(order for order, decision in decided if decision == "retry")
        orders = {
            f"{name}{end}" for name, count in self.trees.items() for end in ["", *(f"-{n}" for n in range(count))]
        }
        assert set(self.shop.refunds) == orders
        assert {order: count for order, count in self.shop.refunds.items() if count > 1 + retried[order]} == {}

        histories = self._query(
            "SELECT r.depth, array_agg(s.number ORDER BY s.number), array_agg(s.kind::text ORDER BY s.number) "
            "FROM agents_app_run r JOIN agents_app_step s ON s.run_id = r.id GROUP BY r.id"
        )
        for depth, numbers, kinds in histories:
            assert kinds == ["task", *["action"] * (2 if depth else 3), "final_answer"]
            assert numbers == list(range(1, len(kinds) + 1))
        assert self._query("SELECT DISTINCT status FROM agents_app_toolcall") == [("succeeded",)]
        assert self._query("SELECT root_id FROM agents_app_event GROUP BY root_id HAVING max(number) <> count(*)") == []
        assert self.llm.rejections == []
        return {
            "trees": len(self.trees),
            "runs": runs.total(),
            "faults": dict(self.faults),
            "refunds": len(orders),
            "runs left to newer code": sum(
                each.log.read_text().count("left to a worker with newer code") for each in self.cluster.processes
            ),
            "unknown outcomes": dict(Counter(decision for _, decision in decided)),
            "refunds repeated on a person's word": self.shop.refunds.total() - len(orders),
        }
