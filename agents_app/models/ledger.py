"""The ledger of runs and spend. It holds names and numbers only, and outlives what it counts."""

from bisect import bisect_left
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import models

from .fields import JSONTextField, defaulting_to

LATENCY_BOUNDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
"""The upper bounds of the latency buckets, in seconds. Lines store a place in this list, so it must never change."""


def timing(seconds: float) -> dict[str, int]:
    """Return the values of an entry for a request that took this long."""
    return {"latency_bucket": bisect_left(LATENCY_BOUNDS, seconds) + 1, "request_micros": round(seconds * 1e6)}


def as_booked(cost: Decimal | None) -> Decimal:
    """Round a cost as PostgreSQL does. SQLite would keep the further digits until a fold, which could lower a sum."""
    return Decimal(cost or 0).quantize(Decimal("1e-10"), ROUND_HALF_UP)


class LedgerLine(models.Model):
    """Amounts to add to the usage of one day. Every figure is a sum of lines, so any number may share a key.

    Workers only insert entries, and so never wait for each other. `runtime.control.ledger_totals` replaces entries
    with totals at each of the other levels. A report adds the entries to the totals of one level, the coarsest that
    can answer it. The level `ALL_TIME` adds up over days too, and is what `/metrics` reads.
    """

    class Level(models.TextChoices):
        ENTRY = "entry"
        OWNER = "owner"
        ACCOUNT = "account"
        SITE = "site"
        AGENT = "agent"
        MODEL = "model"
        ALL_TIME = "all_time"

    class Purpose(models.TextChoices):
        RUN = "run"
        TRIAL = "trial"
        TRY_OUT = "try_out"
        AUDIT = "audit"

    KEY = ("owner_id", "account", "day", "purpose", "agent", "backend", "model", "error_code", "latency_bucket")
    NO_DAY = date(1970, 1, 1)
    _DAILY: dict[str, Any] = {"latency_bucket": 0}
    _SITE_WIDE: dict[str, Any] = {"owner_id": None, "account": ""}
    LEFT_OUT: dict[Level, dict[str, Any]] = {
        Level.OWNER: _DAILY,
        Level.ACCOUNT: {**_DAILY, "owner_id": None},
        Level.SITE: {**_DAILY, **_SITE_WIDE},
        Level.AGENT: {**_DAILY, **_SITE_WIDE, "backend": "", "model": "", "error_code": ""},
        Level.MODEL: {**_DAILY, **_SITE_WIDE, "agent": ""},
        Level.ALL_TIME: {**_SITE_WIDE, "day": NO_DAY, "backend": ""},
    }
    """For each level of totals, the parts of the key that it adds up over and leaves empty."""
    SUMS = (
        *("runs", "model_runs", "succeeded", "failed", "seconds"),
        *("requests", "unpriced", "input_tokens", "output_tokens", "cost"),
        *("estimated_tokens", "estimated_cost"),
        *("cancelled", "resumed", "request_errors", "request_micros"),
    )

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    level = models.CharField(max_length=8, choices=Level, default=Level.ENTRY)
    # Without a constraint, booking neither locks the user's row nor fails if the user has just been deleted.
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", db_constraint=False, db_index=False
    )
    account = models.CharField(max_length=200, blank=True, **defaulting_to(""))
    day = models.DateField(help_text="In the site's time zone: when the request was made, or the run was started.")
    purpose = models.CharField(max_length=8, choices=Purpose, default=Purpose.RUN)
    agent = models.CharField(max_length=64, blank=True)
    backend = models.CharField(max_length=64, blank=True)
    model = models.CharField(max_length=401, blank=True, help_text="As provider:model.")
    error_code = models.CharField(max_length=64, blank=True, help_text="Why the runs in `failed` did.")
    latency_bucket = models.PositiveSmallIntegerField(
        **defaulting_to(0), help_text="From 1, or 0 if nothing was timed."
    )

    runs = models.BigIntegerField(default=0)
    model_runs = models.BigIntegerField(default=0, help_text="Counts a run once for each model that it used.")
    succeeded = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0, help_text="Resuming a run books -1.")
    seconds = models.FloatField(default=0, help_text="From start to answer, of the runs that succeeded.")
    slowest = models.FloatField(default=0, help_text="The longest of those times.")
    requests = models.BigIntegerField(default=0)
    unpriced = models.BigIntegerField(default=0, help_text="Replies whose cost is unknown, and so not in `cost`.")
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(max_digits=28, decimal_places=10, default=Decimal(0))
    # For requests whose usage was never reported. Only an account's limit counts these, and no report does.
    estimated_tokens = models.BigIntegerField(**defaulting_to(0))
    estimated_cost = models.DecimalField(max_digits=28, decimal_places=10, **defaulting_to(Decimal(0)))
    # Only `/metrics` reads these.
    cancelled = models.BigIntegerField(**defaulting_to(0))
    resumed = models.BigIntegerField(**defaulting_to(0), help_text="With `failed`, it adds up to every failure.")
    request_errors = models.BigIntegerField(**defaulting_to(0))
    # Not a float, whose sum could fall in its last digit when lines are folded. Prometheus reads a fall as a restart.
    request_micros = models.BigIntegerField(**defaulting_to(0), help_text="The microseconds that the requests took.")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["level", "day"], name="agents_ledger_level"),
            models.Index(fields=["level", "agent", "day"], name="agents_ledger_agent"),
            models.Index(fields=["owner", "day"], name="agents_ledger_owner"),
            models.Index(fields=["account", "level", "day"], name="agents_ledger_account"),
        ]

    def __str__(self) -> str:
        return f"{self.day} {self.model}"


class MetricLabel(models.Model):
    """The values of one label that have series of their own in `/metrics`. Values are only ever added."""

    name = models.CharField(primary_key=True, max_length=16)
    values = JSONTextField(default=list)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
