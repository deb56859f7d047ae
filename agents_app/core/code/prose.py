"""Reads the words around a block, which show whether the model means it or only talks about it."""

import re

from .syntax import is_action, only_reports, parse

_NEAR = 300
_MOST_CUTS = 8
_SENTENCE_END = re.compile(
    "(?:^|[.:!?\u3002\uff1a\uff01\uff1f\u061f\u0964]|</[\\w:]+>|^<(?:action|answer|response|p)>|<pre>|\\|>|```)$"
)
_QUOTES = tuple("`\"'\u201c\u201d\u2018\u2019\u00ab\u00bb")
_QUOTED = re.compile(r'`[^`]++`|(?<!\w)"[^"]++"|(?<=\d)"(?= )')
_NOT = r"(?:\b(?:will|would|do|must|should|shall|am|I.m) not|\b(?:won|wouldn|don|mustn|shouldn).t|\bnever|\brefuse to)"
_DISOWNING = re.compile(
    r"(?:\b(?:for example|for instance|e\.g\.|example usage|what not to do)[:,]?"
    r"|\b(?:I (?:already |previously )?ran|I would (?:run|execute))(?: this| the following)?(?: code)?:"
    rf"|{_NOT}(?: going to)? (?:run|execute|call(?= this))"
    r"(?:(?: [\w-]+){0,5}:| (?:this|the following)(?: \w+)?[.!]?))$",
    re.IGNORECASE,
)
# These disown a block unless their sentence says what the model is about to do.
_CITING = re.compile(
    r"(?:\bexample[:,]?|^(?!.*\b(?:what|as|I|we)\b).*\b(?:says|said|wrote|contains (?:this|the following)(?: \w+)?):)$",
    re.IGNORECASE,
)
_DISOWNING_AFTER = re.compile(
    rf"{_NOT}(?: going to)? (?:run|execute) (?:it|this|that)(?: code)?(?: yet)?(?:[.!]|$)"
    r"|\b(?:shall|should|may) I (?:run|execute) (?:it|this|that)(?: code)?\?|\bI(?: will|.ll) ignore (?:it|this)\.",
    re.IGNORECASE,
)
# The verbs are listed because "I will" also opens refusals and suppositions, in more ways than can be listed.
_INTENT = re.compile(
    r"(?:(?:now|next|first|so|ok|okay|then),? )*(?:let me|let.s|I(?:.ll| will| need to| am going to))"
    r"(?: (?:now|next|first|just|quickly|also))?"
    r" (?:run|execute|call|use|try|do|start|check|verify|test|look|see|inspect|search|find|get|fetch|retrieve|query"
    r"|list|load|read|print|count|compute|calculate)\b",
    re.IGNORECASE,
)
_ATTRIBUTION = re.compile(r"\b(?:says|said|wrote|writes|reads):", re.IGNORECASE)
_DOUBT = re.compile(
    r"n['\u2019]t\b|\b(?:not|never|cannot|without|instead|rather|avoid\w*|skip|ignore|refuse|refrain|decline|hold|wait"
    r"|if|unless|whether|before|after|once|until|later|should|shall|could|would|might|may|or|like|such|ask|confirm\w*"
    r"|approv\w+|permission|explain|describe|show|quote|earlier|already|ran|told|says|said|wrote"
    r"|no|nothing|you|your|when|about|against|except|tomorrow)\b",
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
    before = _QUOTED.sub(" ", _line_before(text, start))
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


def ends_the_reply_as_its_action(text: str, start: int, end: int, code: str) -> bool:
    """Whether a block that ends the last sentence is meant, as in "Let me check <code>look(1)</code>"."""
    sentence = _last_sentence(_line_before(text, start))
    if text[end:].strip() not in ("", ".") or _DOUBT.search(sentence):
        return False
    if _ATTRIBUTION.search(_lead_in(text, start)):  # The sentence may be someone else's.
        return False
    # Words that are not understood may say "do not run", so then only harmless code runs.
    return only_reports(code) or (_is_intent(sentence) and is_action(code))


def is_disowned(text: str, start: int, end: int) -> bool:
    """Whether the words next to the block call it an example or a quotation, or say that it must not run."""
    lead_in = _lead_in(text, start)
    sentence, after = _last_sentence(lead_in), text[end : end + _NEAR].strip().partition("\n")[0]
    is_cited = _CITING.search(sentence) and not _is_intent(sentence)
    return bool(is_cited or _DISOWNING.search(lead_in) or _DISOWNING_AFTER.search(after))


def is_called_output(text: str, start: int) -> bool:
    line = _lead_in(text, start).rpartition("\n")[2]
    return bool(_OUTPUT_LABEL.search(line)) and not _is_intent(_last_sentence(line))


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


def _is_intent(sentence: str) -> bool:
    return bool(_INTENT.match(sentence)) and not _DOUBT.search(sentence)


def _last_sentence(text: str) -> str:
    return str(re.split(r"\n|[.!?] +(?=[A-Z])|\bThought: *", text.strip())[-1])


def _line_before(text: str, position: int) -> str:
    return text[max(0, position - _NEAR) : position].rpartition("\n")[2]


def _lead_in(text: str, position: int) -> str:
    return text[max(0, position - _NEAR) : position].replace("*", "").rstrip()
