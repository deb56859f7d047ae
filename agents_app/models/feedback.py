from django.conf import settings
from django.db import models
from django.db.models import Q

from .fields import JSONTextField
from .runs import Run


class Feedback(models.Model):
    """What one person thinks of a run's answer. Rating it again replaces the row."""

    CUSTOMER = "customer"

    run = models.ForeignKey(Run, models.CASCADE, related_name="feedback", db_index=False)
    rater = models.CharField(max_length=255, blank=True, help_text='"customer", "user:ID", or empty for the site.')
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    score = models.SmallIntegerField(choices=[(1, "Good"), (-1, "Bad")])
    note = JSONTextField(default=str)
    correction = JSONTextField(null=True, help_text="What the answer should have been.")
    rated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["rated_at"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["run", "rater"], name="agents_feedback_unique"),
            models.CheckConstraint(condition=Q(score__in=[1, -1]), name="agents_feedback_score"),
        ]

    def __str__(self) -> str:
        return self.get_score_display()

    @property
    def is_by_customer(self) -> bool:
        return self.rater == self.CUSTOMER

    @property
    def rater_name(self) -> str:
        if self.is_by_customer:
            return "the customer"
        if self.user:
            return self.user.get_username()
        return "a deleted user" if self.rater else "the site"
