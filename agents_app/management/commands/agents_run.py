import json
from pathlib import Path
from typing import Any

from django.core.files.base import ContentFile
from django.core.management.base import CommandError, CommandParser

from ... import runs
from ...api.outputs import RunSummary, SavedFile
from ...core import jsonvalues
from ...core.files.preparing import MAX_BYTES
from ...models import Attachment, Run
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
        parser.add_argument("--file", action="append", default=[], help="A file to attach. It can be repeated.")
        parser.add_argument("--save-to", help="The folder for the files that the agent's code saves.")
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
                files=[_read(path) for path in options["file"]],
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
        saved = run.saved_files
        if options["json"]:
            self.say(json.dumps({**RunSummary(run).data, "saved_files": SavedFile(saved, many=True).data}, indent=2))
        else:
            if run.output is not None:
                self.say(f"\n{jsonvalues.as_text(run.output)}")
            for file in saved:
                self.say(f"File: {file.name} ({file.size:,} bytes)")
        if options["save_to"]:
            _write(saved, Path(options["save_to"]))
        if run.status != Run.Status.SUCCEEDED:
            raise CommandError(_ending(run))


def _read(path: str) -> "ContentFile[bytes]":
    try:
        with open(path, "rb") as file:
            return ContentFile(file.read(MAX_BYTES + 1), name=path)
    except OSError as error:
        raise CommandError(f"--file {path} cannot be read: {error.strerror}.") from None


def _write(files: list[Attachment], folder: Path) -> None:
    """Write the files, and replace none that exists. The model chose their names."""
    problems = []
    for file in files:
        path = folder / file.name
        try:
            content = file.read()
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as target:
                target.write(content)
        except OSError as error:
            problems.append(f"{path} ({error.strerror})")
    if problems:
        raise CommandError(f"These files were not written, and stay with the run: {', '.join(problems)}.")


def _ending(run: Run) -> str:
    if run.status == Run.Status.WAITING:
        page = run.get_absolute_url() or f"run {run.pk}"
        return f"The run is waiting for a person. Decide at {page} on your site, which agents_serve can start."
    if run.error:
        return f"The run failed ({run.error.code}): {run.error.message}"
    return f"The run is {run.status}."
