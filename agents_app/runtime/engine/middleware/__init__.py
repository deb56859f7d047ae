"""Code that wraps each model request and each tool call of a run."""

from collections.abc import Callable
from functools import partial

from ....core.jsonvalues import JSONObject
from ....core.memory import ReplyStep
from ..claimed_run import ClaimedRun
from .guards import Guards
from .seam import Asking, Calling, Middleware
from .traces import Traces

MIDDLEWARE: list[Callable[[ClaimedRun], Middleware]] = [Traces, Guards]
"""The outermost comes first."""


def request(claimed: ClaimedRun, asking: Asking, send: Callable[[Asking], ReplyStep]) -> ReplyStep:
    for make in reversed(MIDDLEWARE):
        send = partial(make(claimed).around_request, call_next=send)
    return send(asking)


def call(claimed: ClaimedRun, calling: Calling, invoke: Callable[[Calling], JSONObject]) -> JSONObject:
    for make in reversed(MIDDLEWARE):
        invoke = partial(make(claimed).around_call, call_next=invoke)
    return invoke(calling)
