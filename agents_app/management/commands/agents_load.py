from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from ...definitions import importing
from ..base import AgentsCommand


class Command(AgentsCommand):
    help = "Creates or updates agents, tools and backends from a TOML file or a saved folder, all or nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path)
        parser.add_argument("--check", action="store_true", help="Show the changes and warnings without saving.")

    def handle(self, *args: Any, path: Path, check: bool, **options: Any) -> None:
        report = importing.load(path, check=check)
        for line in [*report.lines(), *(f"warning: {warning}" for warning in report.warnings)]:
            self.say(line)
        if check:
            self.say("This was a check: nothing was saved.")
