"""Finds the conversation of a Chat Completions request, which names none.

Each message's id begins with a digest of all that the user has written so far. The next request repeats those words,
and so leads to the conversation, whose history on the server is then the only one used.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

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
    # Look for the conversation first. If this request's twin moves it on meanwhile, the twin is found below.
    continued = _continued(chat, transcript)
    if key:
        message_id = f"{request}-{_digest(key)}"
        repeated = _latest(chat, message_id)
    else:
        previous = _latest(chat, request)
        # Not a random id. Twins that arrive together get the same one, and so run once.
        message_id = f"{request}-{_digest(previous and previous[1].id)}"
        repeated = previous and _repeated(*previous, continued, is_retry=transcript.is_retry)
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
    possible = None
    for thread in _threads(chat.turns, prefix):
        conversation = Conversation(chat, thread)
        if not (reply := _last_reply(conversation, prefix)):
            continue
        # The client holds part of a draft, an error or nothing. That fits any answer, so look for a better match.
        is_unknown = reply.state in (State.WORKING, State.FAILED, State.STOPPED)
        if not is_unknown and answer.endswith(words_of(reply)):  # A stream may have sent a withdrawn draft first.
            return conversation
        if is_unknown or answer.endswith(str(wording.WAITING)):  # Staff may have decided since.
            possible = possible or conversation
    return possible


def _last_reply(conversation: Conversation, prefix: str) -> Reply | None:
    """Return the reply to the message whose id begins so, unless the conversation has gone on since."""
    for last in reversed(conversation.exchanges()):
        if last.message_id.startswith(prefix):
            return last.reply
        if last.reply.state not in (State.FAILED, State.STOPPED):  # Many clients drop a message without an answer.
            break
    return None


def _repeated(
    conversation: Conversation, exchange: Exchange, continued: Conversation | None, *, is_retry: bool
) -> tuple[Conversation, Exchange] | None:
    """Return the exchange if a request without an Idempotency-Key repeats it. The same words may also be meant anew."""
    is_recent = Q(finished_at=None) | Q(finished_at__gte=timezone.now() - _REPEAT_WINDOW)
    if not conversation.turns.filter(is_recent, pk=exchange.run).exists():
        return None
    if is_retry or exchange.reply.state in (State.WORKING, State.WAITING):
        return conversation, exchange
    if exchange.reply.state == State.STOPPED or (continued and continued.id != conversation.id):
        return None
    exchanges = conversation.exchanges()
    if exchange.reply.state == State.FAILED and exchange in exchanges[-1:]:
        try:
            return conversation, conversation.retry()
        except wording.Refusal as refusal:
            if refusal.code != "conflict":
                raise
    # A first message begins a new conversation. A later one is being "regenerated", and its tools must not run again.
    return None if exchange in exchanges[:1] else (conversation, exchange)


def _latest(chat: Chat, prefix: str) -> tuple[Conversation, Exchange] | None:
    for thread in _threads(chat.turns, prefix):
        conversation = Conversation(chat, thread)
        for each in reversed(conversation.exchanges()):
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
