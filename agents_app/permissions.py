"""Names Django's model permissions. Who needs which one is decided in `access`."""

from django.contrib.auth import get_permission_codename
from django.db.models import Model


def permission(action: str, model: type[Model]) -> str:
    """Return a name such as "agents_app.view_run"."""
    return f"{model._meta.app_label}.{get_permission_codename(action, model._meta)}"
