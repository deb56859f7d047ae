from uuid import uuid4

from django.db import models
from django.db.models import Q

from .fields import defaulting_to
from .runs import Run


class Webhook(models.Model):
    name = models.CharField(max_length=200, unique=True)
    url = models.TextField("URL", help_text="Or ${AGENTS_SECRET_NAME}, if the address is itself a secret.")
    secret = models.CharField(
        max_length=200,
        help_text="Write ${AGENTS_SECRET_NAME}, and set that variable to whsec_ and 32 random bytes in base64.",
    )
    on_finish = models.BooleanField("when a run ends", default=True)
    on_wait = models.BooleanField("when a run waits for a person", default=True)
    on_limit = models.BooleanField(
        "when an account nears or reaches its limit", **defaulting_to(False), help_text="Whichever agent spent it."
    )
    on_cascade = models.BooleanField("when a cascade stands aside", **defaulting_to(False))
    agent = models.ForeignKey(
        "AgentDefinition",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="webhooks",
        help_text="Only for runs that were started on this agent.",
    )
    is_active = models.BooleanField(default=True, help_text="Switching it off also ends its retries.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    """One webhook message, stored in the transaction of the change that it reports. Its id is the webhook-id."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    webhook = models.ForeignKey(Webhook, models.SET_NULL, null=True, related_name="deliveries")
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="deliveries")
    event = models.CharField(max_length=32)
    body = models.TextField()
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    outcome = models.TextField("last outcome", blank=True)
    due_at = models.DateTimeField("next attempt", null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        ordering = ["-created_at"]
        verbose_name, verbose_name_plural = "webhook delivery", "webhook deliveries"
        default_permissions = ()
        indexes = [models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="agents_delivery_due")]
        constraints = [
            models.CheckConstraint(
                condition=Q(status="pending", due_at__isnull=False) | (~Q(status="pending") & Q(due_at=None)),
                name="agents_delivery_status",
            )
        ]

    def __str__(self) -> str:
        return f"{self.event} {str(self.id)[:8]}"
