from django.db import models

from .fields import JSONTextField
from .runs import Run


class GuardAction(models.Model):
    """A guard changed, blocked or sent back a value. The value itself is not kept."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="guard_actions")
    step = models.PositiveIntegerField(null=True, help_text="The number of the step that it concerns, if one does.")
    guard = models.CharField(max_length=64)
    place = models.CharField(max_length=16)
    subject = models.CharField(max_length=200, help_text="What the value was, such as the task or a tool's name.")
    action = models.CharField(max_length=16)
    reason = JSONTextField(default=str)
    created_at = models.DateTimeField()

    class Meta:
        ordering = ["pk"]
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.guard} {self.action}"
