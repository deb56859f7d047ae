"""Limits on the spend of an account, which the ledger holds, and on that of an agent's visitors."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from .fields import DOLLARS, JSONTextField

MOST_DOLLARS, MOST_TOKENS = 10**9, 10**15


class AccountLimit(models.Model):
    class Period(models.TextChoices):
        MONTH = "month"
        DAY = "day"

    account = models.CharField(max_length=200, help_text="Its key, such as org:7.")
    period = models.CharField(
        max_length=8, choices=Period, default=Period.MONTH, help_text="A calendar month or day in the site's time zone."
    )
    max_cost = models.DecimalField(
        "cost ($)",
        **DOLLARS,
        null=True,
        blank=True,
        validators=[MinValueValidator(0), MaxValueValidator(MOST_DOLLARS)],
        help_text="Under a limit on cost, a model without a known price is refused.",
    )
    max_tokens = models.PositiveBigIntegerField(
        "tokens", null=True, blank=True, validators=[MaxValueValidator(MOST_TOKENS)], help_text="In and out together."
    )
    alerted = JSONTextField(null=True, editable=False, help_text="The latest alert's period, percentage and amounts.")

    class Meta:
        ordering = ["account", "period"]
        constraints = [
            models.UniqueConstraint(fields=["account", "period"], name="agents_limit_unique"),
            models.CheckConstraint(condition=~Q(account=""), name="agents_limit_account"),
            models.CheckConstraint(
                condition=Q(max_cost__isnull=False) | Q(max_tokens__isnull=False),
                name="agents_limit_amount",
                violation_error_message="Give a cost, a number of tokens or both.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.account}, each {self.period}"


class Reservation(models.Model):
    """What a request in flight holds of its account's limits. Its id is that of the request's `ModelCall`.

    A visitor's request has a second one for the visitors' limit, with an id and an `account` of its own.
    """

    id = models.UUIDField(primary_key=True, editable=False)
    account = models.CharField(max_length=200, db_index=True)
    # Not a foreign key. The provider bills the request even if its run is deleted meanwhile.
    run_id = models.UUIDField()
    epoch = models.PositiveIntegerField(help_text="The run's, when the request was admitted.")
    day = models.DateField()
    tokens = models.BigIntegerField()
    cost = models.DecimalField(**DOLLARS)
    prompt_tokens = models.BigIntegerField(help_text="The estimate that is charged if no outcome is ever known.")
    prompt_cost = models.DecimalField(**DOLLARS)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)


class VisitorSpend(models.Model):
    """What all visitors together have spent on one agent in one day. Requests in flight count with their estimates."""

    agent = models.CharField(max_length=64)
    account = models.CharField(max_length=200, blank=True)
    day = models.DateField()
    tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(**DOLLARS, default=0)
    is_logged = models.BooleanField(default=False, help_text="Whether the log has said that the day is spent.")

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["day", "agent", "account"], name="agents_visitors_unique")]

    def __str__(self) -> str:
        return f"{self.agent} {self.day}"
