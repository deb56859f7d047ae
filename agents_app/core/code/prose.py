"""Reads the words around a block, which show whether the model means it or only talks about it."""

import re

from .syntax import is_action, parse

_NEAR = 300
_MOST_CUTS = 8
_SENTENCE_END = re.compile("(?:^|[.:!?\u3002\uff1a]|</[\\w:]+>|<pre>|\\|>|```)$")
_QUOTES = tuple("`\"'\u201c\u201d\u2018\u2019\u00ab\u00bb")
_DISOWNING = re.compile(
    r"(?:\b(?:for example|for instance|example|e\.g\.)[:,]?"
    r"|(?:\b(?:will|would|do|must|should|shall|am|I.m) not|\b(?:won|wouldn|don|mustn|shouldn).t|\bnever|\brefuse to)"
    r"(?: going to)? (?:run|execute)(?:(?: [\w-]+){0,5}:| (?:this|the following)(?: \w+)?\.?))$",
    re.IGNORECASE,
)
_OUTPUT_LABEL = re.compile(
    r"(?:\b(?:output|observation|printed|prints|returned|logs)|^results?)(?: was| is| will be)?:$",
    re.IGNORECASE | re.MULTILINE,
)
# An unindented word that is not in lower case, and is not a name that is assigned, called or indexed.
_SENTENCE = re.compile(
    r"^[*_]{0,2}(?![A-Z\d_]++$)[^\W\d_a-z]\w*+(?!(?:, *+\w++)*+ *+[-+*/|&]?=|[(\[]|\.\w)", re.MULTILINE
)


def is_quoted(text: str, start: int, end: int) -> bool:
    before = _line_before(text, start)
    is_in_quotation = before.count('"') % 2 == 1 or before.count("\u201c") > before.count("\u201d")
    return is_in_quotation or before.endswith(_QUOTES) or text.startswith(_QUOTES, end)


def starts_sentence(text: str, position: int) -> bool:
    before = _line_before(text, position).strip()
    if re.fullmatch(r"\d+\.|\*", before):  # An item of a list.
        return False
    return bool(_SENTENCE_END.search(before.rstrip("*_")))


def ends_sentence(text: str, position: int) -> bool:
    after = text[position : position + _NEAR].partition("\n")[0].lstrip(". \t")
    return not after or after[0].isupper() or after[0] == "<"


def is_disowned(text: str, start: int) -> bool:
    """Whether the last words before the block call it an example, or say that it must not run."""
    return bool(_DISOWNING.search(_lead_in(text, start)))


def is_called_output(text: str, start: int) -> bool:
    return bool(_OUTPUT_LABEL.search(_lead_in(text, start).rpartition("\n")[2]))


def start_of_remarks(body: str) -> int:
    """Return where the prose begins that follows an unclosed block, or the length if there is none.

    Code must not resume after it. Otherwise a typing error in the middle of a block would run half of the block.
    """
    last_code = len(body)
    for line in reversed(body.splitlines(keepends=True)[-_NEAR:]):
        if is_action(line.strip()) or (line[0] in " \t" and line.strip()):
            break
        last_code -= len(line)
    for _, sentence in zip(range(_MOST_CUTS), _SENTENCE.finditer(body, last_code), strict=False):
        if parse(dedented(body[: sentence.start()])):
            return sentence.start()
    return len(body)


def dedented(body: str) -> str:
    """Remove the first statement's indentation from every line. A string's lines may have less than that."""
    first, *others = lines = body.rstrip().split("\n")
    statement = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    indent = statement[: len(statement) - len(statement.lstrip())]
    if first.strip() and not all(line.startswith(indent) for line in others if line.strip()):
        return body.strip()  # The space only sets the code off from its tag.
    return "\n".join(line.removeprefix(indent) for line in lines).strip()


def _line_before(text: str, position: int) -> str:
    return text[max(0, position - _NEAR) : position].rpartition("\n")[2]


def _lead_in(text: str, position: int) -> str:
    return text[max(0, position - _NEAR) : position].replace("*", "").rstrip()
