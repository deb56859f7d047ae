"""Proxy models without data of their own. Each only adds a custom page to the admin's index."""

from .definitions import ModelProfile
from .runs import Run


class Usage(Run):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = "usage"


class Provider(ModelProfile):
    class Meta:
        proxy = True
        default_permissions = ()
