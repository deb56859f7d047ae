"""References to environment variables, and keeping their values out of what is stored."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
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


@dataclass(frozen=True)
class Secrets:
    allowed: tuple[str, ...] = ("AGENTS_SECRET_*",)
    others: tuple[str, ...] = ()

    def allows(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.allowed)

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
        readable = (os.environ[name] for name in list(os.environ) if self.allows(name))
        return redact(value, [*readable, *self.others])


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """Mask the secrets, plain, URL-encoded or escaped as in JSON, in a JSON value."""
    plain = [secret.strip() for secret in secrets if len(secret.strip()) >= SHORTEST_MASKED]
    forms = {form for secret in plain for form in (secret, quote(secret, safe=""), quote_plus(secret))}
    forms |= {dumps(secret)[1:-1] for secret in plain}
    if not forms:
        return value
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    return map_text(value, lambda text: pattern.sub(MASK, text))
