"""What a user is told about the object that a run is about. Seeing a run gives no right to see that object."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.contrib.admin.sites import AdminSite, all_sites
from django.contrib.admin.utils import quote
from django.db.models import Model
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from .. import access
from ..core.errors import shorten
from ..models import Run, about


@dataclass(frozen=True)
class Subject:
    text: str
    url: str = ""


def model_for(user: Any, run: Run) -> type[Model] | None:
    """Return the model of the run's object, if the user may know which object that is."""
    model = about.model_of(run.about_type_id)
    return model if model and (user.has_perm(access.SEE_ALL) or access.can_view(user, model)) else None


def describe(request: HttpRequest, run: Run) -> Subject | None:
    """Give the object's type and key. Only a user who may open it in the admin gets its name, with a link."""
    if (model := model_for(request.user, run)) is None:
        return None
    plain = f"{model._meta.verbose_name} {shorten(run.about_id, 80)}"
    if (instance := run.about) is None:
        return Subject(f"{plain} (deleted)")
    sites = list(all_sites) if apps.is_installed("django.contrib.admin") else []
    for site in sorted(sites, key=lambda site: (site.name != "admin", site.name)):
        if url := admin_page(request, instance, site):
            name = shorten(str(instance), 120)
            return Subject(name if _words(plain) <= _words(name) else f"{plain}: {name}", url)
    return Subject(plain)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def admin_page(request: HttpRequest, instance: Model, site: AdminSite) -> str:
    """Return the address of the instance's page on this site, if the site would show it to the user."""
    if not (site.is_registered(type(instance)) and site.has_permission(request)):
        return ""
    options, meta = site.get_model_admin(type(instance)), instance._meta
    with suppress(NoReverseMatch):
        url = reverse(f"{site.name}:{meta.app_label}_{meta.model_name}_change", args=[quote(instance.pk)])
        # A host often keeps its tenants apart in `get_queryset`.
        is_listed = options.get_queryset(request).filter(pk=instance.pk).exists()
        return url if is_listed and options.has_view_or_change_permission(request, instance) else ""
    return ""
