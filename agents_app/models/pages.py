"""Proxies that hold no data. Each only gives a page its place in the admin's index."""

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
