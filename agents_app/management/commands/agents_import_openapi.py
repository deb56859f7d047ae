import sys
import time
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ...core import tomlfiles
from ...core.errors import ConfigurationError, blaming
from ...core.openapi.api import Api
from ...core.openapi.reading import LARGEST_FILE, read_document
from ...core.tools.tool import TOOLS
from ..base import AgentsCommand

_FETCH_SECONDS = 60


class Command(AgentsCommand):
    help = "Prints an OpenAPI file's operations as a definition file for agents_load. It saves nothing."
    needs_tables = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("source", metavar="SOURCE", help="A path, a URL, or - for standard input.")
        parser.add_argument("--base-url", default="", metavar="URL", help="Replaces the file's servers.")
        parser.add_argument("--only", nargs="+", action="extend", metavar="OPERATION", help="Ids of operations.")
        parser.add_argument("--no-auth", action="store_true", help="Send no credentials.")
        parser.add_argument("--name", default="", help="Of the connection. By default it comes from the API's title.")
        parser.add_argument("--prefix", default="", help="Goes before each tool's name.")

    def handle(self, *args: Any, source: str, only: list[str] | None, no_auth: bool, **options: Any) -> None:
        is_url = source.startswith(("http://", "https://"))
        with blaming("The URL" if is_url else source):  # A URL may hold a key.
            raw, source_url = _fetch(source) if is_url else (_read(source), "")
            chosen = {key: options[key] for key in ("name", "base_url", "prefix")}
            api = Api(read_document(raw), with_auth=not no_auth, source_url=source_url, taken=TOOLS.names(), **chosen)
            operations = api.find(only) if only else api.operations
            result = api.convert(operations)
        for operation in operations:
            if reason := result.left_out.get(operation.name):
                self.warn(f"Left out {operation}: {reason}")
        count = len(result.definitions["tools"])
        if not count:
            raise CommandError("No operation can be made a tool.")
        text = tomlfiles.write_toml(result.definitions)
        if len(text.encode()) > tomlfiles.LARGEST_FILE:
            limit = f"the {tomlfiles.LARGEST_FILE:,} bytes that agents_load reads"
            raise CommandError(f"These {count} tools take more than {limit}. Choose some with --only.")
        self.print_file(text)
        self.warn(f"{count} of {len(operations)} operations, on {api.base_url}.")
        for variable, meaning in result.variables.items():
            self.warn(f"Set {variable} to {meaning}.")


def _read(source: str) -> bytes:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            return file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}.") from None


def _fetch(url: str) -> tuple[bytes, str]:
    """Return the file, and its address after any redirects."""
    import httpx2

    from ...connectors import http

    deadline = time.monotonic() + _FETCH_SECONDS
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=_FETCH_SECONDS) as response:
            if not response.is_success:
                raise ConfigurationError(f"answered HTTP {response.status_code}. Download the file, and give its path.")
            return http.read(response, deadline, LARGEST_FILE), str(response.url.copy_with(userinfo=b"", query=None))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ConfigurationError(f"cannot be fetched ({type(error).__name__}).") from None
