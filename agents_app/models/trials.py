"""Recent runs or saved cases, run on other backends or on an edited agent."""

from decimal import Decimal
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import NoReverseMatch, reverse

from .fields import DOLLARS, JSONTextField, defaulting_to
from .runs import Run

DEFAULT_MARGIN = 0.01


class Trial(models.Model):
    class Status(models.TextChoices):
        RUNNING = "running"
        FINISHED = "finished"
        EXHAUSTED = "exhausted", "Out of budget"
        CANCELLED = "cancelled"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    agent = models.CharField(max_length=64)
    delegation = models.CharField(max_length=64, blank=True, help_text="With one, `agent` is its parent.")
    subject = models.CharField(max_length=64, help_text="The agent that is run.")
    cases_from = models.CharField(
        max_length=255, blank=True, **defaulting_to(""), help_text="The set or the file. Empty for a trial on runs."
    )
    candidates = JSONTextField(help_text="Each with its name, its backend and its pins.")
    baseline = JSONTextField(null=True, help_text="On cases: the live agent, and the `place` of its answers.")
    note = JSONTextField(null=True, help_text="Why there is no baseline.")
    compare = JSONTextField(null=True, help_text="The fields that are scored. Null for the whole output.")
    margin = models.FloatField(**defaulting_to(DEFAULT_MARGIN), help_text="How much worse a recommendation may be.")
    full = models.TextField(blank=True, **defaulting_to(""), help_text="The candidate that is the full model.")
    judge = JSONTextField(null=True)
    budget = JSONTextField()
    edge_budget = JSONTextField(null=True, help_text="The delegation's own limits, which each case has too.")
    settled_cases = models.PositiveIntegerField(**defaulting_to(0))
    settled_tokens = models.BigIntegerField(**defaulting_to(0))
    settled_cost = models.DecimalField(**DOLLARS, **defaulting_to(Decimal(0)))
    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING)
    problem = JSONTextField(default=str)
    applied = JSONTextField(null=True, help_text="Each time that a candidate was applied: which, by whom and when.")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="Set when it may be able to move on.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ()
        permissions = [("add_trial", "Can start trials")]

    def __str__(self) -> str:
        return f"{self.agent} > {self.delegation}" if self.delegation else self.agent

    def get_absolute_url(self) -> str:
        try:
            return reverse("admin:agents_app_trial_change", args=[self.pk])
        except NoReverseMatch:
            return ""

    @property
    def entrants(self) -> list[dict[str, Any]]:
        """What each case runs on, by place: the candidates, and then the baseline unless it is one of them."""
        is_apart = self.baseline and self.baseline["place"] == len(self.candidates)
        return [*self.candidates, self.baseline] if is_apart else list(self.candidates)


class TrialCase(models.Model):
    """One recorded run, or one saved case, on one entrant. A run that has a correction has a `case` too."""

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="cases", db_index=False)
    source = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="+")
    candidate = models.PositiveSmallIntegerField()
    run = models.OneToOneField(Run, models.CASCADE, null=True, related_name="+")
    request = JSONTextField(null=True, help_text="The task and inputs, if this entrant's differ from the case's.")
    judge_run = models.OneToOneField(Run, models.CASCADE, null=True, related_name="+")
    grader_run = models.OneToOneField(
        Run, models.CASCADE, null=True, related_name="+", help_text="The judge's run against the expected answer."
    )
    is_settled = models.BooleanField(**defaulting_to(False), help_text="It has ended, and the trial has its spend.")

    class Meta:
        ordering = ["pk"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["trial", "source", "candidate"], name="agents_case_unique")]
        indexes = [models.Index(fields=["trial", "id"], condition=Q(is_settled=False), name="agents_case_unsettled")]

    def __str__(self) -> str:
        return f"Case {self.pk}"

    @property
    def key(self) -> str:
        """Identifies the case among those of its trial. Every entrant's row has the same."""
        return str(self.source_id or self.case_id)

    @property
    def expected(self) -> Any:
        return self.case.expected if self.case else None
