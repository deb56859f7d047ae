"""Bounds the labels whose values users choose, such as the name of a model in a request to the API.

The first values keep their series for good, and later ones share `OTHER`. The choice is stored, because if a value
ever moved from one series to another, the counter that it left would fall.
"""

from collections.abc import Mapping, Sequence

from ..models import MetricLabel
from ..runtime.infra.db import writing

LIMITS = {"agent": 200, "model": 100, "code": 100}
OTHER = "(other)"


def admit(seen: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """Return each label's values that have their own series. New ones get what room is left, in the order given."""
    stored = dict(MetricLabel.objects.values_list("name", "values"))
    admitted = {}
    for name, values in seen.items():
        known = stored.get(name, [])
        admitted[name] = set(known if _extended(name, known, values) == known else _store(name, values))
    return admitted


def _store(name: str, values: Sequence[str]) -> list[str]:
    with writing(MetricLabel):
        label, _ = MetricLabel.objects.select_for_update().get_or_create(name=name)
        label.values = extended = _extended(name, label.values, values)
        label.save(update_fields=["values"])
    return extended


def _extended(name: str, known: list[str], values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*known, *values]))[: max(LIMITS[name], len(known))]
