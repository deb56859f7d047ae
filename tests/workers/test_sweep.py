"""Every worker sweeps twice a second, so a sweep that finds nothing must be cheap."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import runs, tool
from agents_app.models import Run
from agents_app.runtime.state import run_queue
from agents_app.workers import sweeper
from tests.support.runs import fresh
from tests.support.wire import use


def test_a_sweep_with_nothing_due_makes_one_query_beside_the_ledgers(llm, agent, woken):
    llm.script(use("refund"), "Done.")
    helper = agent(tools=[tool(lambda: 1, name="refund", requires_approval=True)])
    waiting, running, queued = runs.run(helper, "Go"), runs.start(helper, "Go"), runs.start(helper, "Go")
    run_queue.claim_next()

    with CaptureQueriesContext(connection) as queries:
        sweeper.sweep()

    assert [fresh(run).status for run in (waiting, running, queued)] == ["waiting", "running", "queued"]
    assert len(queries) == 3
    Run.objects.filter(pk=running.pk).update(due_at=running.created_at)
    sweeper.sweep(spare_leases=True)
    assert fresh(running).status == "running"
    sweeper.sweep()
    assert fresh(running).status == "queued"
