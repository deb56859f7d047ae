from dataclasses import asdict
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ...erasure import erasing
from ...models import Run
from ..base import AgentsCommand, find_user

_LABELS = {
    "runs": "Runs deleted",
    "cancelled": "Unfinished runs cancelled first",
    "files": "Files deleted",
    "trial_cases": "Trial cases deleted",
    "cases": "Saved cases and trials' copies deleted",
    "corrections": "Corrections taken from saved cases",
    "deliveries": "Deliveries deleted",
    "served_calls": "Calls at /mcp deleted",
    "decisions": "Decisions on other runs made anonymous",
    "feedback": "Ratings of other runs deleted",
}


class Command(AgentsCommand):
    help = "Cancels and deletes the runs of a user, an account or a thread, with every copy of their content."

    def add_arguments(self, parser: CommandParser) -> None:
        whose = parser.add_mutually_exclusive_group(required=True)
        whose.add_argument("--user", metavar="NAME", help="A username. The user is not deleted.")
        whose.add_argument("--account", metavar="KEY")
        whose.add_argument("--thread", metavar="ID")
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="Do not ask.")

    def handle(self, *args: Any, interactive: bool, **options: Any) -> None:
        given = {name: options[name] for name in ("user", "account", "thread")}
        selection = erasing.select(**{**given, "user": find_user(given["user"])})
        if interactive:
            [whose] = (f'the {name} "{value}"' for name, value in given.items() if value is not None)
            self._confirm(whose, Run.objects.filter(selection.roots, parent=None).count())
        for name, count in asdict(erasing.erase(selection)).items():
            if count or name == "runs":
                self.say(f"{_LABELS[name]}: {count:,}.")

    def _confirm(self, whose: str, trees: int) -> None:
        self.say(f"Run trees of {whose}: {trees:,}.")
        self.say(
            "They are erased for good, with the branches, saved cases and trial cases that anyone has made of them."
        )
        try:
            answer = input('Type "yes" to erase them: ')
        except EOFError:
            raise CommandError("Nothing was erased, because nobody answered. Pass --noinput to go ahead.") from None
        if answer.strip().lower() != "yes":
            raise CommandError("Nothing was erased.")
