from datetime import datetime

from django.db import models
from django.db.models import Q

from .fields import JSONTextField
from .runs import Run


class Callback(models.Model):
    """A call of an agent's `on_finish`, stored in the transaction that ends the run.

    It is not a `Delivery`, because a worker of an earlier release would give up on one that has no webhook.
    """

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    run = models.ForeignKey(Run, models.CASCADE, related_name="callbacks")
    ended_at = models.DateTimeField("run ended")
    failure = JSONTextField(null=True, help_text="The fields of a failed run that a resume clears.")
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField("last error", blank=True)
    running_since = models.DateTimeField(null=True)
    due_at = models.DateTimeField("next attempt", null=True, help_text="While it runs, the end of its lease.")

    class Meta:
        ordering = ["-pk"]
        verbose_name = "on_finish call"
        default_permissions = ()
        indexes = [models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="agents_callback_due")]
        constraints = [
            models.CheckConstraint(
                condition=Q(status="pending", due_at__isnull=False) | (~Q(status="pending") & Q(due_at=None)),
                name="agents_callback_status",
            )
        ]

    def __str__(self) -> str:
        return f"on_finish {str(self.run_id)[:8]}"

    @property
    def next_attempt_at(self) -> datetime | None:
        return None if self.running_since else self.due_at
