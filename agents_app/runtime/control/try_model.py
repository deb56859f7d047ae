"""A request to a model outside any run, such as the admin's try-out."""

import time
from decimal import Decimal
from typing import Any

from django.utils import timezone

from ...core.llm.formats import meter
from ...core.llm.types import Reply, Request, Usage
from ...definitions.model_selection import Selection
from ...models import LedgerLine
from ...models.ledger import as_booked, timing
from ..state import ledger


def try_model(selection: Selection, request: Request, *, user: Any, backend_name: str = "") -> Reply:
    """Return the model's reply or raise ModelError. Either way, book the request in the ledger."""
    model, day = selection.model, ledger.day_of(timezone.now())
    billed: list[Usage] = []
    started, has_failed = time.monotonic(), True
    try:
        with meter.collecting(billed):
            reply = model.generate(request, profile=selection.profile)
        billed.append(reply.usage)
        has_failed = False
        return reply
    finally:
        usage = meter.total(billed) or Usage(cost=Decimal(0))
        LedgerLine.objects.create(
            owner_id=user.pk,
            day=day,
            purpose=LedgerLine.Purpose.TRY_OUT,
            backend=backend_name,
            model=f"{model.provider.name}:{model.model_id}"[:401],
            requests=1,
            unpriced=int(usage.cost is None),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost=as_booked(usage.cost),
            request_errors=int(has_failed),
            **timing(time.monotonic() - started),
        )
