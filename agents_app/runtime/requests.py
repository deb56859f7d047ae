"""The request behind a step. It is rebuilt from the history, since storing each one would grow with the square."""

from dataclasses import dataclass, replace

from .. import conf
from ..core.backend import Backend
from ..core.errors import InvalidRequest
from ..core.jsonvalues import JSONObject, dumps, jsonable
from ..core.llm.transport import fingerprint
from ..core.memory import ReplyStep
from ..models import ModelCall, Run
from . import attachments, conversations, journal, serving
from .compile import agent_class, pinned_spec


@dataclass(frozen=True)
class Rebuilt:
    body: JSONObject
    exact: bool | None
    """Whether it matches the digest of what was sent. None for a model that does not report one."""


def rebuild(run: Run, number: int) -> Rebuilt:
    steps = journal.read_steps(run)[:number]
    if len(steps) != number or not (attempt := getattr(steps[-1] if steps else None, "model_call", None)):
        raise InvalidRequest(f"Step {number} of this run is not a reply of its model.", code="not_found")
    memory = journal.to_memory(run, steps, conversations.earlier_steps(run))
    reply = memory.steps.pop()
    assert isinstance(reply, ReplyStep)
    between = run.model_calls.filter(started_at__range=(steps[-2].created_at, attempt.started_at))
    memory.overflows = between.filter(error_code="context_overflow").count()
    served = _served(run, attempt)
    request = served.agent.request_for(memory, type(reply), reply.prompt)
    rejected = {each.subject: None for each in reply.decisions if each.action == "self_correct"}
    request = replace(
        request, options={**request.options, **rejected}, messages=attachments.loaded(run, request.messages)
    )
    body = served.model.write(
        served.model.fit(request, profile=served.profile, routing=conf.config().routing == "auto")
    )
    exact = fingerprint(dumps(body).encode()) == attempt.request_digest if attempt.request_digest else None
    return Rebuilt(conf.secrets().redact(jsonable(body)), exact)


def _served(run: Run, attempt: ModelCall) -> serving.Served:
    cls, pins = agent_class(pinned_spec(run.version_id)), run.root.pins
    backends = list(serving.backends(cls, Backend.build(run.backend)))
    return serving.prepared(cls, backends[attempt.fallback], pins, run.instructions)
