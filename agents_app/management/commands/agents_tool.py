import json
import time
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ...connectors.tools import build_tool
from ...core import jsonvalues
from ...core.tools.tool import ToolContext
from ...definitions import lookup
from ...models import ToolDefinition
from ...runtime.engine import invoke_tool
from ...runtime.state import account_keys
from ..base import AgentsCommand, add_context_option, find_user, read_context


class Command(AgentsCommand):
    help = "Calls one tool, without asking for approval, and prints its result as JSON."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        parser.add_argument("arguments", nargs="?", default="{}", metavar="JSON")
        parser.add_argument("--user", help="The user to act as, for tools that need one.")
        add_context_option(parser)

    def handle(self, *args: Any, name: str, arguments: str, **options: Any) -> None:
        try:
            values = jsonvalues.loads(arguments)
        except ValueError as error:
            raise CommandError(f"The arguments are not valid JSON: {error}.") from None
        tool = build_tool(lookup.find_tool(name))
        if not lookup.is_active(ToolDefinition, name):
            raise CommandError(f'The tool "{name}" is switched off.')
        user, given = find_user(options["user"]), read_context(options["context"]) or {}
        account, deadline = account_keys.of_user(user), time.time() + tool.timeout
        context = ToolContext(user=user, account=account, deadline=deadline, values=given)
        outcome = invoke_tool.call_tool(tool, values, context)
        if "error" in outcome:
            raise CommandError(outcome["error"]["message"])
        if str(outcome["result"]).startswith(invoke_tool.NOT_STORED):  # A model is told that as a success.
            raise CommandError(outcome["result"])
        self.say(json.dumps(outcome["result"], indent=2))
