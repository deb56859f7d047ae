from uuid import uuid4

from django.conf import settings
from django.db import models
from django.utils import timezone

from ..core.errors import OutcomeUnknown
from .fields import JSONTextField, defaulting_to


class ServedCall(models.Model):
    """A call of a tool at `/mcp`. The row is stored before the tool runs, and its id is the idempotency key."""

    class Status(models.TextChoices):
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        UNKNOWN = "unknown"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="agent_served_calls", verbose_name="user"
    )
    account = models.CharField(max_length=200, blank=True, **defaulting_to(""))
    tool = models.CharField(max_length=64)
    arguments = JSONTextField()
    result = JSONTextField(null=True)
    error = JSONTextField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    deadline = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
        verbose_name = "MCP call"
        default_permissions = ()
        indexes = [models.Index(fields=["account"], condition=models.Q(account__gt=""), name="agents_served_account")]

    def __str__(self) -> str:
        return f"{self.tool} {str(self.id)[:8]}"

    @property
    def status(self) -> Status:
        """Derived from the deadline, so that a call becomes unknown even if its process has died."""
        if self.finished_at is None:
            return self.Status.RUNNING if timezone.now() < self.deadline else self.Status.UNKNOWN
        if self.error is None:
            return self.Status.SUCCEEDED
        return self.Status.UNKNOWN if self.error["code"] == OutcomeUnknown.code else self.Status.FAILED
