from typing import Any

from django.core.management.base import CommandParser

from ..base import AgentsCommand, listen, serve


class Command(AgentsCommand):
    help = "Runs the web server and an embedded worker in one process, on 127.0.0.1."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        serve(listen(port), lambda url: self.say(f"Serving on {url}, with a worker. Ctrl-C stops both."))
