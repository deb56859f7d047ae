"""Instructions that hold copies of the templates that they use, so that they need no files.

    Be brief. {% include "agents/tone.txt" %}
    {# template agents/tone.txt #}
    Be kind.
    {# end of templates #}

A copy that is named after a built-in prompt, such as planning.txt, replaces that prompt.
"""

import re
from dataclasses import dataclass, field
from typing import Self

_HEADING = re.compile(r"(?:\A|\n)\{# template (.{1,500}) #\}[ \t\r]*\n")
_END = "\n{# end of templates #}"


@dataclass
class Bundle:
    text: str
    copies: dict[str, list[str]] = field(default_factory=dict)
    """Sources by name. A name has several if a template extends another of the same name."""

    @classmethod
    def read(cls, instructions: str) -> Self:
        head, _, tail = instructions.rpartition(_END)
        text, *rest = _HEADING.split(head)
        if not rest:
            return cls(instructions)
        # Someone who edits the instructions may well add a sentence at the very end.
        bundle = cls(text + tail.rstrip())
        for name, source in zip(rest[::2], rest[1::2], strict=True):
            bundle.copies.setdefault(name, []).append(source)
        return bundle

    def write(self) -> str:
        copies = [f"\n{{# template {name} #}}\n{_safe(each)}" for name, found in self.copies.items() for each in found]
        return "".join([_safe(self.text), *copies, _END]) if copies else self.text


def _safe(source: str) -> str:
    """Keep a template's own comment from being read as a heading."""
    return re.sub(r"(?m)^\{# template ", "{#  template ", source)
