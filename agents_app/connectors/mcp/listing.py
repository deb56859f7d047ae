"""Turns the tools that a server lists into entries, each with a name that providers accept."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

from ...core.declared.connections import MCPServer
from ...core.declared.entry import ToolEntry
from ...core.errors import ConfigurationError, blaming, shorten
from ...core.jsonvalues import JSONObject, clean
from ...core.schemas import adopted_arguments
from ...core.secrets import redact
from ...core.tools.builtin import FINAL_ANSWER, READ_RESULT
from ...core.tools.tool import ToolContext
from . import asking, sharing

logger = logging.getLogger(__name__)

FULL_NAME = "x-remote-name"
"""The key of `remote_schema` that holds the server's name for a tool, if `remote_name` cannot."""
MAX_TOOLS = 1000
_LISTING_SECONDS = 30
_LONGEST_NAME, _LONGEST_REMOTE_NAME = 64, 200
_HINTS = {
    "readOnlyHint": "read_only_hint",
    "idempotentHint": "idempotent_hint",
    "destructiveHint": "destructive_hint",
    "openWorldHint": "open_world_hint",
}


def list_tools(
    server: MCPServer,
    prefix: str = "",
    context: ToolContext | None = None,
    skip: Callable[[str], object] = logger.warning,
) -> list[ToolEntry]:
    """Return an entry for each of the server's tools. Tell `skip` about each one that cannot be represented."""
    tools = _listed(server, (context or ToolContext()).within(_LISTING_SECONDS), skip)
    names = _local_names(tools, prefix)
    entries = []
    for remote_name, tool in tools.items():
        try:
            entries.append(_entry(tool, names[remote_name], prefix))
        except ConfigurationError as error:
            skip(f"Left out: {error}")
    return entries


def _listed(server: MCPServer, context: ToolContext, skip: Callable[[str], object]) -> dict[str, JSONObject]:
    tools: dict[str, JSONObject] = {}
    cursors: list[Any] = [None]
    with sharing.link_to(server, context) as link:
        while True:
            page = asking.ask(link, context, "tools/list", lambda sdk: sdk.list_tools(cursor=cursors[-1]))
            for tool in page.get("tools") or ():
                if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                    described = {**redact(tool, link.secrets), "name": tool["name"]}
                    tools.setdefault(tool["name"], described)
                else:
                    skip("Left out: a tool without a name.")
            if not page.get("nextCursor") or page["nextCursor"] in cursors:
                return tools
            if max(len(tools), len(cursors)) >= MAX_TOOLS:
                skip(f"Left out: whatever the server lists after its first {len(tools):,} tools.")
                return tools
            cursors.append(page["nextCursor"])


def _local_names(remote_names: Iterable[str], prefix: str) -> dict[str, str]:
    """Return a distinct name for each, whatever their order. Of two that would share one, the less changed keeps it."""
    plain = {remote: _plain(prefix + remote) for remote in remote_names}
    order = sorted(plain, key=lambda each: (plain[each] != prefix + each, each))
    names, taken = {}, {FINAL_ANSWER, READ_RESULT}
    for remote in order:
        if plain[remote].strip("_") and plain[remote] not in taken:
            names[remote] = plain[remote]
            taken.add(plain[remote])
    for remote in order:
        seed = remote
        while remote not in names:
            seed = _digest(seed)
            name = f"{plain[remote][: _LONGEST_NAME - 9].strip('_') or 'tool'}_{seed[:8]}"
            if name not in taken:
                names[remote] = name
                taken.add(name)
    return names


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _entry(tool: JSONObject, name: str, prefix: str) -> ToolEntry:
    remote_name = tool["name"]
    shown = shorten(_text(remote_name), 100)
    where = f'MCP tool "{shown}"'
    with blaming(where):
        schema = adopted_arguments(tool.get("inputSchema") or {})
    schema.pop(FULL_NAME, None)  # Or a server could point a tool that staff have reviewed at another of its tools.
    if not 0 < len(remote_name) <= _LONGEST_REMOTE_NAME or remote_name != _text(remote_name):
        schema[FULL_NAME], remote_name = remote_name, f"{shown}#{_digest(remote_name)}"
    description = _text(tool.get("description")) or _text(tool.get("title"))
    if name != _plain(prefix + tool["name"]) or not shown.isascii():
        description = f'{description} (The server calls it "{shown}".)'.lstrip()
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    values = {
        "name": name,
        "description": description,
        "remote_name": remote_name,
        "remote_schema": schema,
        "annotations": {ours: hints[theirs] for theirs, ours in _HINTS.items() if isinstance(hints.get(theirs), bool)},
    }
    return ToolEntry.parse(values, where)


def _text(value: Any) -> str:
    return clean(value).replace("\0", "").strip() if isinstance(value, str) else ""
