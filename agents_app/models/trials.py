"""Recent runs, run again on other backends."""

from uuid import uuid4

from django.conf import settings
from django.db import models
from django.urls import NoReverseMatch, reverse

from .fields import JSONTextField
from .runs import Run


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
    candidates = JSONTextField(help_text="Each with its name, its backend and its pins.")
    judge = JSONTextField(null=True)
    budget = JSONTextField()
    edge_budget = JSONTextField(null=True, help_text="The delegation's own limits, which each case has too.")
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


class TrialCase(models.Model):
    """One recorded run, or one saved case, on one candidate."""

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="cases", db_index=False)
    source = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="+")
    candidate = models.PositiveSmallIntegerField()
    run = models.OneToOneField(Run, models.CASCADE, null=True, related_name="+")
    judge_run = models.OneToOneField(Run, models.CASCADE, null=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["trial", "source", "candidate"], name="agents_case_unique")]

    def __str__(self) -> str:
        return f"Case {self.pk}"
