import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db.models import QuerySet

from ... import access
from ...api.trials import Estimate, report_data
from ...core.errors import AgentsError, blaming
from ...core.tomlfiles import LARGEST_FILE, decoded
from ...display import recommendation, trial_text
from ...display.values import dollars
from ...models import Case, Feedback, Run, Trial
from ...models.trials import DEFAULT_MARGIN
from ...trials import applying, gate, report, running, setup
from ...trials.cascades import finding
from ...trials.cases import files, making
from ...workers import inline
from ..base import AgentsCommand, find_user

_PROGRESS_SECONDS = 5


class Command(AgentsCommand):
    help = "Tries other backends or an edit on recent runs or on cases, in this process and without side effects."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("agent")
        add("--delegation", default="", help="Try this delegation of the agent instead.")
        add(
            "--backend", action="append", default=[], help="A saved backend, a provider, or provider:model. Repeatable."
        )
        add("--instructions", type=Path, metavar="FILE", help="Try the agent with these instructions.")
        add("--definition", type=Path, metavar="FILE", help="Try the agent as this definition file would leave it.")
        taken = parser.add_mutually_exclusive_group()
        taken.add_argument("--runs", type=int, default=20, help="How many recent successful runs to take.")
        taken.add_argument("--cases", metavar="FILE_OR_NAME", help="A JSON Lines or CSV file, or a saved case set.")
        add("--save-cases", type=Path, metavar="FILE", help="Write the cases out, as CSV or JSON Lines.")
        add("--compare", action="append", default=[], metavar="FIELD", help="Score only this field. Repeatable.")
        add("--judge", help="The backend that compares free text.")
        add("--margin", type=float, default=DEFAULT_MARGIN, help="The share by which a recommendation may be worse.")
        add("--full", default="", metavar="CANDIDATE", help="The candidate that is the full model.")
        add("--apply", action="store_true", help="Save and apply the recommendation. Exit 1 if there is none.")
        add("--max-cost", help="The trial's budget, in US dollars.")
        add("--max-tokens", type=int, help="The trial's budget, in tokens.")
        add("--min-accuracy", type=float, help="Exit 1 unless every candidate gets this share of the cases right.")
        add("--min-agreement", type=float, help="Exit 1 unless every candidate reaches this share.")
        add("--allow-diverged", action="store_true", help="Let diverged cases pass --min-agreement.")
        add("--user", help="Take only what this user may see, and call live tools as them.")
        add("--estimate", action="store_true", help="Print the estimate, and start nothing.")
        add("--json", action="store_true", help="Print only the report, as JSON.")

    def handle(self, *args: Any, **options: Any) -> None:
        for name in ("min_agreement", "min_accuracy"):
            if options[name] is not None and not 0 <= options[name] <= 1:
                raise CommandError(f"--{name.replace('_', '-')} is a share from 0 to 1.")
        user = find_user(options["user"])
        visible = access.visible_runs(user) if user else Run.objects.all()
        feedback = access.visible_feedback(user) if user else Feedback.objects.all()
        cases = None if options["cases"] is None else _cases(str(options["cases"]), user)
        plan = setup.plan(visible, options["agent"], user=user, feedback=feedback, cases=cases, **_choices(options))
        if options["min_accuracy"] is not None and not plan.expected:
            raise CommandError("--min-accuracy needs expected answers, and no case has one. Give --cases that do.")
        if options["apply"]:  # Refuse before anything is spent.
            applying.stored_agent(options["agent"])
            if user:
                access.require(user, access.EDIT_AGENTS)
        if path := options["save_cases"]:
            _write(Path(path), files.write(cases.cases if cases else self._cases_of_runs(plan, feedback), str(path)))
        self._announce(plan, as_json=options["json"], is_all=options["estimate"])
        if options["estimate"]:
            return
        with inline.without_workers():
            trial = running.start_trial(plan, user)
            try:
                running.drive(trial, inline.drive_case, self._progress(plan.cases))
            except KeyboardInterrupt:
                running.cancel(trial)
        self._conclude(report.build(trial, visible), user, options)

    def _cases_of_runs(self, plan: setup.Plan, feedback: QuerySet[Feedback]) -> Iterator[Case]:
        for run in filter(None, (item.source for item in plan.items)):
            if reason := making.why_not(run):
                self.warn(f"The run {run.pk} is not saved as a case. {reason}")
            else:
                yield making.from_run(run, feedback)

    def _conclude(self, found: report.Report, user: Any, options: dict[str, Any]) -> None:
        trial, searched = found.trial, finding.find(found.table)
        lines, faults = [trial_text.table(found), recommendation.as_text(searched, trial)], _faults(found, options)
        if options["apply"] and not faults:
            try:
                _, name = applying.apply_recommended(trial, searched, user)
                lines.append(f'{trial} is now served by the backend "{name}".')
                found = replace(found, applied=report.applied(trial))
            except AgentsError as error:  # The report is still printed, because it has been paid for.
                faults.append(error.message)
        self.say(json.dumps(report_data(found, searched), indent=2) if options["json"] else "\n".join(lines))
        if faults:
            raise CommandError(" ".join(faults))

    def _announce(self, plan: setup.Plan, *, as_json: bool, is_all: bool) -> None:
        if plan.note:
            self.warn(plan.note)
        if not as_json:
            estimate = f"about {plan.tokens:,} tokens, cost {dollars(plan.cost)}"
            cases = f"{plan.cases} case{'' if plan.cases == 1 else 's'}"
            self.say(f"{cases} for each candidate: {estimate}. Budget: {plan.budget.describe()}.")
        elif is_all:
            self.say(json.dumps(Estimate(plan).data, indent=2))

    def _progress(self, planned: int) -> Callable[[int], None]:
        told_at = time.monotonic()

        def tell(done: int) -> None:
            nonlocal told_at
            if time.monotonic() - told_at >= _PROGRESS_SECONDS:
                told_at = time.monotonic()
                self.warn(f"{done:,} of {planned:,} cases")

        return tell


