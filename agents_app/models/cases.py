"""Saved cases with expected answers. They hold their own copy of the content, so they outlive pruning."""

from django.conf import settings
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models import Q

from .fields import JSONTextField, validate_name
from .runs import Run


class CaseSet(models.Model):
    name = models.CharField(max_length=64, unique=True, validators=[validate_name])
    description = models.TextField(blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Case(models.Model):
    """A task and its right answer. A trial takes copies of its cases, so that a later edit leaves its report alone."""

    class Audience(models.TextChoices):
        """Who sees it, of those who may view case sets. Staff are those who see all runs, or its account's."""

        EVERYONE = "everyone"
        OWNER = "owner", "Its owner and staff"
        STAFF = "staff"

    case_set = models.ForeignKey(CaseSet, models.CASCADE, null=True, related_name="cases")
    trial = models.ForeignKey("Trial", models.CASCADE, null=True, related_name="+")
    task = JSONTextField(default=str, blank=True)
    inputs = JSONTextField(default=dict, blank=True)
    expected = JSONTextField(null=True, blank=True, help_text="The right answer, or some of its fields.")

    # A case that was made from a run keeps what that run was for, and whose content it is.
    source = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+", help_text="Until it is pruned.")
    context = JSONTextField(null=True, blank=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    account = models.CharField(max_length=200, blank=True, db_index=True)
    thread = models.CharField(max_length=64, blank=True, db_index=True)
    as_member = models.BooleanField(default=False)
    about_type = models.ForeignKey(ContentType, models.SET_NULL, null=True, related_name="+", db_index=False)
    about_id = models.CharField(max_length=255, blank=True)
    branched_from = JSONTextField(null=True, help_text="The threads that its run's thread copied, and their owners.")
    audience = models.CharField(max_length=8, choices=Audience, default=Audience.EVERYONE)
    corrected_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        default_permissions = ()  # Those of case sets apply.
        constraints = [
            models.CheckConstraint(
                condition=Q(case_set=None, trial__isnull=False) | Q(case_set__isnull=False, trial=None),
                name="agents_case_has_one_home",
            )
        ]

    def __str__(self) -> str:
        return f"Case {self.pk}"
