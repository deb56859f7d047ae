from django.db import models

from .fields import JSONTextField


class Submission(models.Model):
    """A form that was sent, kept so that sending it again repeats nothing."""

    key = models.CharField(primary_key=True, max_length=64, help_text="A digest of the user, the form and its values.")
    answer = JSONTextField(null=True, help_text="Where the user was sent, and what they were told. Null until then.")
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key[:8]
