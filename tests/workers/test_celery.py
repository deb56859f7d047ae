"""Real Celery workers on PostgreSQL and Redis, and what happens to them."""

import signal
import threading
import time

import psycopg
import pytest

from tests.support.loopback import until
from tests.support.wire import Say, use

SHOP = """
backend.base_url = "{url}"
tools = [
    {{ name = "refund", method = "POST", path = "/refund" }},
    {{ name = "look", method = "GET", path = "/look" }},
    {{ name = "pay", method = "POST", path = "/pay", requires_approval = true, parameters = [{{ name = "who" }}] }},
]
agents = [
    {{ name = "clerk", provider = "openai", model = "clerk", tools = ["refund", "look", "pay"] }},
    {{ name = "boss", provider = "openai", model = "boss", delegations = [{{ agent = "clerk" }}] }},
]
"""
LEASE = 2
# Celery reads --pool=prefork as "the pool in the settings", which is threads.
POOLS = pytest.mark.parametrize("pool", ["threads", "processes"])


@pytest.fixture
def shop(cluster, loopback):
    """A shop that answers only once `answering` is set."""
    answering = threading.Event()
    server = loopback(lambda seen: answering.wait(60) and {"ok": True})
    server.answering = answering
    cluster.load(SHOP.format(url=server.url))
    yield server
    answering.set()


def kinds(cluster, run_id):
    return [step["kind"] for step in cluster.get(f"runs/{run_id}/steps/")["results"]]


@POOLS
def test_a_refund_is_not_repeated_when_the_worker_dies_mid_call(cluster, shop, llm, pool):
    llm.script(use("refund"), lambda turn: turn.results[0])
    first = cluster.worker(f"--pool={pool}", "--concurrency=2")
    run_id = cluster.start("clerk")
    until(lambda: shop.requests)
    cluster.signal(first)
    cluster.worker(f"--pool={pool}", "--concurrency=2")

    [approval] = cluster.approvals()
    assert (approval["kind"], approval["call"]) == ("unknown_outcome", shop.requests[0].headers["idempotency-key"])
    cluster.api.post(f"approvals/{approval['id']}/", json={"decision": "resolve", "result": "It went through."})

    assert (cluster.wait(run_id)["output"], len(shop.requests)) == ("It went through.", 1)


@POOLS
def test_a_killed_workers_run_resumes_within_the_lease_and_five_seconds(cluster, shop, llm, pool):
    llm.script(use("look"), "Done.")
    first = cluster.worker(f"--pool={pool}", "--concurrency=2")
    run_id = cluster.start("clerk")
    until(lambda: shop.requests)
    cluster.worker(f"--pool={pool}", "--concurrency=2")

    cluster.signal(first)
    killed = time.monotonic()
    shop.answering.set()

    assert (cluster.wait(run_id)["status"], len(shop.requests)) == ("succeeded", 2)
    assert shop.requests[1].at - killed < LEASE + 5


def test_a_worker_frozen_past_its_lease_cannot_write_when_it_thaws(cluster, shop, llm):
    frozen = threading.Event()
    shop.answering.set()
    llm.first(lambda turn: frozen.wait(60) and use("refund"))
    first = cluster.worker()
    run_id = cluster.start("clerk")
    until(lambda: llm.turns)
    cluster.signal(first, signal.SIGSTOP)
    frozen.set()
    cluster.worker()
    assert cluster.wait(run_id)["output"] == "Done."

    cluster.signal(first, signal.SIGCONT)

    until(lambda: "no longer this worker's" in first.log.read_text())
    assert (kinds(cluster, run_id), shop.requests) == (["task", "action", "final_answer"], [])