def _choices(options: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: options[name] for name in ("delegation", "runs", "judge", "compare", "margin", "full")}
    chosen["backends"] = options["backend"]
    chosen["budget"] = {name: options[name] for name in ("max_cost", "max_tokens") if options[name] is not None}
    if path := options["instructions"]:
        with blaming(str(path)):
            chosen["instructions"] = decoded(_read(Path(path), LARGEST_FILE))
    if path := options["definition"]:
        chosen["definition"] = setup.Definition.from_path(Path(path))
    return chosen


def _cases(named: str, user: Any) -> setup.Cases:
    usable = access.usable_cases(user) if user else Case.objects.all()
    path = Path(named)
    # A set's name has no dot and no slash. Where a file has the same name as a set, the file wins.
    if path.suffix or path.name != named or (os.path.exists(named) and not os.path.isdir(named)):
        return setup.Cases(path.name, files.read(_read(path, files.LARGEST_FILE), named))
    return setup.Cases.saved(named, usable)


def _read(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None


def _faults(found: report.Report, options: dict[str, Any]) -> list[str]:
    if (trial := found.trial).status == Trial.Status.EXHAUSTED:
        return ["The trial ended early: out of budget. Give it more with --max-tokens or --max-cost."]
    if trial.status != Trial.Status.FINISHED:
        return [f"The trial ended early: {trial.problem or trial.get_status_display().lower()}"]
    faults = []
    if options["min_accuracy"] is not None:
        faults += gate.accuracy_faults(found, options["min_accuracy"])
    if options["min_agreement"] is not None:
        faults += gate.agreement_faults(found, options["min_agreement"])
        if not options["allow_diverged"]:
            faults += gate.side_effect_faults(found)
    return faults
