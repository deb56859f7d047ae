"""What a customer can do: list their conversations, and send, stop, retry and rate in one of them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import F, Max, QuerySet
from django.db.models.functions import Coalesce
from django.utils.crypto import salted_hmac
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from ..core.errors import Conflict
from ..core.jsonvalues import clean, dumps
from ..models import Approval, Attachment, Feedback, Run
from ..runtime.control import cancel_resume, rating
from ..runtime.control.scope import about_columns
from ..runtime.control.start import ChatMessage, check_active, start_run
from ..runtime.history.attachments import BadFile
from ..runtime.state import approvals, run_states
from ..runtime.state.transaction import locked
from . import projection, wording
from .customers import Customer
from .following import Watch
from .types import Exchange
from .wording import Refusal

MAX_CHARACTERS = 8000
MAX_FILES = 5
MAX_FILE_BYTES = 10_000_000
MAX_TURNS = 200
MAX_UNFINISHED_TURNS = 3
LISTED = 50
_THREAD = re.compile(r"chat\.[0-9a-f]{40}")


@dataclass(frozen=True, kw_only=True)
class Summary:
    id: str
    title: str
    updated_at: datetime
    is_open: bool
    """Whether a reply is still to come."""


@dataclass(frozen=True, kw_only=True)
class Chat:
    """One customer's conversations with one agent, in one account and about one object. The server chose all four."""

    agent: str
    customer: Customer
    account: str
    about: Any
    context: Any
    shows_drafts: bool

    @property
    def turns(self) -> QuerySet[Run]:
        return Run.objects.filter(customer__gt="", parent=None, **self._identity)

    def conversation(self, name: Any) -> "Conversation":
        """Return a conversation by its `id`, or by any name that the client made up. It need not have begun.

        A name is hashed with the customer and the rest, so two customers who choose the same one never meet.
        """
        if not (isinstance(name, str) and 0 < len(name) <= 200):
            raise Refusal(400, "invalid", _("A conversation's id must be text of 1 to 200 characters."))
        if not _THREAD.fullmatch(name):
            return Conversation(self, "chat." + hashlib.sha256(ascii([self._identity, name]).encode()).hexdigest()[:40])
        if not self.turns.filter(thread=name).exists():
            raise wording.not_found()
        return Conversation(self, name)

    def recent(self) -> list[Summary]:
        """Return the latest conversations. An answer that came after a wait brings its conversation to the top."""
        threads = self.turns.values_list("thread").annotate(at=Max(Coalesce("finished_at", "created_at")))
        times = dict(threads.order_by("-at")[:LISTED])
        turns = self.turns.filter(thread__in=times)
        titles = dict(turns.filter(turn=1).values_list("thread", "task"))
        unfinished = set(turns.filter(finished_at=None).values_list("thread", flat=True))
        return [
            Summary(id=id, title=Truncator(titles.get(id, "")).chars(80), updated_at=at, is_open=id in unfinished)
            for id, at in times.items()
        ]

    @property
    def _identity(self) -> dict[str, Any]:
        about = {"about_type_id": None, "about_id": ""} if self.about is None else about_columns(self.about)
        return {"customer": self.customer.key, "agent": self.agent, "account": self.account, **about}


