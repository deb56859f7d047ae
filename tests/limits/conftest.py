import threading

import pytest

from agents_app import signals
from agents_app.models import ModelProfile
from agents_app.runtime.engine import backoff
from tests.support.loopback import until
from tests.support.runs import in_a_worker
from tests.support.wire import Say

DOLLAR = (90_000, 10_000)
"""A request that costs one dollar, which is far more than its estimate."""


@pytest.fixture
def helper(agent, llm, woken, monkeypatch):
    """An agent whose every request costs a dollar."""
    for model in ("helper", "boss"):
        ModelProfile.objects.create(pattern=model, input_price=10, output_price=10)
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)
    llm.script(Say("Done.", tokens=DOLLAR))
    return agent()


@pytest.fixture
def alerts():
    seen = []
    signals.limit_alert.connect(lambda **sent: seen.append((sent["period"], sent["percent"])), weak=False)
    return seen


@pytest.fixture
def in_flight(llm):
    """Has a worker send the run's request. Returns a function that lets the reply come, and waits for the worker."""
    replies = []

    def send(run):
        go_on, before = threading.Event(), len(llm.turns)
        llm.first(lambda turn: go_on.wait(60) and Say("Done.", tokens=DOLLAR))
        worker = in_a_worker(run)
        replies.append(lambda: (go_on.set(), worker.join()))
        until(lambda: len(llm.turns) > before and not llm.faults)
        return replies[-1]

    yield send
    for reply in replies:
        reply()
