from django.db import models


class ErasedFile(models.Model):
    """A file that must still be deleted from storage. It replaces its attachment's row, in the same transaction."""

    name = models.CharField(max_length=255)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
