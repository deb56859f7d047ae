"""A stand-in for a model, for tests and for the demo."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import uuid4

from ..jsonvalues import dumps
from .model import Model
from .normalizer import Fitted
from .profiles import Profile
from .providers import Provider
from .types import CallRequest, ModelError, OnText, Reply, Request, Usage

Line = str | CallRequest | list[CallRequest] | Reply | Exception | Callable[[Request], "Line"]


def call(name: str, /, **arguments: Any) -> CallRequest:
    """A line of a script in which the model calls a tool."""
    return CallRequest(name=name, arguments=arguments)


class ScriptedModel(Model):
    """Replies from a script, while tools, delegations and storage stay real.

    A script is a list with one line per reply, or a function from the request to a line. The position in a list is
    worked out from the history, so one script serves any number of runs on any worker.
    """

    def __init__(
        self,
        script: Iterable[Line] | Callable[[Request], Line],
        *,
        model_id: str = "scripted",
        provider: Provider | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model_id, provider=provider or Provider(name="scripted"), **options)
        self.script = script if callable(script) else list(script)
        self.requests: list[Request] = []

    @property
    def profile(self) -> Profile:
        return replace(super().profile, structured_output=True, input_price=Decimal(0), output_price=Decimal(0))

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        request = fitted.request
        self.requests.append(request)
        reply = _reply(self._line(request), request)
        reply = replace(reply, calls=tuple(replace(c, id=c.id or f"call_{uuid4().hex[:24]}") for c in reply.calls))
        on_text(reply.text)
        if reply.usage.tokens:
            return reply
        # Estimate four characters a token, so that budgets can be tested.
        sent = len(request.instructions) + sum(len(message.text) for message in request.messages)
        received = len(reply.text) + sum(len(dumps(item.arguments)) for item in reply.calls)
        return replace(reply, usage=Usage(input_tokens=sent // 4 + 1, output_tokens=received // 4 + 1))

    def _line(self, request: Request) -> Line:
        if callable(self.script):
            return self.script
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn >= len(self.script):
            raise ModelError(f"The script has {len(self.script)} replies, and reply {turn + 1} was asked for.")
        return self.script[turn]


def _reply(line: Line, request: Request) -> Reply:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, Reply):
        return line
    if isinstance(line, str):
        return Reply(text=line)
    if callable(line):
        return _reply(line(request), request)
    return Reply(calls=(line,) if isinstance(line, CallRequest) else tuple(line))
