"""An OpenAPI file's operations, and the definition file that a choice of them becomes."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from unicodedata import combining, normalize
from urllib.parse import urljoin

from ..declared import media_types
from ..declared.connections import Service, connection_entry
from ..definition_files import FileTool
from ..errors import ConfigurationError, blaming, shorten, suggest
from ..jsonvalues import JSONObject, clean, jsonable
from ..tools.builtin import FINAL_ANSWER, READ_RESULT
from . import shapes
from .arguments import arguments_of
from .reading import followed
from .schemas import Schemas, as_object
from .security import Logins, Schemes

_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace", "query")
_LONGEST_DESCRIPTION = 1000
_LONGEST_QUERY_VALUE = 4000  # Cursors and search expressions outgrow a hand-written tool's 256.


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    """The name of its tool."""
    id: str
    method: str
    path: str
    written: Any
    path_item: JSONObject

    def __str__(self) -> str:
        return f"{self.name} ({self.method} {shorten(self.path)})"


@dataclass
class Conversion:
    definitions: JSONObject = field(default_factory=dict)
    """A parsed definition file."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each operation that cannot be a tool, by its name."""
    variables: dict[str, str] = field(default_factory=dict)
    """What to put in each environment variable that the file refers to."""


class Api:
    def __init__(
        self,
        document: JSONObject,
        *,
        name: str = "",
        base_url: str = "",
        prefix: str = "",
        with_auth: bool = True,
        source_url: str = "",
        taken: Collection[str] = (),
    ) -> None:
        """`source_url` is where the file came from, and `taken` holds the names that tools may not have."""
        self.document, self.root = document, shapes.Root.parse(document)
        self.given_url, self.source_url, self.with_auth = base_url, source_url, with_auth
        self.operations = _named(list(_operations(document)), prefix, {*taken, FINAL_ANSWER, READ_RESULT})
        if not self.operations:
            raise ConfigurationError('has no operations under "paths".')
        self.base_url = base_url or self._address(self.root.servers) or self._first_own_address()
        if not self.base_url:
            raise ConfigurationError('does not give the API\'s whole address under "servers". Give a base URL.')
        Service.parse({"base_url": self.base_url})
        self.name = name or _slug(self.root.info.title) or _slug(self.base_url.split("://")[-1])
        self._schemas = Schemas(document)
        self._logins = Logins(document, self.root, self.name, self.base_url)
        for operation in self.operations:
            with suppress(ConfigurationError):
                self._logins.count(self._read(operation))

    def find(self, wanted: Iterable[str]) -> list[Operation]:
        """Return the operations with these ids or tool names."""
        known = {key: each for each in self.operations for key in (each.id, each.name) if key}
        for name in wanted:
            if name not in known:
                raise ConfigurationError(f'has no operation "{shorten(name, 80)}". {suggest(name, known)}')
        return list({known[name].name: known[name] for name in wanted}.values())

    def convert(self, operations: list[Operation]) -> Conversion:
        result = Conversion()
        tools: list[JSONObject] = []
        used: dict[Schemes, list[list[str] | None]] = {}
        for operation in operations:
            try:
                tool, schemes, scopes = self._tool(operation)
            except ValueError as error:
                result.left_out[operation.name] = clean(f"{str(error).rstrip('.')}.")
            except (AttributeError, TypeError, RecursionError):
                result.left_out[operation.name] = "one of its schemas is malformed, or nested too deeply."
            else:
                tools.append(tool)
                used.setdefault(schemes, []).append(scopes)
        result.definitions = {
            "server": {"name": self.name, "validation": {"default_max_length": _LONGEST_QUERY_VALUE}},
            "connections": [self._connection(schemes, needs, result) for schemes, needs in used.items()],
            "tools": tools,
        }
        return result

    def _tool(self, operation: Operation) -> tuple[JSONObject, Schemes, list[str] | None]:
        """Return the entry, the schemes that it logs in with, and their scopes. Those are None if it needs no login."""
        written = self._read(operation)
        schemes, scopes = self._logins.choose(written) if self.with_auth else ((), None)
        supplied = self._logins.login(schemes).supplied
        listed = [each for each in written.parameters if (each.place, each.name.lower()) not in supplied]
        body = shapes.Body.parse(followed(self.document, written.request_body or {}), "requestBody")
        # Some files tell two operations on one path apart by a fragment, which is never sent.
        arguments = arguments_of(operation.method, operation.path.partition("#")[0], listed, body, self._schemas)
        headers = {"Content-Type": arguments.content_type, "Accept": self._accepted(written)}
        own_url = "" if self.given_url else self._address(written.servers)
        entry = {
            "name": operation.name,
            "description": _description(operation, written, arguments.note),
            "connection": self._connection_name(schemes),
            "method": operation.method,
            "path": arguments.path,
            "base_url": own_url != self.base_url and own_url,
            "headers": {name: value for name, value in headers.items() if value},
            "requires_approval": operation.method != "GET",
            "parameters": arguments.parameters,
            "definitions": arguments.definitions,
        }
        entry = jsonable({key: value for key, value in entry.items() if value})
        FileTool.parse(entry)
        return entry, schemes, scopes

    def _accepted(self, written: shapes.Operation) -> str:
        """Return the API's own JSON type, such as JSON:API's, if a success never comes as plain JSON."""
        offered: list[str] = []
        for status, response in written.responses.items():
            with suppress(ConfigurationError):  # Responses are not needed, so a fault in one does not matter.
                if status.startswith("2"):
                    offered += as_object(as_object(followed(self.document, response)).get("content"))
        own = [name for name in offered if media_types.is_json(name) and "*" not in name]
        return "" if media_types.JSON in map(media_types.essence, own) else next(iter(own), "")

    def _read(self, operation: Operation) -> shapes.Operation:
        """Return the operation with what it inherits from its path, and with its parameters parsed."""
        written = shapes.Operation.parse(followed(self.document, operation.written))
        shared = shapes.Operation.parse(operation.path_item)
        listed = [followed(self.document, each) for each in (*shared.parameters, *written.parameters)]
        parameters = [shapes.Parameter.parse(each, "a parameter") for each in listed]
        return written.model_copy(update={"parameters": parameters, "servers": written.servers or shared.servers})

    def _connection_name(self, schemes: Schemes) -> str:
        is_usual = not self.with_auth or self._logins.is_usual(schemes)
        return self.name if is_usual else "-".join([self.name, *(schemes or ["open"])])[:200]

    def _connection(self, schemes: Schemes, needs: list[list[str] | None], result: Conversion) -> JSONObject:
        login, name = self._logins.login(schemes), self._connection_name(schemes)
        result.variables |= login.variables
        auth = {**login.auth, "required": any(each is not None for each in needs)} if login.auth else {}
        if "token_url" in auth:
            auth["scopes"] = sorted({scope for scopes in needs for scope in scopes or ()})
        with blaming(f'connection "{name}"'):
            return {"name": name, **connection_entry(Service.parse({"base_url": self.base_url, "auth": auth}))}

    def _address(self, servers: list[shapes.Server]) -> str:
        """Return the first server's address that is whole, or can be made whole."""
        for server in servers:
            url = server.url
            for name, variable in server.variables.items():
                url = url.replace(f"{{{name}}}", variable.default) if variable.default else url
            with suppress(ValueError):
                url = urljoin(self.source_url or "https:", url) if url.startswith("//") or self.source_url else url
            if url.startswith(("http://", "https://")) and "{" not in url:
                return url.rstrip("/")
        return ""

    def _first_own_address(self) -> str:
        for operation in self.operations:
            with suppress(ConfigurationError):
                if url := self._address(self._read(operation).servers):
                    return url
        return "" if self.root.servers else self._address([shapes.Server(url="/")])


