"""System checks for a host project's settings."""

from typing import Any

from django.conf import settings
from django.core import checks

from . import conf
from .core.errors import ConfigurationError


@checks.register()
def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    try:
        conf.providers()
    except ConfigurationError as error:
        found.append(checks.Error(error.message, id="agents_app.E001"))
    if not settings.USE_TZ:
        found.append(checks.Error("Leases compare times across hosts. Set USE_TZ = True.", id="agents_app.E002"))
    return found
