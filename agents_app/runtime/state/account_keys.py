"""An account is a key that the host chooses, such as "org:7". The empty key means no account."""

import logging
from typing import Any
from uuid import UUID

from django.db.models import Q

from ... import conf, logs
from ...core.errors import Forbidden, HookFailed, InvalidRequest, shorten
from ...models import Run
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


def is_member(user: Any, account: str) -> bool:
    return bool(account) and of_user(user, spare_staff=True) == account


def has_left(user: Any, run: Run) -> bool:
    """Whether the user started the run as a member of its account, and is one no longer.

    Someone who never was a member, such as a tenant's customer, got the account from the server and keeps it.
    """
    return bool(run.as_member and run.owner_id == user.pk and not is_member(user, run.account))


def left_by(user: Any) -> Q:
    """Match the runs for which `has_left` is true."""
    return Q(as_member=True, owner=user.pk) & ~Q(account=of_user(user, spare_staff=True))


def require_not_left(user: Any, run: Run) -> None:
    if has_left(user, run):
        raise Forbidden("You are no longer in this run's account, so you can only read or cancel it. Start a new run.")


def of_user(user: Any, *, spare_staff: bool = False) -> str:
    """Return the account that `ACCOUNT_HOOK` gives this user.

    A hook often fails for the site's own staff, who have no tenant. With `spare_staff`, they then have no account.
    """
    setting = conf.config().account_hook
    try:
        hook = conf.hook(setting)
        found = hook(user) if hook and getattr(user, "is_authenticated", False) else None
        return "" if found is None else read(found)
    except Exception as error:
        if is_outage(error):
            raise
        if spare_staff and user and user.has_perm("agents_app.view_run"):
            return ""
        logger.error("%s failed.", _HOOK, exc_info=logs.masked(error, conf.secrets().redact))
        problem = "returned no valid key" if isinstance(error, InvalidRequest) else f"raised {type(error).__name__}"
        raise HookFailed(
            f"{_HOOK} {problem}, so the user's account is unknown. The server's log has the details."
        ) from None
