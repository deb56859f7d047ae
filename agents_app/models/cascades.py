"""What cascades have done, and which of them stand aside. Neither table holds anything that a model wrote."""

from django.db import models
from django.db.models import Q

from ..core.cascade import Outcome
from .fields import DOLLARS
from .runs import Run


class CascadeCall(models.Model):
    """One run that a cascade served, with its audit. The runs of trials, drafts and audits have none."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    digest = models.CharField(max_length=64, help_text="Of the backend. An edited cascade starts a new record.")
    agent = models.CharField(max_length=64)
    outcome = models.CharField(max_length=16, choices=[(each.value, each.value) for each in Outcome])
    draft_cost = models.DecimalField(**DOLLARS, null=True)
    full_estimate = models.DecimalField(
        **DOLLARS, null=True, help_text="If accepted: the cost of the draft's tokens at the full model's prices."
    )
    audit = models.OneToOneField(Run, models.SET_NULL, null=True, related_name="+")
    agreed = models.BooleanField(null=True, help_text="Null without an audit, and if the audit gave no answer.")
    created_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["digest", "created_at"], name="agents_cascade_calls"),
            models.Index(
                fields=["digest", "agent", "created_at"],
                condition=Q(agreed__isnull=False),
                name="agents_cascade_audits",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.agent}: {self.outcome}"


class CascadePause(models.Model):
    """A time during which a cascade stands aside for one agent, because of its audits."""

    digest = models.CharField(max_length=64)
    agent = models.CharField(max_length=64)
    backend_name = models.CharField(max_length=64, blank=True)
    reason = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True, help_text="When staff put it back in use. Older audits stop counting.")

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["digest", "agent"], condition=Q(ended_at=None), name="agents_pause_unique")
        ]

    def __str__(self) -> str:
        return self.reason
