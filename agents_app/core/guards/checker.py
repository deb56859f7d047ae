"""Passes a value through guards, and notes what each of them did."""

import logging
import re
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ..errors import shorten
from ..jsonvalues import clean, jsonable, same
from ..tools.context import DEFAULT_TIMEOUT
from ..tools.coroutines import synchronous
from .guard import Blocked, Guard, GuardContext, Place, TryAgain, any_covers

logger = logging.getLogger(__name__)

_LONGEST_REASON = 1000
_SHORTEST_QUOTE = 12
Fits = Callable[[Any], bool]


class Verdict(StrEnum):
    CHANGED = "changed"
    BLOCKED = "blocked"
    SENT_BACK = "sent_back"


@dataclass(frozen=True)
class Action:
    """What a guard did. It never holds the value."""

    guard: str
    place: Place
    subject: str
    action: Verdict
    reason: str


def is_text(value: Any) -> bool:
    return isinstance(value, str)


class Checker:
    """An agent's guards, for one piece of work. They are user code, so never call it under a tree's lock."""

    def __init__(
        self, guards: Sequence[Guard], context: Callable[[Place, str], GuardContext], redact: Callable[[str], str]
    ) -> None:
        self._guards, self._context, self._redact = guards, context, redact
        self.actions: list[Action] = []

    def covers(self, place: Place) -> bool:
        return any_covers(self._guards, place)

    def check(
        self, place: Place, subject: str, value: Any, fits: Fits | None = None, *, may_retry: bool = False
    ) -> Any:
        """Return the value to use, or raise Blocked. Without `may_retry`, TryAgain blocks too.

        `fits` says whether a changed value can stand in for the original.
        """
        for guard in (each for each in self._guards if place in each.places):
            try:
                new = self._ask(guard, place, subject, value)
                if same(new, value):
                    continue
                if fits and not fits(new):
                    raise Blocked("What the guard returned does not fit the type or the schema that is required.")
            except (Blocked, TryAgain) as refusal:
                is_retry = may_retry and isinstance(refusal, TryAgain)
                reason = self._reason(refusal.message, value)
                verdict = Verdict.SENT_BACK if is_retry else Verdict.BLOCKED
                self.actions.append(Action(guard.name, place, subject, verdict, reason))
                what = "result" if place == "result" else subject
                said = f'The guard "{guard.name}" {"sent back" if is_retry else "blocked"} the {what}. {reason}'
                raise (TryAgain if is_retry else Blocked)(said) from None
            self.actions.append(Action(guard.name, place, subject, Verdict.CHANGED, guard.description))
            value = new
        return value

    def check_text(self, subject: str, text: str) -> str:
        """Pass a piece of text through the input guards, unless there is none."""
        return str(self.check("input", subject, text, is_text)) if text else text

    def _reason(self, said: str, value: Any) -> str:
        # A shorter value may be a word that the reason uses by chance.
        if len(quoted := str(value)) >= _SHORTEST_QUOTE:
            said = said.replace(quoted, "[the value]")
        return shorten(self._redact(clean(said)).replace("\0", ""), _LONGEST_REASON).strip() or "It gave no reason."

    def _ask(self, guard: Guard, place: Place, subject: str, value: Any) -> Any:
        try:
            more = {"context": self._context(place, subject)} if guard.takes_context else {}
            # A copy, or a change that is made in place would go unnoticed.
            returned = synchronous(guard(deepcopy(value), **more), DEFAULT_TIMEOUT)
            new = jsonable(returned)
        except (Blocked, TryAgain, KeyboardInterrupt):
            raise
        except BaseException as error:  # Also SystemExit, which must not end the worker.
            # Leave out the error's message, which often quotes the value.
            kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            logger.error('The guard "%s" raised %s.\n%s', guard.name, kind, self._redact(frames))
            given = type(value).__name__
            raise Blocked(f"The guard failed with {kind} on a value of type {given}. See the log.") from None
        # As JSON these would become their repr, and be used as the value.
        if isinstance(returned, BaseException | re.Match) or callable(returned):
            kind = type(returned).__name__
            raise Blocked(f"The guard returned an object of type {kind}. It must return the value to use, or raise.")
        # A forgotten `return`, or a function that was written as a test.
        if (new is None or isinstance(new, bool)) and type(new) is not type(value):
            raise Blocked(f"The guard returned {new}. It must return the value to use.")
        return new
