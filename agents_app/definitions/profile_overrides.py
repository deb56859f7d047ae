"""Applies the admin's ModelProfile rows on top of the built-in profiles."""

from dataclasses import fields, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from ..core.jsonvalues import JSONObject, jsonable
from ..core.llm.profiles import Profile
from ..models import ModelProfile
from . import catalog

_OVERRIDABLE = {field.name for field in fields(Profile)} & {f.name for f in ModelProfile._meta.fields} - {"provider"}


def matching(profile: Profile) -> list[ModelProfile]:
    return [
        row
        for row in catalog.current().profiles(["", profile.provider, profile.vendor])
        if fnmatchcase(profile.model.lower(), row.pattern.lower())
    ]


def stored_overrides(profile: Profile) -> JSONObject:
    overrides: JSONObject = {}
    for row in sorted(matching(profile), key=lambda row: _specificity(row, profile)):
        overrides |= {
            name: jsonable(value) for name in sorted(_OVERRIDABLE) if (value := getattr(row, name)) not in (None, "")
        }
    return overrides


def overridden(profile: Profile, overrides: JSONObject) -> Profile:
    values: dict[str, Any] = {name: Decimal(v) if name.endswith("_price") else v for name, v in overrides.items()}
    if "efforts" in values:
        values["efforts"] = split_efforts(values["efforts"])
    return replace(profile, **values)


def split_efforts(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _specificity(row: ModelProfile, profile: Profile) -> tuple[int, bool, bool, bool]:
    return (
        len(row.pattern.replace("*", "")),
        "*" not in row.pattern,
        bool(row.provider),
        row.provider == profile.provider,
    )
