"""Actions on many rows. Each asks first, is logged on each row, and explains each refusal."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from .. import limits
from ..core.errors import AgentsError
from .base import PagesAdmin

MOST_AT_ONCE = 1000
_NAMED_PER_REASON = 20


@dataclass(frozen=True, kw_only=True)
class BulkAction:
    name: str
    """The admin's name for the action."""
    verb: str
    """As on the button, such as "Cancel"."""
    done: str
    """As in the log and the report, such as "Cancelled"."""
    consequence: str
    check: Callable[[Any, Any], None]
    """Takes the user and a row. Raises an AgentsError if the row would be refused, and changes nothing."""
    act: Callable[[Any, Any], str | None]
    """Takes the user and a row. May raise an AgentsError too, or return more to report."""
    describe: Callable[[Any], str] = lambda row: ""

    def __call__(self, admin: PagesAdmin, request: HttpRequest, chosen: QuerySet[Any]) -> HttpResponse | None:
        if "confirmed" not in request.POST:
            return self._ask(admin, request, chosen)
        # Act on the rows that were shown. By now the list's filters may match others.
        ids = set(request.POST["confirmed"].split(",")[:MOST_AT_ONCE])
        try:
            chosen = admin.get_queryset(request).filter(pk__in=ids)
            limits.count_write(request.user)
        except (ValidationError, ValueError):
            raise BadRequest("The confirmed rows are not a list of ids.") from None
        except AgentsError as error:
            return self._ask(admin, request, chosen, error.message)
        self._perform(admin, request, list(chosen), len(ids))
        return None

    def _ask(self, admin: PagesAdmin, request: HttpRequest, chosen: QuerySet[Any], problem: str = "") -> HttpResponse:
        found = list(chosen[: MOST_AT_ONCE + 1])
        accepted, refused = [], []
        for row in found[:MOST_AT_ONCE]:
            try:
                self.check(request.user, row)
                accepted.append((row, self.describe(row)))
            except AgentsError as error:
                refused.append((row, error.message))
        noun = admin.opts.verbose_name if len(accepted) == 1 else admin.opts.verbose_name_plural
        deed = f"{self.verb} {len(accepted):,} {noun}"
        return admin.page(
            request,
            "bulk",
            f"{deed}?" if accepted else f"Nothing to {self.verb.lower()}",
            problem=problem,
            action=self.name,
            deed=deed,
            consequence=self.consequence,
            accepted=accepted,
            refused=refused,
            # One field for all, because Django limits a form to 1,000 fields.
            ids=",".join(str(row.pk) for row, _ in accepted),
            limit=MOST_AT_ONCE if len(found) > MOST_AT_ONCE else None,
        )

    def _perform(self, admin: PagesAdmin, request: HttpRequest, rows: list[Any], asked: int) -> None:
        done, reports, refusals = 0, [], defaultdict[str, list[str]](list)
        for row in rows:
            try:
                self.check(request.user, row)
                report = self.act(request.user, row)
            except AgentsError as error:
                refusals[error.message].append(str(row))
                continue
            done += 1
            admin.log_change(request, row, f"{self.done}. {report or ''}".strip())
            reports += [f"For {row}: {report}"] if report else []
        summary = f"{self.done}: {done:,} of {asked:,}."
        admin.message_user(request, summary, messages.SUCCESS if done == asked else messages.WARNING)
        for report in reports:
            admin.message_user(request, report)
        for reason, names in refusals.items():
            more = f" and {len(names) - _NAMED_PER_REASON:,} more" if len(names) > _NAMED_PER_REASON else ""
            listed = ", ".join(names[:_NAMED_PER_REASON])
            admin.message_user(request, f"Refused for {listed}{more}: {reason}", messages.WARNING)
        if gone := asked - len(rows):
            admin.message_user(request, f"Deleted in the meantime, or not yours to see: {gone:,}.", messages.WARNING)
