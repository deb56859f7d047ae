"""What workers share about themselves and about providers."""

from django.db import models


class ProviderPace(models.Model):
    """When the next request may be sent. All workers share it. The times are Unix timestamps."""

    key = models.CharField(primary_key=True, max_length=401, help_text="A provider, or provider:model after a 429.")
    requests_at = models.FloatField(default=0)
    tokens_at = models.FloatField(default=0)
    output_tokens = models.FloatField(null=True, help_text="The average length of the latest replies.")
    gap = models.FloatField(default=0, help_text="The seconds between two requests, as last worked out.")
    slowed_at = models.FloatField(default=0, help_text="When a 429 last widened the gap.")
    slowed_until = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        # Every transaction asks whether any model is slowed, and each account's own key has rows here.
        indexes = [models.Index(fields=["slowed_until"], name="agents_pace_slowed")]

    def __str__(self) -> str:
        return self.key


class Worker(models.Model):
    """When a worker was last seen. Pages use it to explain why a queued run is not starting."""

    name = models.CharField(primary_key=True, max_length=200)
    seen_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
