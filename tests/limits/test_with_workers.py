import threading

from tests.support.loopback import until
from tests.support.wire import Say

from .conftest import DOLLAR

SET_UP = """
from agents_app import accounts, runs
ModelProfile.objects.create(pattern="paid", input_price=10, output_price=10)
Webhook.objects.create(name="h", url="%s", secret="${AGENTS_SECRET_HOOK}", on_finish=False, on_limit=True)
accounts.set_limit("racing", max_cost=3)
for account in ["racing"] * 50 + ["other"] * 5:
    runs.start("solo", account, account=account)
"""


def test_fifty_runs_on_two_workers_spend_at_most_four_requests_of_a_limit_worth_three(cluster, llm, loopback):
    def endings(account):
        ending = "coalesce(nullif(error_code, ''), nullif(waiting_for, ''), status)"
        return dict(
            cluster.query(f"SELECT {ending}, count(*) FROM agents_app_run WHERE account = '{account}' GROUP BY 1")
        )

    def paid():
        return sum(turn.task == "racing" for turn in llm.turns)

    go_on, receiver = threading.Event(), loopback(lambda seen: {})
    llm.script(lambda turn: (turn.task == "other" or go_on.wait(120)) and Say("Done.", tokens=DOLLAR))
    cluster.environment |= {"AGENTS_SECRET_HOOK": f"whsec_{'a' * 44}", "AGENTS_LEASE_SECONDS": "30"}
    cluster.load('[[agents]]\nname = "solo"\nprovider = "openai"\nmodel = "paid"')
    for worker in [cluster.worker(wait=False) for _ in range(2)]:
        until(lambda worker=worker: " ready." in worker.log.read_text(), 90, "the worker")
    try:
        cluster.manage("shell", "-c", SET_UP % receiver.url)
        # No reply comes until every run has asked, so only reservations can hold the others back.
        until(lambda: endings("racing").get("account", 0) + paid() == 50, 90, "every run to ask")
        until(lambda: endings("other") == {"succeeded": 5}, 60, "the other account")
    finally:
        go_on.set()
    until(lambda: set(endings("racing")) <= {"succeeded", "account_limit"}, 90, "the race to end")

    assert 3 <= paid() <= 4
    assert endings("racing") == {"succeeded": paid(), "account_limit": 50 - paid()}
    assert cluster.query("SELECT count(*) FROM agents_app_reservation") == [(0,)]
    assert cluster.query("SELECT count(*) FROM agents_app_delivery") == [(2,)]
    until(lambda: len(receiver.requests) == 2, what="the alerts")
    assert sorted(seen.body["data"]["percent"] for seen in receiver.requests) == [80, 100]
    assert "deadlock" not in cluster.logs()
