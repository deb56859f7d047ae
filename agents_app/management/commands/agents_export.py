from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ...definitions import exporting, folders
from ..base import AgentsCommand


class Command(AgentsCommand):
    help = "Prints agents, with all that they use, as a file that agents_load reads back. Without names, everything."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agents", nargs="*", metavar="AGENT")
        parser.add_argument("--folder", type=Path, help="Save one agent to this folder instead.")

    def handle(self, *args: Any, agents: list[str], folder: Path | None, **options: Any) -> None:
        if folder is None:
            document = exporting.document_of(agents)
            self.print_file(document.as_toml())
            for note in document.notes:
                self.warn(f"note: {note}")
        elif len(agents) == 1:
            self.say(f"Saved to {folders.save(agents[0], folder, {})}")
        else:
            raise CommandError("--folder takes exactly one agent.")
