"""Rewrites a schema that another program wrote, in any dialect, as one that values can be checked against."""

import json
import re
from itertools import chain, count
from typing import Any

from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject, dumps, jsonable
from . import dialects
from .arguments import ABOUT_OTHER_KEYS, argument_names, top_parts
from .checking import MAX_OBJECTS, check_schema, check_size
from .loosening import Part, break_cycles, loosen_dependents
from .references import DEFINITIONS, REFERRING, Document, Target, pointer_to
from .shapes import closed_object, with_children


def adopted(schema: JSONObject) -> JSONObject:
    """Return the schema in draft 2020-12. It may be in draft 4, 6, 7, 2019-09 or 2020-12, or OpenAPI 3.0's dialect.

    The result allows the same values. A rule that cannot be checked here moves to the description, and the result
    then allows more. Its references all point to its top, or to an entry of its own `$defs` or `definitions`.
    Raise ConfigurationError if the schema is not an object, or is too large.
    """
    return _plain(_rewritten(schema))


def adopted_arguments(schema: JSONObject) -> JSONObject:
    """Like `adopted`, for a tool's arguments. If the schema names some and is silent about others, refuse others.

    Most programs drop a key that they do not know, so a misspelt `dry_run` would otherwise go unnoticed.
    """
    top = _rewritten(schema)
    top["type"] = "object"
    parts, names = list(top_parts(top)), argument_names(top)
    if names and not any(part.is_loose or part.keys() & set(ABOUT_OTHER_KEYS) for part in parts):
        if len(parts) == 1:
            top.update(closed_object({name: {} for name in names} | top.get("properties", {}), top.get("required", [])))
        else:
            top["propertyNames"] = {"enum": names}
    return _plain(top)


def _plain(top: Part) -> JSONObject:
    return check_schema(json.loads(dumps(top)))


def _rewritten(schema: JSONObject) -> Part:
    if not isinstance(schema, dict):
        raise ConfigurationError(f"a schema must be an object, not {shorten(repr(schema), 60)}")
    check_size(schema)
    try:
        return _Rewriter(jsonable(schema)).rewrite()
    except ConfigurationError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"the schema cannot be read: {error}") from None


class _Rewriter:
    def __init__(self, root: JSONObject) -> None:
        self.root, self.document = root, Document(root)
        # Where each schema that a reference may name will be, by the id of the original.
        self.pointers = {id(root): "#"}
        self.pending: list[tuple[str, str, Target]] = []
        self.names: set[str] = set()
        self.parts = 0
        for keyword in DEFINITIONS:
            if isinstance(root.get(keyword), dict):
                for name, inner in root[keyword].items():
                    self._place(keyword, name, Target(inner, self.document.base_of(inner, self.document.base)))

    def rewrite(self) -> Part:
        top: Part = self._convert(self.root, self.document.base)
        for keyword, name, target in self.pending:  # The list grows as further references are found.
            top.setdefault(keyword, {})[name] = self._convert(target.schema, target.base)
        break_cycles(top)
        loosen_dependents(top)
        return top

    def _place(self, keyword: str, name: str, target: Target) -> None:
        self.pointers[id(target.schema)] = pointer_to(keyword, name)
        self.names.add(name)
        self.pending.append((keyword, name, target))

    def _convert(self, schema: Any, base: str) -> Any:
        if isinstance(schema, bool):
            return schema
        self.parts += 1
        if self.parts > MAX_OBJECTS:
            raise ConfigurationError(f"a schema may hold at most {MAX_OBJECTS:,} objects")
        base = self.document.base_of(schema, base)
        part = dialects.modernised(schema, reference_stands_alone=self.document.is_before_2019)
        part.update(with_children(part, lambda inner: self._convert(inner, base)))
        pointers = [self._follow(part, keyword, base) for keyword in REFERRING if keyword in part]
        for pointer in filter(None, pointers):
            if "$ref" in part:
                part.add_condition(Part({"$ref": pointer}))
            else:
                part["$ref"] = pointer
        return dialects.with_null(part)

    def _follow(self, part: Part, keyword: str, base: str) -> str | None:
        """Take the reference out of the part. Return a pointer to the new place of its target, if it has one."""
        target = self.document.resolve(keyword, part[keyword], base)
        if target is None:
            part.give_up(keyword)
            return None
        reference = part.pop(keyword)
        # Copy any other target to $defs. Its own place may be renamed, wrapped or dropped.
        if id(target.schema) not in self.pointers:
            stem = re.sub(r"[^\w.-]", "", reference.rpartition("/")[2], flags=re.ASCII) or "schema"
            names = chain([stem], (f"{stem}_{number}" for number in count(2)))
            self._place("$defs", next(name for name in names if name not in self.names), target)
        return self.pointers[id(target.schema)]
