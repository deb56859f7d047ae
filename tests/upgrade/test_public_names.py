"""No released name, argument, flag, setting, file key or route disappears, and nothing optional becomes required."""

from agents_app import runs

from .public_names import REQUIRES, collect
from .scenario import every_release


def breaks(release):
    released, today = set((release / "public_names.txt").read_text(encoding="utf-8").splitlines()), collect()
    gone = {fact for fact in released - today if REQUIRES not in fact}
    demanded = {
        fact for fact in today - released if REQUIRES in fact and f"{fact.partition(REQUIRES)[0]}: exists" in released
    }
    return sorted(gone | demanded)


@every_release
def test_everything_that_was_released_is_still_there(release):
    assert breaks(release) == []


@every_release
def test_a_removed_or_newly_required_argument_is_noticed(release, monkeypatch):
    monkeypatch.setattr(runs, "resume", lambda run, *, note, reason="": None)
    assert breaks(release) == ["agents_app.runs.resume: requires note", "agents_app.runs.resume: takes budget by name"]
