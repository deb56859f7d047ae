"""What goes to a model and what comes back, in no provider's format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from ..errors import AgentsError
from ..jsonvalues import JSONObject, dumps, loads, unambiguous
from ..tools.compatibility import Compatibility
from .media import Media as Media

CHAT, RESPONSES, MESSAGES = "chat_completions", "responses", "messages"

OnText = Callable[[str], None]
Stop = Literal["end", "length", "refusal", "pause", "invalid"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    input_tokens: int = 0
    """All prompt tokens, the cached ones included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    unlisted_tokens: int = 0
    """Thinking tokens that some providers bill as output but leave out of `output_tokens`."""
    cost: Decimal | None = None
    """US dollars, or None if unknown."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.unlisted_tokens


@dataclass(frozen=True, kw_only=True)
class CallRequest:
    id: str = ""
    name: str
    arguments: JSONObject | str = field(default_factory=dict)
    """An object, or the model's own text where that is not a JSON object."""

    @classmethod
    def read(cls, id: Any, name: Any, arguments: Any) -> "CallRequest":
        text = arguments if isinstance(arguments, str) else dumps(arguments or {})
        try:
            parsed = loads(text.strip() or "{}", object_pairs_hook=unambiguous)
            if isinstance(parsed, str):  # Some providers encode the object twice.
                parsed = loads(parsed, object_pairs_hook=unambiguous)
        except ValueError:
            parsed = text
        if parsed is None:
            parsed = {}
        return cls(id=str(id or ""), name=str(name or ""), arguments=parsed if isinstance(parsed, dict) else text)

    @property
    def valid_arguments(self) -> JSONObject:
        """The arguments, or {} if they did not parse. Providers reject a history that holds unparsable arguments."""
        return self.arguments if isinstance(self.arguments, dict) else {}

    @property
    def valid_json(self) -> str:
        return dumps(self.valid_arguments)


@dataclass(frozen=True, kw_only=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    media: tuple[Media, ...] = ()
    calls: tuple[CallRequest, ...] = ()
    call_id: str = ""
    is_error: bool = False
    issuer: str = ""
    """The model that wrote this message, as "provider/endpoint/model"."""
    opaque: Any = None
    """The provider's own reasoning blocks and signatures. They are sent back unchanged, and only to `issuer`."""

    @cached_property
    def size(self) -> int:
        """The number of characters in the text and in the calls' arguments."""
        return len(self.text) + sum(len(call.valid_json) for call in self.calls)

    def opaque_for(self, issuer: str) -> Any:
        return self.opaque if self.issuer == issuer else None


@dataclass(frozen=True, kw_only=True)
class ToolSchema:
    name: str
    description: str = ""
    parameters: JSONObject = field(default_factory=lambda: {"type": "object", "properties": {}})
    compatibility: Compatibility = field(default_factory=Compatibility)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One way in which a request was changed to fit its model, or a reply was repaired. Or a warning about either.

    An objection says why a reply whose answer is withheld was not accepted.
    """

    action: Literal[
        "route",
        "drop_tool",
        "drop_parameter",
        "translate",
        "self_correct",
        "fallback",
        "repair",
        "warning",
        "objection",
    ]
    subject: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Request:
    messages: tuple[Message, ...]
    instructions: str = ""
    tools: tuple[ToolSchema, ...] = ()
    tool_choice: str = "auto"
    """"auto", "none", "required" or the name of a tool."""
    output_schema: JSONObject | None = None
    options: JSONObject = field(default_factory=dict)
    corrections: tuple[Decision, ...] = ()
    """The `self_correct` decisions of the previous reply, so that what was refused then is not sent again."""


def history_size(messages: Iterable[Message]) -> int:
    return sum(map(attrgetter("size"), messages))


def fixed_size(request: Request) -> int:
    """The number of characters in the instructions, and in the tools' descriptions and schemas."""
    return len(request.instructions) + sum(len(t.description) + len(dumps(t.parameters)) for t in request.tools)


def has_media(messages: Iterable[Message]) -> bool:
    return any(map(attrgetter("media"), messages))


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str = ""
    answer_start: int = 0
    """Where the answer begins in `text`, after any commentary or inline thinking."""
    thinking: str = ""
    calls: tuple[CallRequest, ...] = ()
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    issuer: str = ""
    opaque: Any = None
    decisions: tuple[Decision, ...] = ()
    request_digest: str = field(default="", compare=False)
    """The digest of the body that was sent, used to verify a request that is rebuilt later."""

    def as_message(self) -> Message:
        return Message(role="assistant", text=self.text, calls=self.calls, issuer=self.issuer, opaque=self.opaque)


class ModelError(AgentsError):
    """A request to a model failed. `message` is the provider's own, where it gave one."""

    code = "model_error"

    def __init__(
        self,
        message: str,
        *,
        kind: Literal["http", "stream", "malformed", "connection", "timeout"] = "http",
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        details: JSONObject | None = None,
        code: str | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.kind = kind
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.details = details or {}
