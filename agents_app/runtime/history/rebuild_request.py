"""Rebuilds the request that produced a step. Requests are not stored, because each one repeats the whole history."""

from dataclasses import dataclass, replace

from ... import conf
from ...core.actions import AskModel
from ...core.backend import Backend
from ...core.errors import InvalidRequest
from ...core.jsonvalues import JSONObject, dumps, jsonable
from ...core.llm import corrections
from ...core.llm.transport import fingerprint
from ...core.memory import ReplyStep
from ...definitions import model_selection
from ...definitions.compile import agent_class, pinned_spec
from ...models import ModelCall, Run
from ..state import journal
from . import conversations
from .file_contents import with_file_contents
from .learned import corrections_after


@dataclass(frozen=True)
class Rebuilt:
    body: JSONObject
    exact: bool | None
    """Whether it matches the digest of what was sent. None for a model that does not report one."""


def rebuild(run: Run, number: int) -> Rebuilt:
    """Rebuild the request for step `number`. The number after the last step gives a request that got no reply."""
    steps = journal.read_steps(run)[:number]
    before = steps[: max(number - 1, 0)]
    since = run.model_calls.filter(started_at__gte=before[-1].created_at) if before else run.model_calls.none()
    answered = len(steps) == number
    attempt = getattr(steps[-1], "model_call", None) if before and answered else since.last()
    if attempt is None or len(before) != number - 1:
        raise _no_request(number)
    memory = journal.to_memory(run, steps, conversations.earlier_steps(run))
    reply = memory.steps.pop() if answered else None
    memory.overflows = since.filter(started_at__lt=attempt.started_at, error_code="context_overflow").count()
    selection = _selection(run, attempt)
    if isinstance(reply, ReplyStep):
        request = selection.agent.request_for(memory, type(reply), reply.prompt)
    elif isinstance(action := selection.agent.next_action(memory), AskModel):
        request = action.request
    else:
        raise _no_request(number)
    if isinstance(reply, ReplyStep):
        learned = corrections.among(reply.decisions)
    else:
        learned = corrections_after(memory.steps[-1], selection.model)
    request = replace(corrections.added(request, learned), messages=with_file_contents(run, request.messages))
    body = selection.model.write(
        selection.model.fit(request, profile=selection.profile, routing=conf.config().routing == "auto")
    )
    exact = fingerprint(dumps(body).encode()) == attempt.request_digest if attempt.request_digest else None
    return Rebuilt(conf.secrets().redact(jsonable(body)), exact)


def _no_request(number: int) -> InvalidRequest:
    return InvalidRequest(f"This run made no request for step {number}.", code="not_found")


def _selection(run: Run, attempt: ModelCall) -> model_selection.Selection:
    cls, pins = agent_class(pinned_spec(run.version_id)), run.root.pins
    backends = list(model_selection.with_fallbacks(cls, Backend.build(run.backend)))
    return model_selection.select_for_run(cls, backends[attempt.fallback], pins, run.instructions)