@POOLS
def test_on_sigterm_a_worker_records_its_call_and_hands_the_run_back(cluster, shop, llm, pool):
    cluster.environment["AGENTS_LEASE_SECONDS"] = "600"
    llm.script(use("refund"), "Done.")
    first = cluster.worker(f"--pool={pool}", "--concurrency=2")
    run_id = cluster.start("clerk")
    until(lambda: shop.requests)

    first.terminate()
    until(lambda: "Warm shutdown" in first.log.read_text())
    shop.answering.set()

    assert first.wait(30) == 0
    assert (cluster.get(f"runs/{run_id}/")["status"], len(llm.turns)) == ("queued", 1)
    cluster.worker()
    assert (cluster.wait(run_id)["status"], len(shop.requests)) == ("succeeded", 1)


def test_a_run_is_accepted_while_redis_is_down_and_survives_a_flush(cluster, shop, redis):
    flushed = cluster.start("clerk")
    redis.client.flushall()
    redis.stop()
    unsent = cluster.start("clerk")
    until(lambda: "broker cannot be reached" in cluster.get(f"runs/{unsent}/")["notice"])
    health = cluster.get(f"{cluster.url}/healthz")
    assert (health["status"], health["broker"], health["queued"]) == ("degraded", False, 2)
    redis.start()
    cluster.worker()
    assert [cluster.wait(run_id)["status"] for run_id in (flushed, unsent)] == ["succeeded"] * 2


def test_two_childrens_approvals_each_reach_their_own_call_across_a_restart(cluster, shop, llm):
    shop.answering.set()
    llm.script(Say(calls=[("clerk", {"task": who}) for who in "ab"]), lambda turn: str(turn.results), model="boss")
    llm.script(
        lambda turn: use("pay", who=turn.task),
        lambda turn: "denied" if "denied" in turn.results[0] else "paid",
        model="clerk",
    )
    first = cluster.worker("--concurrency=1")
    run_id = cluster.start("boss")
    approvals = {each["arguments"]["who"]: each["id"] for each in cluster.approvals(2)}
    cluster.signal(first)

    cluster.api.post(f"approvals/{approvals['b']}/", json={"decision": "approve"})
    cluster.worker("--concurrency=1")
    cluster.api.post(f"approvals/{approvals['a']}/", json={"decision": "deny"})

    assert cluster.wait(run_id)["output"] == "['denied', 'paid']"
    assert [seen.body for seen in shop.requests] == [{"who": "b"}]


def test_runs_that_wait_for_a_model_hold_no_connection(cluster, shop, llm):
    together, answer = threading.Barrier(31, timeout=60), threading.Event()
    llm.script(lambda turn: [together.wait(), answer.wait(60), "Done."][2])
    cluster.worker()
    run_ids = [cluster.start("clerk") for _ in range(30)]

    together.wait()  # Thirty requests are in flight, from a worker with ten connections.
    with psycopg.connect(cluster.environment["DATABASE_URL"]) as connection:
        [[count]] = connection.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    answer.set()

    assert count <= 21
    assert {cluster.wait(run_id)["status"] for run_id in run_ids} == {"succeeded"}


def test_code_that_loops_over_approvals_survives_the_death_of_every_worker(cluster, shop, llm):
    shop.answering.set()
    cluster.load('[[agents]]\nname = "coder"\nkind = "code"\ntools = ["pay"]')
    loop = "for order in orders:\n    pay(order)\n    done.append(order)"
    llm.script(*(f"<code>{code}</code>" for code in ("orders, done = ['a', 'b', 'c'], []", loop, "final_answer(done)")))
    workers = [cluster.worker(), cluster.worker("--pool=processes", "--concurrency=1")]
    run_id = cluster.start("coder")

    def approve(who):
        [approval] = until(lambda: [each for each in cluster.approvals() if each["arguments"] == {"who": who}])
        cluster.api.post(f"approvals/{approval['id']}/", json={"decision": "approve"})

    approve("a")
    until(lambda: cluster.approvals()[0]["arguments"] == {"who": "b"})
    for each in workers:
        cluster.signal(each)
    cluster.worker("--pool=processes", "--concurrency=1")
    approve("b")
    approve("c")

    assert cluster.wait(run_id)["output"] == ["a", "b", "c"]
    assert [seen.body["who"] for seen in shop.requests] == ["a", "b", "c"]
