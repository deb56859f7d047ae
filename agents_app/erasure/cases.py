"""Erases saved cases and trials' copies of them. They say whose they are, so their runs need not exist any more."""

from collections import Counter
from typing import Any

from django.db.models import Q

from ..models import Case, Trial, TrialCase
from ..runtime.control.erase import erase_trees, note_lost_cases
from ..runtime.infra.db import lock_rows, writing
from . import mentions


def erase(selected: Q, origin: tuple[str, str] | None) -> Counter[str]:
    """Erase the cases that match, and those from branches of `origin`. Count them, and the trials' runs that go too."""
    counts: Counter[str] = Counter()
    ids = sorted({*Case.objects.filter(selected).values_list("pk", flat=True), *_from_branches(origin)})
    for start in range(0, len(ids), mentions.BATCH):
        counts.update(_erase_batch(ids[start : start + mentions.BATCH]))
    return counts


def forget_corrections(user: Any) -> int:
    """The task of such a case is someone else's, so the case stays, without an expected answer."""
    return Case.objects.filter(corrected_by=user.pk).update(expected=None, corrected_by=None)


def _from_branches(origin: tuple[str, str] | None) -> list[int]:
    if origin is None:  # A branch keeps its account, so it is found by that.
        return []
    key, value = origin
    branched = Case.objects.filter(branched_from__isnull=False).values_list("pk", "branched_from")
    return [pk for pk, threads in branched.iterator() if any(each[key] == value for each in threads)]


def _erase_batch(ids: list[int]) -> Counter[str]:
    """Delete the cases last, so that after a crash their runs can still be found."""
    cases, tries = Case.objects.filter(pk__in=ids), TrialCase.objects.filter(case__in=ids)
    trials = Trial.objects.filter(pk__in=set(cases.exclude(trial=None).values_list("trial", flat=True)))
    with writing(Trial):
        # A trial starts its runs under its own lock. After this it has none of these left to start.
        lock_rows(trials)
        waiting = tries.filter(run=None).delete()[0]
    counts = erase_trees(Q(pk__in=tries.values("run")), mentions.forget_runs)
    counts["trial_cases"] += waiting
    with writing(Trial):
        lock_rows(trials)
        counts["cases"] = cases.only("pk").delete()[1].get(Case._meta.label, 0)
        note_lost_cases(trials)
    return counts
