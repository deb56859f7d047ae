"""A data agent on real Celery workers, PostgreSQL and Redis, which loses its workers inside a block."""

import io
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from tests.support.loopback import until

pytestmark = pytest.mark.timeout(400)

SHOP = """
backend.base_url = "{url}"

[[tools]]
name = "refund"
method = "POST"
path = "/refund"
requires_approval = true
parameters = [{{ name = "customer" }}, {{ name = "amount", type = "number" }}]

[[tools]]
name = "notify"
method = "POST"
path = "/notify"
parameters = [{{ name = "customer" }}]

[[agents]]
name = "analyst"
kind = "code"
sandbox = "cpython"
provider = "openai"
tools = ["refund", "notify"]
"""
ORDERS = "customer,amount,state\nAda,10.5,broken\nBob,7,fine\nBob,3,broken\nCy,20,broken\nAda,2,broken\n"
BLOCKS = [
    """
import pandas as pd
orders = pd.read_csv("orders.csv")
owed = orders[orders.state == "broken"].groupby("customer").amount.sum()
""",
    """
receipts = {}
for customer, amount in owed.items():
    receipts[customer] = refund(customer, amount)["receipt"]
    notify(customer)
""",
    """
owed.plot.bar().figure.savefig("refunds.png")
final_answer({"total": owed.sum(), "receipts": receipts})
""",
]


def living():
    """Each process that has not ended, with its parent."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(path.parent.name)] = int(parent)
    return found


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


def test_a_data_agent_outlives_its_workers_and_repeats_no_call(bubblewrap, cluster, llm, loopback):
    may_answer = threading.Event()

    def answer(seen):
        if (seen.path, seen.body["customer"]) == ("/notify", "Bob"):
            may_answer.wait(120)
        return {"receipt": f"R-{seen.body['customer']}"}

    def pending(customer, kind="approval"):
        def found():
            run = cluster.get(f"runs/{run_id}/")
            assert run["status"] in ("queued", "running", "waiting"), cluster.get(f"runs/{run_id}/steps/")
            waiting = cluster.get("approvals/")["results"]
            return [each for each in waiting if (each["kind"], each["arguments"]["customer"]) == (kind, customer)]

        return until(found, 90, f"{kind} for {customer}")[0]

    def decide(approval, decision="approve", **more):
        cluster.api.post(f"approvals/{approval['id']}/", json={"decision": decision, **more}).raise_for_status()

    shop = loopback(answer)
    cluster.load(SHOP.format(url=shop.url))
    llm.script(*(f"<code>{code}</code>" for code in BLOCKS))
    first = cluster.worker("--pool=processes", "--concurrency=1")
    upload = {"files": ("orders.csv", ORDERS.encode(), "text/csv")}
    run_id = cluster.api.post("runs/", data={"agent": "analyst", "task": "Refund them."}, files=upload).json()["id"]

    # The first worker dies while the loop waits for a person.
    decide(pending("Ada"))
    approval = pending("Bob")
    cluster.signal(first)
    second = cluster.worker("--pool=threads", "--concurrency=2")
    decide(approval)

    # The second dies during a call, with its sandbox alive. Only the worker itself is killed, and not its group.
    until(lambda: len(shop.requests) == 4, 90, "the second notice")
    sandbox = descendants(second.pid, living())
    assert "bwrap\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in sandbox]
    second.kill()
    until(lambda: not sandbox & living().keys(), what="the sandbox to end")
    may_answer.set()

    cluster.worker("--pool=threads", "--concurrency=2")
    decide(pending("Bob", "unknown_outcome"), "resolve", result="Sent.")
    decide(pending("Cy"))
    run = cluster.wait(run_id, timeout=90)

    assert run["output"] == {"total": 35.5, "receipts": {"Ada": "R-Ada", "Bob": "R-Bob", "Cy": "R-Cy"}}
    assert [(seen.path, *seen.body.values()) for seen in shop.requests] == [
        ("/refund", "Ada", 12.5),
        ("/notify", "Ada"),
        ("/refund", "Bob", 3),
        ("/notify", "Bob"),
        ("/refund", "Cy", 20),
        ("/notify", "Cy"),
    ]
    assert len(llm.turns) == len(BLOCKS)
    [[chart]] = cluster.query("SELECT id FROM agents_app_attachment WHERE name = 'refunds.png'")
    image = Image.open(io.BytesIO(cluster.api.get(f"runs/{run_id}/files/{chart}/").content))
    assert (image.format, len(image.getcolors(10**6)) > 2) == ("PNG", True)
