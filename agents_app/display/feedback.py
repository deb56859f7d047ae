"""What a page shows of the feedback on a run, and how its form reads a correction."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django import forms

from .. import access
from ..models import Feedback, Run
from .form_json import parse_json


@dataclass
class Panel:
    run: Run
    rows: list[Feedback] = field(default_factory=list)
    own: Feedback | None = None
    """The user's own, which the form replaces."""

    @property
    def needs_json(self) -> bool:
        return not isinstance(self.run.output, str | None)

    @property
    def correction(self) -> str:
        """The user's own correction, as the form shows it."""
        if (value := self.own and self.own.correction) is None:
            return ""
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)

    def read_correction(self, typed: str) -> Any:
        """Return a correction of the same kind as the answer: text for text, and otherwise JSON."""
        if self.own and typed == self.correction.strip():
            return self.own.correction
        if self.needs_json:
            return parse_json(typed, "This answer is JSON, and the correction is not valid JSON")
        if self.run.output is None and "output_schema" in self.run.version.spec:
            try:
                return parse_json(typed)
            except forms.ValidationError:
                return typed
        return typed


def panels(user: Any, runs: Iterable[Run]) -> dict[UUID, Panel]:
    found = {run.pk: Panel(run) for run in runs}
    for row in access.visible_feedback(user).filter(run__in=found).select_related("user"):
        found[row.run_id].rows.append(row)
        if row.user_id == user.pk and not row.is_by_customer:
            found[row.run_id].own = row
    return found
