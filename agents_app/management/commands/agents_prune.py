from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils import timezone

from ...runtime.control import host_transaction, prune
from ..base import AgentsCommand

_MOST_DAYS = 36_500


class Command(AgentsCommand):
    help = "Deletes the run trees, trials and calls at /mcp that ended more than N days ago, with their files."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--days", type=int, required=True, metavar="N")
        parser.add_argument(
            "--orphan-files", action="store_true", help="Also delete stored files over a day old that no run has."
        )

    def handle(self, *args: Any, days: int, orphan_files: bool, **options: Any) -> None:
        if not 0 <= days <= _MOST_DAYS:
            raise CommandError(f"--days must be from 0 to {_MOST_DAYS}.")
        before = timezone.now() - timedelta(days=days)
        self.say(f"Run trees deleted: {sum(prune.prune(before)):,}.")
        if calls := prune.prune_served_calls(before):
            self.say(f"Calls at /mcp deleted: {calls:,}.")
        if orphan_files:
            self.say(f"Orphan files deleted: {host_transaction.delete_orphan_files():,}.")
