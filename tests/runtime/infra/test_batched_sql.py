import threading
import time
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import runs, tool
from agents_app.models import LedgerLine, ModelCall, Run, Step
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import background
from agents_app.runtime.state.transaction import locked
from tests.support.runs import fresh
from tests.support.wire import use

ODD = "%s; -- '%(x)s' \\ \0 é"


@pytest.fixture
def run(llm, agent):
    return runs.start(agent(tools=[tool(lambda n: ODD, name="echo", read_only=True)]), "Go")


def test_a_query_sees_the_writes_that_were_held_back_and_an_error_drops_them(run):
    def change(error):
        with locked(run.pk) as tree:
            tree.update(tree.insert(Step(run=run, number=2, kind="action")), text=ODD)
            tree.update(tree.root, attempts=1)
            assert (run.steps.last().text, fresh(run).attempts) == (ODD, 1)
            tree.update(tree.root, attempts=2, output={ODD: [1e22, None]})
            if error:
                raise KeyError

    with pytest.raises(KeyError):
        change(error=True)
    assert (run.steps.count(), fresh(run).attempts) == (1, 0)
    change(error=False)
    assert (fresh(run).attempts, fresh(run).output) == (2, {ODD: [1e22, None]})


def test_rows_are_stored_as_the_orm_would_store_them(run, person):
    now, user = timezone.now(), person()
    rows = [
        (ModelCall, {"run_id": str(run.pk), "model": "it's", "cost": 0.1, "seconds": 2, "started_at": now}),
        (ModelCall, {"run": run, "model": 7, "input_tokens": "3", "seconds": 0.5, "is_booked": 1, "started_at": now}),
        (LedgerLine, {"owner": user, "day": now.date(), "runs": -1, "purpose": LedgerLine.Purpose.RUN}),
        (LedgerLine, {"day": "2026-01-02", "requests": True, "cost": Decimal("1E-10"), "input_tokens": 2**62}),
    ]
    for model, values in rows:
        saved = model.objects.create(**values)
        with locked(run.pk) as tree:
            batched = tree.insert(model(**values))
        first, second = model.objects.filter(pk__in=[saved.pk, batched.pk]).values()
        assert first | {"id": None} == second | {"id": None}


def test_the_locked_row_is_what_the_orm_would_read(run):
    with locked(run.pk) as tree:
        names = [field.attname for field in Run._meta.fields]
        assert [getattr(tree.root, name) for name in names] == [getattr(fresh(run), name) for name in names]
        assert tree.now.tzinfo is not None


def test_the_wait_for_the_lock_does_not_come_off_a_lease(run):
    holding, released = threading.Event(), []

    def hold():
        with locked(run.pk) as tree:
            holding.set()
            time.sleep(0.5)
            released.append(tree.after(0.49))

    background.spawn("holder", hold)
    holding.wait(10)
    with locked(run.pk) as tree:
        assert tree.now >= released[0]


def test_a_tool_step_takes_two_commits_however_long_the_run(run, llm):
    def commits(run, steps):
        llm.script(*(use("echo", n=n) for n in range(steps)), "Done.")
        with CaptureQueriesContext(connection) as queries:
            loop.advance(run.pk)
        return sum(query["sql"] == "COMMIT" for query in queries)

    assert commits(runs.start("helper", "Go"), 9) - commits(run, 1) == 16
