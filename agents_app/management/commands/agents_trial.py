import json
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ... import access
from ...api.trials import Estimate, report_data
from ...display.values import dollars, duration, percent
from ...models import Run, Trial
from ...trials import report, running, setup
from ...workers import inline
from ..base import AgentsCommand, find_user


class Command(AgentsCommand):
    help = "Runs an agent's recent runs again on other backends, in this process and without side effects."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent")
        about = "A saved backend, a provider, or provider:model. Repeat it for more."
        parser.add_argument("--backend", action="append", required=True, help=about)
        parser.add_argument("--delegation", default="", help="Try this delegation of the agent instead.")
        parser.add_argument("--runs", type=int, default=20, help="How many recent successful runs to take.")
        parser.add_argument("--judge", help="The backend that compares free text.")
        parser.add_argument("--max-cost", help="The trial's budget, in US dollars.")
        parser.add_argument("--max-tokens", type=int, help="The trial's budget, in tokens.")
        parser.add_argument("--min-agreement", type=float, help="Exit 1 unless every candidate reaches this share.")
        parser.add_argument("--allow-diverged", action="store_true", help="Let diverged cases pass that check.")
        parser.add_argument("--user", help="Take only runs that this user may see, and call live tools as them.")
        parser.add_argument("--estimate", action="store_true", help="Print the estimate, and start nothing.")
        parser.add_argument("--json", action="store_true", help="Print only the report, as JSON.")

    def handle(self, *args: Any, agent: str, min_agreement: float | None, **options: Any) -> None:
        if min_agreement is not None and not 0 <= min_agreement <= 1:
            raise CommandError("--min-agreement is a share from 0 to 1.")
        user = find_user(options["user"])
        visible = access.visible_runs(user) if user else Run.objects.all()
        budget = {name: options[name] for name in ("max_cost", "max_tokens") if options[name] is not None}
        chosen = {name: options[name] for name in ("delegation", "runs", "judge")}
        plan = setup.plan(visible, agent, options["backend"], budget=budget, **chosen)
        if options["estimate"] and options["json"]:
            self.say(json.dumps(Estimate(plan).data, indent=2))
        elif not options["json"]:
            estimate = f"about {plan.tokens:,} tokens, cost {dollars(plan.cost)}"
            self.say(f"{plan.cases} cases for each candidate: {estimate}. Budget: {plan.budget.describe()}.")
        if options["estimate"]:
            return
        with inline.without_workers():
            trial = running.start_trial(plan, user)
            try:
                running.drive(trial, inline.drive)
            except KeyboardInterrupt:
                running.cancel(trial)
        found = report.build(trial, visible)
        self.say(json.dumps(report_data(found), indent=2) if options["json"] else _table(found))
        if trial.status != Trial.Status.FINISHED:
            raise CommandError(f"The trial ended early: {trial.problem or trial.get_status_display().lower()}")
        if min_agreement is not None and (faults := _faults(found, min_agreement, options["allow_diverged"])):
            raise CommandError(" ".join(faults))


def _faults(found: report.Report, least: float, allow_diverged: bool) -> list[str]:
    faults = []
    for row in found.candidates:
        if row.agreement is None or row.scored < found.planned:
            hint = " Free text needs --judge." if found.scoring == "unscored" else ""
            faults.append(f"{row.backend}: only {row.scored} of {found.planned} cases were scored.{hint}")
        elif row.agreement < least:
            faults.append(f"{row.backend}: its agreement of {row.agreement:.3f} is below {least:g}.")
        if (row.diverged or row.skipped) and not allow_diverged:
            faults.append(f"{row.backend}: {row.diverged} of its cases diverged, and {row.skipped} skipped a write.")
    return faults


def _table(found: report.Report) -> str:
    rows = [_cells(row, found.scoring) for row in (found.original, *found.candidates)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    lines = [
        "  ".join(row.get(name, name).ljust(width) for name, width in widths.items()).rstrip() for row in ({}, *rows)
    ]
    lines += [f"The budget ran out during a case of {row.backend}." for row in found.candidates if row.cut_short]
    return "\n".join(
        [*lines, f"Spent: {dollars(found.spent)}. The differences are at {found.trial.get_absolute_url()}"]
    )


def _cells(row: report.Row, scoring: str) -> dict[str, str]:
    agreement = f"{percent(row.agreement)} ({' to '.join(map(percent, row.interval))})" if row.interval else ""
    return {
        "backend": row.backend,
        "cases": f"{row.cases}",
        f"agreement ({scoring})": agreement,
        "success": percent(row.success_rate),
        "valid": percent(row.schema_validity),
        "diverged": f"{row.diverged}",
        "skipped": f"{row.skipped}",
        "steps": f"{row.steps or 0:.1f}",
        "median": duration(row.median_latency),
        "slowest": duration(row.slowest_latency),
        "cost a case": dollars(row.cost_per_case),
    }
