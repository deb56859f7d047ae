"""What an account has spent. Permissions are the caller's to check."""

from datetime import date
from uuid import UUID

from .core.errors import InvalidRequest, shorten
from .runtime.state import account_keys, account_usage
from .runtime.state.account_usage import AccountUsage

__all__ = ["AccountUsage", "usage"]

_Account = str | int | UUID


def usage(account: _Account, since: date | None = None) -> AccountUsage:
    """Add up the account's requests, from a day in the site's time zone or from a moment."""
    if not (since is None or isinstance(since, date)):
        raise InvalidRequest(f"since must be a date or a datetime, not {shorten(repr(since), 60)}.")
    return account_usage.since(_key(account), since)


def _key(account: _Account) -> str:
    if key := account_keys.read(account):
        return key
    raise InvalidRequest('Name an account, such as "org:7". The empty key stands for none.', code="invalid_account")
