"""What the commands share."""

import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.db import connection

from ..asgi import limit_bodies
from ..core import jsonvalues
from ..core.errors import AgentsError
from ..models import Run
from ..workers import embedded

HOST = "127.0.0.1"


class AgentsCommand(BaseCommand):
    """Turns the package's errors into one line on stderr and exit status 1."""

    needs_tables = True

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            tables = connection.introspection.table_names()
        except DatabaseError as error:
            raise CommandError(f"The database cannot be reached: {error}") from None
        if self.needs_tables and Run._meta.db_table not in tables:
            raise CommandError('The database is not set up. Run "python manage.py migrate" first.')
        try:
            return super().execute(*args, **options)
        except AgentsError as error:
            raise CommandError(_escape_controls(error.message)) from None
        except Run.DoesNotExist:
            raise CommandError("The run has been deleted.") from None
        except CommandError as error:
            raise CommandError(_escape_controls(str(error))) from None

    def say(self, text: str = "") -> None:
        """Print a line for a person. Characters that the terminal's encoding lacks are escaped."""
        self._reconfigure(errors="backslashreplace")
        self.stdout.write(f"{_escape_controls(text)}\n")
        self.stdout.flush()

    def warn(self, text: str) -> None:
        """Print a line on standard error, where it stays apart from a file that is printed."""
        self.stderr.write(_escape_controls(text), style_func=str)

    def print_file(self, text: str) -> None:
        """Print a file's content, as UTF-8 in any locale."""
        self._reconfigure(encoding="utf-8")
        self.stdout.write(text)

    def _reconfigure(self, **settings: str) -> None:
        if hasattr(self.stdout, "reconfigure"):  # A StringIO that was passed to call_command has no encoding.
            self.stdout.reconfigure(**settings)


def _escape_controls(text: str) -> str:
    """Escape control characters, so that text from a model or a tool cannot control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def add_context_option(parser: CommandParser) -> None:
    parser.add_argument("--context", metavar="JSON", help="The server's values for instructions and tools.")


def read_context(text: str | None) -> jsonvalues.JSONObject | None:
    try:
        values = None if text is None else jsonvalues.loads(text)
    except ValueError as error:
        raise CommandError(f"--context is not valid JSON: {error}.") from None
    if not isinstance(values, dict | None):
        raise CommandError('--context must be a JSON object, such as {"org": 7}.')
    return values


def find_user(username: str | None) -> Any:
    users = get_user_model()
    try:
        return users._default_manager.get_by_natural_key(username) if username else None
    except users.DoesNotExist:
        raise CommandError(f'There is no user "{username}".') from None


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise CommandError(f"Port {port} cannot be used ({error}). Choose another with --port.") from None


def serve(listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Run the web server and the embedded worker until interrupted."""
    import uvicorn

    application = limit_bodies(ASGIStaticFilesHandler(get_asgi_application()))
    config = uvicorn.Config(application, lifespan="off", log_level="warning", timeout_graceful_shutdown=1)
    # uvicorn re-raises SIGTERM after it stops. Turn that into KeyboardInterrupt, so that the worker is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    embedded.start()
    try:
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        pass
    finally:
        _stop_worker()


def _stop_worker() -> None:
    print(
        "Stopping. Runs finish the step in hand, and continue at the next start. Ctrl-C again to quit now.",
        file=sys.stderr,
    )
    try:
        embedded.stop()
    except KeyboardInterrupt:
        os._exit(130)  # A normal exit would wait for the worker's threads.