class Conversation:
    def __init__(self, chat: Chat, thread: str) -> None:
        self.chat, self.id = chat, thread
        self.turns = chat.turns.filter(thread=thread)

    def watch(self, run: UUID | None = None) -> Watch:
        """Watch the turn of this run and those after it, or else the whole conversation."""
        first = run and self.turns.filter(pk=run).values_list("turn", flat=True).first()
        return Watch(self.turns, first or 1, with_drafts=self.chat.shows_drafts)

    def exchanges(self) -> list[Exchange]:
        return self.watch().read()

    def send(self, message_id: Any, text: Any, files: Sequence[Any] = ()) -> Exchange:
        """Answer the open question with the message, or else begin a turn. A repeated message does neither again."""
        text = _checked(message_id, text, files)
        digest = salted_hmac("agents_app.chat", dumps([clean(message_id), text]), algorithm="sha256").hexdigest()
        key = f"{re.sub(r'[^!-~]', '_', message_id[:80])}.{digest[:16]}"
        if earlier := self._sent(key):
            return earlier
        self.chat.customer.count_message()
        if question := projection.open_question(self.turns):
            self._answer(question, key, text, files)
        elif not self._sent(key):  # Its twin may have answered the question just now.
            self._start(key, text, files)
        if sent := self._sent(key):
            return sent
        raise Refusal(409, "conflict", _("That question is no longer open. Please send your message again."))

    def stop(self) -> None:
        """Cancel the unfinished turns, but for one that waits for staff. Only they may close what they were asked."""
        self.chat.customer.count_write()
        # Latest turn first, because the end of a turn wakes the next.
        for root_id in list(self.turns.filter(finished_at=None).order_by("-turn").values_list("pk", flat=True)):
            with locked(root_id) as tree:
                waits = Approval.objects.filter(run__root=root_id, decision="")
                if not waits.exclude(kind=Approval.Kind.QUESTION).exists():
                    run_states.cancel(tree, tree.root)

    def retry(self) -> Exchange:
        """Resume the last turn if it failed. It goes on after its last step, so no tool is called a second time."""
        if not (last := self.turns.order_by("turn").last()):
            raise wording.not_found()
        if last.status == Run.Status.FAILED:
            self.chat.customer.count_message()
            check_active(self.chat.agent)
            try:
                cancel_resume.resume(last, None, "")
            except Conflict:
                if self.turns.filter(pk=last.pk, status=Run.Status.FAILED).exists():
                    raise Refusal(
                        409, "conflict", _("This cannot be tried again. Please send a new message.")
                    ) from None
        return self._exchanges_of(last.pk)[-1]

    def rate(self, run: UUID, score: Any, note: Any = "") -> None:
        if type(score) is not int or score not in (1, -1):
            raise Refusal(400, "invalid", _("A score is 1 or -1."))
        if not isinstance(note, str) or len(note) > MAX_CHARACTERS:
            raise Refusal(
                400, "invalid", _("A note is text of at most %(most)s characters.") % {"most": MAX_CHARACTERS}
            )
        if not (found := self.turns.filter(pk=run, status=Run.Status.SUCCEEDED).first()):
            raise wording.not_found()
        self.chat.customer.count_write()
        rating.rate(found, score, note=note, correction=None, user=self.chat.customer.user, rater=Feedback.CUSTOMER)

    def attachment(self, file: UUID) -> Attachment:
        """Return a file that the customer sent, or got with an answer. The same runs also hold other files."""
        # By the tree, because the files of a sub-agent or an accepted draft stay with its run.
        found = Attachment.objects.filter(pk=file, run__root__in=self.turns).annotate(tree=F("run__root")).first()
        exchanges = self._exchanges_of(found.tree) if found else []
        if not found or all(shown.id != file for each in exchanges for shown in (*each.files, *each.reply.files)):
            raise wording.not_found()
        return found

    def _exchanges_of(self, run: UUID) -> list[Exchange]:
        if found := [each for each in self.watch(run).read() if each.run == run]:
            return found
        raise wording.not_found()

    def _sent(self, key: str) -> Exchange | None:
        answers = Approval.objects.filter(run__root__in=self.turns, message_key=key).values_list("run__root", flat=True)
        run = self.turns.filter(message_key=key).values_list("pk", flat=True).first() or answers.first()
        return next(each for each in self._exchanges_of(run) if each.key == key) if run else None

    def _answer(self, question: Approval, key: str, text: str, files: Sequence[Any]) -> None:
        if files:
            raise Refusal(400, "invalid", _("Please answer the question in words. You can send files afterwards."))
        check_active(self.chat.agent)
        try:
            approvals.decide(
                question, "resolve", user=self.chat.customer.user, arguments=None, result=text, note="", message_key=key
            )
        except Conflict:
            return  # The caller finds out whether its twin was first.

    def _start(self, key: str, text: str, files: Sequence[Any]) -> None:
        others = self.turns.exclude(message_key=key)
        if others.count() >= MAX_TURNS:
            raise Refusal(409, "too_long", _("This conversation is full. Please begin a new one."))
        if others.filter(finished_at=None).count() >= MAX_UNFINISHED_TURNS:
            raise Refusal(409, "busy", _("Please wait for the answer to your earlier messages."))
        chat = self.chat
        try:
            start_run(
                chat.agent,
                text,
                user=chat.customer.user,
                thread=self.id,
                files=files,
                priority="interactive",
                account=chat.account,
                about=chat.about,
                context=chat.context or {},
                message=ChatMessage(chat.customer.key, key),
                **dict.fromkeys(("inputs", "backend", "budget", "idempotency_key")),
            )
        except BadFile as error:
            raise Refusal(400, "invalid_file", error.message) from None


def _checked(message_id: Any, text: Any, files: Sequence[Any]) -> str:
    if not (isinstance(message_id, str) and 0 < len(message_id) <= 200):
        raise Refusal(400, "invalid", _("A message's id must be text of 1 to 200 characters."))
    if not (isinstance(text, str) and (text.strip() or files)):
        raise Refusal(400, "invalid", _("The message is empty."))
    if len(text) > MAX_CHARACTERS:
        raise Refusal(400, "too_long", _("A message may have at most %(most)s characters.") % {"most": MAX_CHARACTERS})
    if len(files) > MAX_FILES or any(file.size > MAX_FILE_BYTES for file in files):
        limits = {"files": MAX_FILES, "megabytes": MAX_FILE_BYTES // 10**6}
        raise Refusal(413, "too_large", _("A message may have %(files)s files of %(megabytes)s MB each.") % limits)
    # A run needs a task.
    return clean(text.strip()) or _("See the attached file.")
