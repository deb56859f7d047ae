"""Turns a JSON object into the texts of a group of inputs, and back."""

import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from django import forms

from ...core import jsonvalues
from ...core.jsonvalues import JSONObject, as_text
from ...display.form_json import parse_json

_NUMBER = re.compile(r"-?([0-9]{1,20}(\.[0-9]*)?|\.[0-9]+)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
Choices = Sequence[tuple[Any, str]]


@dataclass(frozen=True)
class Key:
    path: str
    """The key's name. "auth.token" means the key "token" inside "auth"."""
    label: str
    kind: Literal["text", "number", "amount", "value", "model"] = "text"
    choices: Callable[[], Choices] | None = None
    hint: str = ""
    also: tuple[str, ...] = ()
    """Other paths that set the same thing."""

    def label_of(self, text: str) -> str:
        return next((label for value, label in (self.choices or list)() if as_text(value) == text), text)

    def options(self, chosen: str) -> list[tuple[str, str]] | None:
        """Return a select's options. A choice that has gone since it was made is kept, so that saving names it."""
        if not self.choices:
            return None
        offered = {as_text(value): label for value, label in self.choices()}
        return list((offered if not chosen or chosen in offered else {**offered, chosen: chosen}).items())

    def read(self, text: str) -> Any:
        if self.choices:
            return next((value for value, _ in self.choices() if as_text(value) == text), text)
        if self.kind in ("number", "amount"):
            plain = text.replace(",", "") if _GROUPED.fullmatch(text) else text
            if not _NUMBER.fullmatch(plain):
                raise forms.ValidationError(f'{self.label}: "{text}" is not a number.')
            return plain if self.kind == "amount" else int(plain) if plain.lstrip("-").isdecimal() else float(plain)
        try:
            return jsonvalues.loads(text) if self.kind == "value" else text
        except ValueError:
            return text

    def shows(self, value: Any) -> bool:
        """Whether this value would survive a round trip through the input unchanged."""
        text = as_text(value)
        if self.choices:
            return any(type(each) is type(value) and each == value for each, _ in self.choices())
        try:
            return bool(text) and text == text.strip() and text.isprintable() and self.read(text) == value
        except forms.ValidationError:
            return False


class Typed(dict[str, str]):
    """The text of one group of inputs, by key. The key "" holds the text of the JSON box."""


@dataclass(frozen=True)
class Rows:
    """What was posted for a list of groups."""

    shown: list[Any]
    more: str
    """The text of the JSON box for the rows that have no inputs."""

    def read_more(self) -> list[JSONObject]:
        rows = [] if (given := parse_json(self.more, "The further ones are not valid JSON")) is None else given
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise forms.ValidationError("The further ones must be a JSON list of objects.")
        return rows


@dataclass(frozen=True)
class Keys:
    keys: tuple[Key, ...]
    rest: str = "Other keys, as JSON"

    def split(self, value: Any) -> Typed:
        if isinstance(value, Typed):
            return value
        typed, rest = Typed(), deepcopy(value)
        if isinstance(rest, dict):
            for key in self.keys:
                outer, _, name = key.path.rpartition(".")
                holder = rest.get(outer) if outer else rest
                if isinstance(holder, dict) and name in holder and key.shows(holder[name]):
                    typed[key.path] = as_text(holder.pop(name))
                    if outer and not holder:
                        del rest[outer]
        return Typed(typed, **{"": json.dumps(rest, ensure_ascii=False) if rest else ""})

    def join(self, typed: Typed) -> JSONObject:
        value = {} if (rest := parse_json(typed.get("", ""))) is None else rest
        if not isinstance(value, dict):
            raise forms.ValidationError(f"{self.rest}: this must be a JSON object.")
        for key in self.keys:
            if text := typed.get(key.path, "").strip():
                outer, _, name = key.path.rpartition(".")
                holder = value.setdefault(outer, {}) if outer else value
                if not isinstance(holder, dict) or name in holder:
                    raise forms.ValidationError(f"{key.label} is also set in the JSON. Keep one of the two.")
                holder[name] = key.read(text)
        return value

    def check_said_once(self, value: JSONObject) -> None:
        """Raise if a key has different values under two of its paths, of which one would silently win."""
        for key in self.keys:
            found = {path: each for path in (key.path, *key.also) if (each := _at(value, path)) is not None}
            if len({as_text(each) for each in found.values()}) > 1:
                other = list(found)[-1]
                raise forms.ValidationError(f'{key.label} is also set in the JSON, as "{other}". Keep one of the two.')

    def posted(self, data: Any, name: str) -> Typed:
        return Typed({"": data.get(name, ""), **{key.path: data.get(f"{name}-{key.path}", "") for key in self.keys}})

    def context(self, name: str, value: Any) -> JSONObject:
        typed = self.split(value)
        inputs = [
            {
                "key": key,
                "name": f"{name}-{key.path}",
                "text": typed.get(key.path, ""),
                "options": key.options(typed.get(key.path, "")),
            }
            for key in self.keys
        ]
        return {"inputs": inputs, "name": name, "rest": typed.get("", ""), "rest_label": self.rest}


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
