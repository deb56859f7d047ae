"""Turns the successive states of a reply into events that only add text, which is what every protocol expects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from django.http import HttpRequest, StreamingHttpResponse
from django.utils.translation import gettext_lazy

from ...core.jsonvalues import JSONObject, dumps
from .. import following, wording
from ..conversations import Conversation
from ..types import Exchange, Reply, State

LONGEST_STREAM_SECONDS = 600
NOT_READY = gettext_lazy("The answer is not ready yet. Please come back for it in a moment.")

Events = Iterable[JSONObject]


def words_of(reply: Reply) -> str:
    """Return what the assistant says. A front end that knows only text must also learn why there is no answer."""
    return (reply.text if reply.state == State.WORKING else reply.text or reply.notice).strip()


def details_of(conversation: Conversation, exchange: Exchange) -> JSONObject:
    """Return what a program needs beside the words. The stop, retry and feedback routes take these ids."""
    reply = exchange.reply
    details = {"conversation": conversation.id, "run": str(exchange.run), "state": reply.state.value}
    extras: JSONObject = {"error": reply.error, "score": reply.score, "sources": [vars(each) for each in reply.sources]}
    extras["files"] = [each.to_dict() for each in reply.files]
    return details | {name: value for name, value in extras.items() if value}


def frames(events: Events) -> str:
    return "".join(f"data: {dumps(event)}\n\n" for event in events)


class ReplyEncoder(ABC):
    """Follows one exchange until its reply is no longer being worked on. A subclass words each change."""

    last_frame = ""

    def __init__(self, conversation: Conversation, exchange: Exchange) -> None:
        self.conversation, self.exchange = conversation, exchange
        self.is_done = False
        self.text = ""
        """What was sent since the last withdrawal."""
        self._status = ""
        self._has_begun = False
        # Translate them now. The request's language is no longer active while the response streams.
        self._errors = {"not_ready": str(NOT_READY), "not_found": str(wording.not_found().message)}

    @abstractmethod
    def begin(self) -> Events: ...

    @abstractmethod
    def change_status(self, old: str, new: str) -> Events: ...

    @abstractmethod
    def add(self, text: str) -> Events:
        """Add to `self.text`, which is empty if this is the first piece."""

    @abstractmethod
    def withdraw(self) -> Events:
        """Take back `self.text`, or else set it apart from what follows."""

    @abstractmethod
    def finish(self) -> Events: ...

    @abstractmethod
    def fail(self, code: str, message: str) -> Events: ...

    def response(self, request: HttpRequest) -> StreamingHttpResponse:
        watch = self.conversation.watch(self.exchange.run)
        return following.stream(request, watch, self, seconds=LONGEST_STREAM_SECONDS)

    def details(self) -> JSONObject:
        return details_of(self.conversation, self.exchange)

    def write(self, exchanges: list[Exchange]) -> str:
        found = next((each for each in exchanges if each.id == self.exchange.id), None)
        if not found:  # It was erased meanwhile.
            return self._end_with("not_found")
        self.exchange, self.is_done = found, found.reply.state != State.WORKING
        return frames(self._changes(found.reply)) + (self.last_frame if self.is_done else "")

    def cut_short(self) -> str:
        return self._end_with("not_ready")

    def _end_with(self, code: str) -> str:
        self.is_done = True
        return frames([*self._begin_once(), *self.fail(code, self._errors[code])]) + self.last_frame

    def _begin_once(self) -> Iterator[JSONObject]:
        if not self._has_begun:
            self._has_begun = True
            yield from self.begin()

    def _changes(self, reply: Reply) -> Iterator[JSONObject]:
        yield from self._begin_once()
        if (status := "" if self.is_done else reply.notice) != self._status:
            yield from self.change_status(self._status, status)
            self._status = status
        yield from self._move_to("" if reply.state == State.FAILED else words_of(reply))
        if reply.state == State.FAILED:
            yield from self.fail(reply.error, reply.notice)
        elif self.is_done:
            yield from self.finish()

    def _move_to(self, text: str) -> Iterator[JSONObject]:
        # A draft is also emptied just before its answer is stored. So withdraw nothing until other words come.
        if not self.is_done and self.text.startswith(text):
            return
        if not text.startswith(self.text):
            yield from self.withdraw()
            self.text = ""
        if added := text.removeprefix(self.text):
            yield from self.add(added)
            self.text = text
