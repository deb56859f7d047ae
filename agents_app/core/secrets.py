"""References to environment variables, and keeping their values out of what is stored."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from .errors import ConfigurationError
from .jsonvalues import dumps, map_text

MASK = "[secret]"
# Masking a shorter value, such as the user name "admin", would corrupt ordinary results.
SHORTEST_MASKED = 8
_REFERENCE = re.compile(r"\$\{(\w+)\}|env:(\w+)", re.ASCII)


def reference(value: str) -> str | None:
    """Return NAME if the whole value is `${NAME}` or `env:NAME`, and None for a literal value."""
    if match := _REFERENCE.fullmatch(value):
        return match[1] or match[2]
    if value.startswith(("${", "env:")):
        raise ConfigurationError("a reference must be the whole value, as in ${AGENTS_SECRET_NAME}")
    return None


@lru_cache(maxsize=4096)
def _is_allowed(name: str, patterns: tuple[str, ...]) -> bool:
    """It is cached, because each tool call asks about every variable of the environment."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Secrets:
    allowed: tuple[str, ...] = ("AGENTS_SECRET_*",)
    others: tuple[str, ...] = ()

    def allows(self, name: str) -> bool:
        return _is_allowed(name, self.allowed)

    def resolve(self, value: str, *, required: bool = True) -> str:
        name = reference(value)
        if name is None:
            return value
        if not self.allows(name):
            raise ConfigurationError(
                f"The variable {name} may not be read. AGENTS_ALLOWED_SECRETS allows: {', '.join(self.allowed)}."
            )
        found = os.environ.get(name, "").strip()
        if required and not found:
            raise ConfigurationError(f"The variable {name} is not set.")
        return found

    def redact(self, value: Any) -> Any:
        readable = (os.environ[name] for name in list(os.environ) if _is_allowed(name, self.allowed))
        return redact(value, [*readable, *self.others])


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """Mask the secrets, plain, URL-encoded or escaped as in JSON, in a JSON value."""
    pattern = _pattern_of(frozenset(secrets))
    return map_text(value, lambda text: pattern.sub(MASK, text)) if pattern else value


@lru_cache(maxsize=16)
def _pattern_of(secrets: frozenset[str]) -> re.Pattern[str] | None:
    plain = [secret.strip() for secret in secrets if len(secret.strip()) >= SHORTEST_MASKED]
    forms = {form for secret in plain for form in (secret, quote(secret, safe=""), quote_plus(secret))}
    forms |= {dumps(secret)[1:-1] for secret in plain}
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None
