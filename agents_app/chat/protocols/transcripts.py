"""Finds the conversation of a Chat Completions request, which names none.

Each message's id begins with a digest of all that the user has written so far. The next request repeats those words,
and so leads to the conversation, whose history on the server is then the only one used.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from ...core.jsonvalues import JSONObject
from ...models import Approval, Run
from .. import wording
from ..conversations import MAX_CHARACTERS, Chat, Conversation
from ..types import Exchange, Reply, State
from .encoding import words_of
from .incoming import Message, text_of

_CANDIDATES = 10
_REPEAT_WINDOW = timedelta(minutes=15)


@dataclass(frozen=True, kw_only=True)
class Transcript:
    message: Message
    earlier: list[JSONObject]
    """The messages before it, as the client tells them."""
    end_user: Any
    """Keeps apart the people for whom one token is used."""
    idempotency_key: str
    is_retry: bool
    """Whether the client's SDK says that it is sending the request again."""

    @property
    def earlier_texts(self) -> list[str]:
        return [text_of(each.get("content")) for each in self.earlier if each.get("role") == "user"]

    @property
    def last_answer(self) -> str:
        spoken = [each for each in self.earlier if each.get("role") in ("user", "assistant")]
        return text_of(spoken[-1].get("content")) if spoken and spoken[-1]["role"] == "assistant" else ""


def deliver(chat: Chat, transcript: Transcript) -> tuple[Conversation, Exchange]:
    """Send the last message in the conversation that it belongs to, unless the request repeats an earlier one."""
    message, key = transcript.message, transcript.idempotency_key
    prefix = _digest(transcript.end_user, [*transcript.earlier_texts, message.text])
    # Files are not in the prefix, since clients drop them from earlier turns. They do tell a repeat from a new message.
    request = f"{prefix}-{_digest(transcript.last_answer, [each.data for each in message.inline])[:12]}"
    message_id = f"{request}-{_digest(key or uuid4().hex)}"
    # Look for the conversation first. If this request's twin moves it on meanwhile, the twin is found below.
    continued = _continued(chat, transcript)
    if key:
        repeated = _latest(chat, chat.turns, message_id)
    else:
        repeated = _repeated(chat, request, continued, is_retry=transcript.is_retry)
    if repeated:
        return repeated
    if continued:
        return continued, continued.send(message_id, message.text, message.files())
    begun = chat.conversation(message_id)
    return begun, begun.send(message_id, _with_quotes(transcript), message.files())


def _continued(chat: Chat, transcript: Transcript) -> Conversation | None:
    """Return a conversation that ends as the request's earlier turns do."""
    if not (texts := transcript.earlier_texts):
        return None
    prefix, answer = _digest(transcript.end_user, texts), transcript.last_answer
    for thread in _threads(chat.turns, prefix):
        conversation = Conversation(chat, thread)
        for last in reversed(conversation.exchanges()):
            if last.message_id.startswith(prefix) and _could_have_read(last.reply, answer):
                return conversation
            if last.reply.state != State.FAILED:  # Many clients drop a message that failed.
                break
    return None


def _could_have_read(reply: Reply, answer: str) -> bool:
    if reply.state in (State.WORKING, State.FAILED, State.STOPPED):
        return True  # The client holds part of a draft, an error, or nothing.
    # A stream may have sent a withdrawn draft first. Staff may have decided since the client was told to wait.
    return answer.endswith((words_of(reply), str(wording.WAITING)))


def _repeated(
    chat: Chat, request: str, continued: Conversation | None, *, is_retry: bool
) -> tuple[Conversation, Exchange] | None:
    """Return the exchange that a request without an Idempotency-Key repeats. The same words may also be meant anew."""
    recent = chat.turns.filter(Q(finished_at=None) | Q(finished_at__gte=timezone.now() - _REPEAT_WINDOW))
    if not (found := _latest(chat, recent, request)):
        return None
    conversation, exchange = found
    if is_retry or exchange.reply.state in (State.WORKING, State.WAITING):
        return found
    if continued and continued.id != conversation.id:
        return None
    exchanges = conversation.exchanges()
    if exchange.reply.state == State.FAILED and exchange in exchanges[-1:]:
        try:
            return conversation, conversation.retry()
        except wording.Refusal as refusal:
            if refusal.code != "conflict":
                raise
    # A first message begins a new conversation. A later one is being "regenerated", and its tools must not run again.
    return None if exchange in exchanges[:1] else found


def _latest(chat: Chat, turns: QuerySet[Run], prefix: str) -> tuple[Conversation, Exchange] | None:
    for thread in _threads(turns, prefix):
        conversation = Conversation(chat, thread)
        for each in conversation.exchanges():
            if each.message_id.startswith(prefix):
                return conversation, each
    return None


def _threads(turns: QuerySet[Run], prefix: str) -> list[str]:
    """Return the latest threads that hold a message whose id begins so, as a turn or as the answer to a question."""
    answered = Approval.objects.filter(run__root__in=turns, message_key__startswith=prefix).values("run__root")
    found = turns.filter(Q(message_key__startswith=prefix) | Q(pk__in=answered)).order_by("-created_at")
    return list(found.values_list("thread", flat=True)[:_CANDIDATES])


def _with_quotes(transcript: Transcript) -> str:
    """Return the message, after as many of the user's own latest words as fit. The client's other roles are dropped."""
    text, heading = transcript.message.text, _("Earlier I wrote:")
    room = MAX_CHARACTERS - len(f"{heading}\n\n{text}")
    quotes: list[str] = []
    for earlier in filter(None, reversed(transcript.earlier_texts)):
        quote = "> " + earlier[:MAX_CHARACTERS].replace("\n", "\n> ") + "\n\n"
        if (room := room - len(quote)) < 0:
            break
        quotes.insert(0, quote)
    return f"{heading}\n\n{''.join(quotes)}{text}" if quotes and text else text


def _digest(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
