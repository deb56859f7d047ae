import threading
from contextlib import ExitStack

import httpx2
from redis import Redis

from tests.support.loopback import until
from tests.support.wire import Say

DOLLAR = (90_000, 10_000)
DEFINITIONS = """
[[agents]]
name = "open"
chat = "public"
provider = "openai"
model = "paid"

[[model_profiles]]
pattern = "paid"
input_price = 10
output_price = 10
"""


def test_thirty_visitors_on_two_workers_spend_at_most_six_requests_of_a_day_worth_five(cluster, llm, redis):
    def endings():
        ending = "coalesce(nullif(error_code, ''), nullif(waiting_for, ''), status)"
        return dict(cluster.query(f"SELECT {ending}, count(*) FROM agents_app_run GROUP BY 1"))

    def send_as_new_visitor(number):
        web.cookies.clear()
        headers = {
            "X-CSRFToken": web.get("conversations/").json()["csrf_token"],
            "X-Forwarded-For": f"192.0.2.{number}",
        }
        return web.post("conversations/first/messages/", json={"id": "1", "text": "Go"}, headers=headers)

    go_on = threading.Event()
    llm.script(lambda turn: go_on.wait(120) and Say("Done.", tokens=DOLLAR))
    cluster.environment["AGENTS_LEASE_SECONDS"] = "30"
    cluster.load(DEFINITIONS)
    with ExitStack() as stack:
        stack.callback(go_on.set)
        web = stack.enter_context(httpx2.Client(base_url=f"{cluster.url}/chat/open/", timeout=30))
        for number in range(30):
            send_as_new_visitor(number).raise_for_status()
        # Both workers find a full queue. No reply comes until every run has asked.
        for worker in [cluster.worker(wait=False) for _ in range(2)]:
            until(lambda worker=worker: " ready." in worker.log.read_text(), 90, "the worker")
        until(lambda: endings().get("budget", 0) + len(llm.turns) == 30, 90, "every run to ask")
        go_on.set()
        until(lambda: set(endings()) <= {"succeeded", "visitor_limit"}, 90, "the race to end")
        assert send_as_new_visitor(30).status_code == 429

    paid = len(llm.turns)
    assert 5 <= paid <= 6
    assert endings() == {"succeeded": paid, "visitor_limit": 30 - paid}
    assert cluster.query("SELECT cost FROM agents_app_visitorspend") == [(paid,)]
    assert cluster.query("SELECT count(*) FROM agents_app_reservation") == [(0,)]
    logs = "".join(process.log.read_text() for process in cluster.processes)
    assert (logs.count("Visitors are being refused"), "deadlock" in logs) == (1, False)
    # The address that a proxy on loopback forwards is counted, in the cache that all web processes share.
    with Redis.from_url(redis.url) as cache:
        assert cache.keys("*chat-address:192.0.2.30:*")
