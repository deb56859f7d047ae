"""Finds and calls the connectors that a team wrote."""

import inspect
import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from django.utils.module_loading import import_string

from .. import conf, logs
from ..core.errors import AgentsError, ConfigurationError, OutcomeUnknown, ToolError, shorten, suggest
from ..core.tools.context import load_before_async
from ..core.tools.coroutines import synchronous
from ..core.tools.tool import ToolContext, context_parameter

logger = logging.getLogger(__name__)


def find(connector: Any) -> Any:
    """Return the connector itself, given it or its name in AGENTS["CONNECTORS"]."""
    if not isinstance(connector, str):
        return connector
    known = conf.config().connectors
    if connector not in known:
        raise ConfigurationError(f'AGENTS["CONNECTORS"] has no "{connector}". {suggest(connector, known)}')
    try:
        found = _made(known[connector]) if isinstance(known[connector], str | type) else known[connector]
    except (ImportError, TypeError) as error:
        raise ConfigurationError(f'The connector "{connector}" cannot be made: {error}') from None
    if not callable(getattr(found, "execute", None)):
        raise ConfigurationError(f'The connector "{connector}" has no execute() method.')
    return found


@cache
def _made(given: Any) -> Any:
    found = import_string(given) if isinstance(given, str) else given
    return found() if isinstance(found, type) else found


def execute(
    connector: Any, *arguments: Any, context: ToolContext, repeatable: bool, read: Callable[[Any], Any] | None = None
) -> Any:
    """Call the connector. `read` converts its result, which may fail as late as that if it is a generator."""
    method = find(connector).execute
    wanted = None if inspect.isbuiltin(method) else context_parameter(method, {})
    try:
        result = method(*arguments, **({wanted: context} if wanted else {}))
        if wanted:
            load_before_async(result, context)
        result = synchronous(result, context.seconds_left, may_cancel=repeatable)
        return read(result) if read else result
    except AgentsError:
        raise
    except Exception as error:
        redact = conf.secrets().redact
        logger.error("A connector raised in run %s.", context.run_id, exc_info=logs.masked(error, redact))
        # Only the connector knows whether a write went through, and it says that by raising ToolError.
        kind = ToolError if repeatable else OutcomeUnknown
        raise kind(shorten(redact(f"The connector raised {type(error).__name__}: {error}"), 2000)) from None
