"""An account is a key that the host chooses, such as "org:7". The empty key means no account."""

import logging
from typing import Any
from uuid import UUID

from django.db.models import Q

from ... import conf, logs
from ...core.errors import HookFailed, InvalidRequest, shorten
from ..infra.db import is_outage

logger = logging.getLogger(__name__)

LONGEST = 200
_HOOK = 'AGENTS["ACCOUNT_HOOK"]'


def read(account: Any) -> str:
    """Return the key as it is stored. A number or a UUID becomes its text."""
    key = str(account) if type(account) in (int, UUID) else account
    if not (isinstance(key, str) and len(key) <= LONGEST and key.isprintable() and key == key.strip()):
        raise InvalidRequest(
            f'An account is a key such as "org:7": at most {LONGEST} printable characters, with no space at either '
            f"end. {shorten(repr(account), 60)} is not.",
            code="invalid_account",
        )
    return key


def matching(account: str) -> Q:
    # The first condition keeps the empty key from matching anything, and lets SQLite use a partial index.
    return Q(account__gt="", account=account)


def of_user(user: Any) -> str:
    """Return the account that `ACCOUNT_HOOK` gives this user."""
    setting = conf.config().account_hook
    try:
        hook = conf.hook(setting)
        found = hook(user) if hook and getattr(user, "is_authenticated", False) else None
        return "" if found is None else read(found)
    except Exception as error:
        if is_outage(error):
            raise
        logger.error("%s failed.", _HOOK, exc_info=logs.masked(error, conf.secrets().redact))
        problem = "returned no valid key" if isinstance(error, InvalidRequest) else f"raised {type(error).__name__}"
        raise HookFailed(
            f"{_HOOK} {problem}, so the user's account is unknown. The server's log has the details."
        ) from None
