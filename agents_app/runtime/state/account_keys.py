"""An account is a key that the host chooses, such as "org:7". The empty key means no account."""

from typing import Any
from uuid import UUID

from ... import conf
from ...core.errors import InvalidRequest, shorten

LONGEST = 200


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


def of_user(user: Any) -> str:
    """Return the account that `ACCOUNT_HOOK` gives this user."""
    hook = conf.hook(conf.config().account_hook)
    found = hook(user) if hook and getattr(user, "is_authenticated", False) else None
    return "" if found is None else read(found)
