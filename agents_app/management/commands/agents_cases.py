from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ... import case_sets
from ...core.errors import suggest
from ...models import CaseSet, Run
from ...trials.cases import files
from ..base import AgentsCommand


class Command(AgentsCommand):
    help = "Lists, fills and exports sets of cases with expected answers."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="Print each set with its number of cases.")
        reading = actions.add_parser("import", help="Add the cases of a JSON Lines or CSV file, all or nothing.")
        writing = actions.add_parser("export", help="Write CSV if the file ends in .csv, and otherwise JSON Lines.")
        collecting = actions.add_parser("collect", help="Add an agent's runs that have a correction.")
        for each in (reading, writing, collecting):
            each.add_argument("name", metavar="SET")
        reading.add_argument("file", type=Path, metavar="FILE")
        reading.add_argument("--replace", action="store_true", help="First remove the cases that are not from runs.")
        writing.add_argument("file", type=Path, metavar="FILE", nargs="?", help="By default, it prints JSON Lines.")
        collecting.add_argument("agent", metavar="AGENT")
        collecting.add_argument("--runs", type=int, metavar="N", help="Add its latest N successful runs instead.")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        try:
            lines = getattr(self, f"_{action}")(**options)
        except OSError as error:
            raise CommandError(f"{options.get('file') or 'The output'} cannot be used: {error.strerror}.") from None
        for line in lines:
            self.say(line)

    def _list(self, **_: Any) -> list[str]:
        sizes = case_sets.counted(None).values_list("name", "size")  # type: ignore[misc]
        return [f"{name}: {size:,}" for name, size in sizes] or ["There are no case sets."]

    def _import(self, name: str, file: Path, replace: bool, **_: Any) -> list[str]:
        with file.open("rb") as opened:
            cases = files.read(opened.read(files.LARGEST_FILE + 1), file.name)
        return case_sets.add_cases(name, cases, None, replace=replace).lines()

    def _export(self, name: str, file: Path | None, **_: Any) -> list[str]:
        if (case_set := CaseSet.objects.filter(name=name).first()) is None:
            known = CaseSet.objects.values_list("name", flat=True)
            raise CommandError(f'There is no case set "{name}". {suggest(name, known)}')
        cases = list(case_set.cases.all())
        if file is None:
            self.print_file(files.write(cases, "").decode())
            return []
        file.write_bytes(files.write(cases, file.name))
        return [f"Cases written to {file}: {len(cases):,}."]

    def _collect(self, name: str, agent: str, runs: int | None, **_: Any) -> list[str]:
        if runs is None:
            return case_sets.add_corrections(name, agent, None).lines()
        if not 1 <= runs <= case_sets.MAX_RUNS:
            raise CommandError(f"--runs takes from 1 to {case_sets.MAX_RUNS:,}.")
        found = Run.objects.filter(agent=agent, status=Run.Status.SUCCEEDED, trial=None, shadow="")
        if not (latest := list(found.values_list("pk", flat=True)[:runs])):
            raise CommandError(f'There is no successful run of "{agent}".')
        return case_sets.add_runs(name, Run.objects.filter(pk__in=latest), None).lines()