def _slug(text: str) -> str:
    unaccented = "".join(char for char in normalize("NFKD", text) if not combining(char))
    return re.sub(r"[^a-z0-9]+", "-", unaccented.lower())[:40].strip("-")


def _description(operation: Operation, written: shapes.Operation, note: str) -> str:
    summary = "" if written.description.startswith(written.summary.rstrip(".")) else written.summary
    text = "\n".join(filter(None, ["Deprecated." if written.deprecated else "", summary, note, written.description]))
    return shorten(text or f"{operation.method} {operation.path}", _LONGEST_DESCRIPTION)


def _operations(document: JSONObject) -> Iterator[JSONObject]:
    for path, item in as_object(document.get("paths")).items():
        if path.startswith("x-"):
            continue
        try:
            item = as_object(followed(document, item))
            found = {key.upper(): value for key, value in item.items() if key.lower() in _METHODS}
        except ConfigurationError:
            found = {"ANY": item}  # Converting it fails in the same way, which reports the reason.
        for method, written in (found | as_object(item.get("additionalOperations"))).items():
            given = str(as_object(written).get("operationId") or "")
            yield {
                "id": clean(given),
                "method": clean(method),
                "path": clean(path),
                "written": written,
                "path_item": item,
            }


def _named(operations: list[JSONObject], prefix: str, taken: set[str]) -> list[Operation]:
    """Give each operation a valid name of its own. An id that is valid as it stands has the first claim."""
    wanted = [prefix + (each["id"] or f"{each['method'].lower()} {each['path']}") for each in operations]
    plain = [
        name if re.fullmatch(r"[\w-]+", name, re.A) else "_".join(re.findall(r"[\w-]+", name, re.A)) for name in wanted
    ]
    names = {}
    for at in sorted(range(len(wanted)), key=lambda at: plain[at] != wanted[at]):
        name = plain[at]
        if not 0 < len(name) <= 64 or name in taken:
            spot = ascii((operations[at]["method"], operations[at]["path"]))
            name = f"{name[:55]}_{hashlib.sha256(spot.encode()).hexdigest()[:8]}"
        taken.add(name)
        names[at] = name
    return [Operation(name=names[at], **each) for at, each in enumerate(operations)]
