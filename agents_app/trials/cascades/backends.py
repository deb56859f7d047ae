"""Writes an option out as a backend that sends the same requests as the trial did."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.backend import Backend
from ...core.cascade import Cascade
from ...core.jsonvalues import JSONObject
from ...definitions.compile import pinned_spec
from ..answers import Entrant, Table

# Audits soon stop a cascade whose true agreement is only just above `min_agreement`.
_ROOM = 0.07


@dataclass(frozen=True)
class Measured:
    backend: Backend
    models: list[str]
    """The "provider:model" that answered for the backend itself, and then for each of its drafts."""

    def entry(self, name: str) -> JSONObject:
        """Return it as an entry of `delegation_backends` in a definition file."""
        options = self.backend.to_dict()
        own = {key: options.pop(key) for key in ("provider", "model", "fallbacks", "cascade") if options.get(key)}
        return {"name": name, **own, **({"options": options} if options else {})}


def plain_backend(entrant: Entrant) -> Backend | None:
    """Return what served it. Return None for an edit, a cascade, and recorded runs that were served in several ways."""
    tables = [entrant.backend]
    if not entrant.stored:
        runs = [answer.run for answer in entrant.answers.values() if answer.run]
        tables = [run.backend if f"{run.provider}:{run.model}" == entrant.model else None for run in runs]
    if entrant.is_edit or not tables or any(table is None or table != tables[0] for table in tables):
        return None
    backend = Backend.build(tables[0])
    # Name the model, or the backend would follow a later change of the agent's own.
    named = {"model": entrant.model.partition(":")[2], **backend.options}
    return None if backend.cascade else Backend(backend.provider, named)


def measured(table: Table, first: Sequence[str], final: str) -> Measured:
    """The drafts are written out in full, so that later edits of saved backends leave the cascade alone."""
    by_name = {each.name: each for each in table.entrants}
    backend = plain_backend(by_name[final])
    assert backend is not None
    drafts = [_draft(table, by_name[name], backend) for name in first]
    cascade = None
    if drafts:
        least = _min_agreement(table, [by_name[name] for name in first], by_name[final])
        cascade = {"first": drafts, "agree_on": table.fields, "min_agreement": least}
    models = [by_name[name].model for name in (final, *first)]
    return Measured(Backend(backend.provider, backend.options, cascade=cascade), models)


def _min_agreement(table: Table, first: list[Entrant], final: Entrant) -> float:
    """Return the default, or less where audits would otherwise stop a cascade that works as it did in the trial."""
    rule, verdicts = Cascade(first=["any"], agree_on=table.fields), []
    for key in table.keys:
        drafts, audit = [each.answers[key] for each in first], final.answers[key]
        if not audit.succeeded or any(not each.succeeded or each.acted for each in drafts):
            continue
        if not rule.objection([("", each.output) for each in drafts]):
            verdicts.append(not audit.acted and rule.difference(drafts[0].output, audit.output) is None)
    share = sum(verdicts) / len(verdicts) if verdicts else 1
    return min(rule.min_agreement, max(round(share - _ROOM, 2), 0))


def _draft(table: Table, entrant: Entrant, final: Backend) -> JSONObject:
    backend = plain_backend(entrant)
    assert backend is not None
    draft = {key: value for key, value in backend.to_dict().items() if key != "fallbacks"}
    if backend.provider or not final.provider:
        return draft
    # It ran on the agent's provider, and would now take the cascade's. Naming a provider drops those of the agent's
    # options that are not portable, so repeat them.
    pins = (entrant.stored or table.candidates[0].stored)["pins"]
    own = pinned_spec(pins["agents"][table.trial.subject]).options
    return {"provider": entrant.model.partition(":")[0], **own, **draft}
