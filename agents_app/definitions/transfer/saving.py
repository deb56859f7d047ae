"""Saves an import's rows, checks the permission for each change, and reports what changed."""

from dataclasses import dataclass, field
from typing import Any

from ...core.errors import ConfigurationError, Forbidden, suggest
from ...core.jsonvalues import JSONObject
from ...permissions import permission
from .. import lookup


@dataclass
class Report:
    changes: dict[str, list[str]] = field(default_factory=dict)
    """The fields that changed, by the entry's label. Empty for an entry that stayed as it was."""
    created: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        def line(label: str, changed: list[str]) -> str:
            if label in self.created:
                return f"created {label}"
            return f"updated {label}: {', '.join(changed)}" if changed else f"unchanged {label}"

        return [line(label, changed) for label, changed in self.changes.items()]


class Saver:
    def __init__(self, user: Any, *, is_file: bool) -> None:
        self.is_file = is_file
        self.user = user
        """None for a management command, which needs no permission."""
        self.report = Report()
        self.changed: list[Any] = []
        self._created: set[Any] = set()

    def save(self, model: Any, label: str, values: JSONObject, **identity: str) -> Any:
        """Create the row that has this identity, or update it."""
        row, created = model.objects.get_or_create(**identity, defaults=values)
        if lookup.is_python(row):
            raise ConfigurationError(f"{label}: this name is taken by Python code. Rename one.")
        if created:
            self._created.add(row)
            self.report.created.add(label)
            self.changing(row, "add")
        self.update(row, label, values)
        return row

    def update(self, row: Any, label: str, values: JSONObject) -> None:
        changed = [name for name, value in values.items() if getattr(row, name) != value]
        for name in changed:
            setattr(row, name, values[name])
        row.save(update_fields=changed)
        self.note(row, label, *changed)

    def note(self, row: Any, label: str, *keys: str) -> None:
        """Report that these keys of the entry have changed."""
        self.report.changes.setdefault(label, []).extend(keys)
        if keys and row not in self._created:
            self.changing(row, "change")

    def changing(self, row: Any, action: str, model: Any = None) -> None:
        if not self.may(action, model or type(row)):
            needed = permission(action, model or type(row))
            raise Forbidden(f'The change to "{getattr(row, "name", row)}" needs the permission {needed}.')
        self.changed.append(row)

    def may(self, action: str, model: Any) -> bool:
        return not self.user or bool(self.user.has_perm(permission(action, model)))


def named(model: Any, noun: str, name: str) -> Any:
    if row := model.objects.filter(name=name).first():
        return row
    known = model.objects.values_list("name", flat=True)
    raise ConfigurationError(f'unknown {noun} "{name}". {suggest(name, known)}', code=f"unknown_{noun}")
