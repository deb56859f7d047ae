import json
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ... import runs
from ...api.outputs import RunSummary
from ...core import jsonvalues
from ...models import Run
from ...workers import inline
from ..base import AgentsCommand, add_context_option, find_user, read_context
from ..progress import Progress


class Command(AgentsCommand):
    help = "Runs an agent in this process, showing its steps. Exits 0 only if the run succeeds."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent")
        parser.add_argument("task")
        parser.add_argument("--inputs", default="{}", help="The agent's inputs, as a JSON object.")
        parser.add_argument("--backend", help="A saved backend, or a provider, to serve this run.")
        parser.add_argument("--thread", help="The conversation to continue, or to begin.")
        parser.add_argument("--user", help="The user who owns the run, and as whom its tools act.")
        parser.add_argument("--account", help="The run's account. By default, the thread's or the user's.")
        add_context_option(parser)
        parser.add_argument("--json", action="store_true", help="Print only the run, as JSON.")

    def handle(self, *args: Any, agent: str, task: str, **options: Any) -> None:
        try:
            inputs = jsonvalues.loads(options["inputs"])
        except ValueError as error:
            raise CommandError(f"--inputs is not valid JSON: {error}.") from None
        with inline.without_workers():
            run = runs.start(
                agent,
                task,
                inputs=inputs,
                thread=options["thread"],
                user=find_user(options["user"]),
                account=options["account"],
                backend=options["backend"],
                context=read_context(options["context"]),
            )
            try:
                inline.drive(run.pk, (lambda: None) if options["json"] else Progress(run, self.say))
            except KeyboardInterrupt:
                runs.cancel(run)
        run.refresh_from_db()
        if options["json"]:
            self.say(json.dumps(RunSummary(run).data, indent=2))
        elif run.output is not None:
            self.say(f"\n{jsonvalues.as_text(run.output)}")
        if run.status != Run.Status.SUCCEEDED:
            raise CommandError(_ending(run))


def _ending(run: Run) -> str:
    if run.status == Run.Status.WAITING:
        page = run.get_absolute_url() or f"run {run.pk}"
        return f"The run is waiting for a person. Decide at {page} on your site, which agents_serve can start."
    if run.error:
        return f"The run failed ({run.error.code}): {run.error.message}"
    return f"The run is {run.status}."
