"""Scores a cascade's audits, and makes the cascade stand aside when they show that it agrees too seldom."""

import logging
import math
from collections.abc import Sequence

from django.core.mail import mail_admins
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from ... import signals
from ...core.backend import Backend
from ...models import CascadeCall, CascadePause, Run
from . import outbox
from .policy import DIVERGED

logger = logging.getLogger(__name__)

# Short windows notice a sudden change after a long good record, and long ones a small shortfall.
WINDOWS = (5, 10, 20, 50, 100, 200, 500, 1000)
# Far below the usual 0.05, because the test is repeated after every audit.
SIGNIFICANCE = 0.0005


def pause_of(digest: str, agent: str) -> CascadePause | None:
    return CascadePause.objects.filter(digest=digest, agent=agent, ended_at=None).first()


def put_back(pauses: QuerySet[CascadePause]) -> int:
    """End these pauses, and count them."""
    return pauses.filter(ended_at=None).update(ended_at=Now())


def counted(digest: str, agent: str) -> QuerySet[CascadeCall]:
    """Return the audited calls since the cascade was last put back in use, newest first."""
    calls = CascadeCall.objects.filter(digest=digest, agent=agent, agreed__isnull=False).order_by("-created_at")
    ends = CascadePause.objects.filter(digest=digest, agent=agent).exclude(ended_at=None).order_by("ended_at")
    return calls.filter(created_at__gt=last.ended_at) if (last := ends.last()) else calls


def score(audit: Run) -> None:
    """Call it in the transaction that ends the audit. One that gave no answer says nothing about the drafts."""
    if not (audit.status == Run.Status.SUCCEEDED or audit.error_code == DIVERGED):
        return
    call = CascadeCall.objects.filter(audit=audit).select_related("run").defer("run__pins").first()
    if call is None or (cascade := Backend.build(call.run.backend).cascade) is None:
        return
    # A full model that wants a side effect disagrees with drafts that wanted none.
    agreed = audit.error_code != DIVERGED and cascade.difference(call.run.output, audit.output) is None
    CascadeCall.objects.filter(pk=call.pk).update(agreed=agreed)
    if agreed:
        return
    verdicts = list(counted(call.digest, call.agent).values_list("agreed", flat=True)[: WINDOWS[-1]])
    if found := shortfall(verdicts, cascade.min_agreement):
        _stand_aside(call, *found, cascade.min_agreement)


def shortfall(verdicts: Sequence[bool | None], least: float) -> tuple[int, int] | None:
    """Return the hits and the size of a window that shows agreement to be below `least`. Verdicts are newest first."""
    for size in dict.fromkeys(min(window, len(verdicts)) for window in WINDOWS):
        hits = sum(map(bool, verdicts[:size]))
        if hits < least * size and _chance_of_at_most(hits, size, least) < SIGNIFICANCE:
            return hits, size
    return None


def _chance_of_at_most(hits: int, count: int, share: float) -> float:
    return math.fsum(math.comb(count, k) * share**k * (1 - share) ** (count - k) for k in range(hits + 1))


def _stand_aside(call: CascadeCall, hits: int, count: int, least: float) -> None:
    name = call.run.backend_name
    reason = f"The full model agreed in {hits} of the last {count} audits, and min_agreement is {least:g}."
    _, is_new = CascadePause.objects.get_or_create(
        digest=call.digest, agent=call.agent, ended_at=None, defaults={"backend_name": name, "reason": reason}
    )
    if not is_new:
        return
    details = {"agent": call.agent, "backend": name or None, "audits": count, "agreed": hits, "min_agreement": least}
    outbox.add_cascade_alert(details)
    which = f'The cascade "{name}"' if name else "A cascade"
    headline = f'{which} now stands aside for "{call.agent}"'

    def tell_staff() -> None:
        logger.warning("%s. %s", headline, reason)
        signals.cascade_stood_aside.send_robust(sender=CascadePause, **details)
        mail_admins(headline, f"{reason} The full model now serves every call.")

    transaction.on_commit(tell_staff, robust=True)
