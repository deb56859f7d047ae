"""Reads a provider's error for the part of the request that it refuses. `corrections.py` applies the result.

A reader names only something that the request held, so an error about anything else is raised as it is.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..errors import shorten
from . import corrections
from .corrections import EVERY_TOOL, NO_CHAT, NO_RESPONSES, SIGNATURES, TOOLS_WITH_THINKING
from .failures import without_echo
from .fitting import output_cap
from .fitting.files import fingerprint
from .normalizer import Fitted
from .options import EFFORTS, SAMPLING
from .types import CHAT, MESSAGES, RESPONSES, Decision, ModelError

_REJECTION = (
    r"unsupported|deprecated|unrecognized|unknown|invalid\b|unexpected|cannot|only|unavailable|must be|should be"
    r"|(not|n't) (a valid|support|accept|permit|allow|compatible|enabled|available|be )|incompatible|mandatory"
    r"|requires|no endpoints found|does not match"
)
_BAD_SIGNATURE = (
    r"signature.{0,40}thinking|thinking.{0,60}(signature|cannot be modified|bound to|must contain thinking)"
    r"|invalid .?data.? in .?redacted_thinking|encrypted.content.{0,200}(verif|decrypt)|invalid_encrypted_content"
    r"|(corrupt|invalid)\w* thought.signature|thought.signature.{0,30}(valid|corrupt)"
    r"|item .{0,200}(required .?reasoning|required following item)|item with id .?rs_"
)
_CAP = r"max_?(completion_|output_?|new_)?tokens|maximum tokens"
_WINDOW = (
    r"(?:\+ \d+ > |context (?:length|window|size)(?: is| of| only){0,2} |max_new_tokens. must be <= "
    r"|max_model_len\D{1,20})(\d{3,9})\b"
)
# Four digits at least, so that an HTTP status is not read as a limit. A date or an id has neighbours.
_LIMIT = r"(less than |(?<![\w.@-]))(\d{4,9})(?![\w-])( \(exclusive)?"
# OpenAI writes "tools[3].function", Anthropic "tools.3.custom", and Gemini "tools[0].function_declarations[3]".
_TOOL_NUMBER = r"(?:function_?declarations|\btools)[.\[](\d{1,4})(?!\d|\]?\.function_?declarations)"
_SOME_SCHEMA = (
    r"schema conversion|tools\.function\.parameters|(invalid|unsupported) (function|tool)\w* (schema|parameters)"
    r"|function_?declaration|invalid schema for function"
)
_MOST_ODD_TOOLS = 4
# Any other error about an image is taken to be about that one image.
_TAKES_NO_IMAGES = (
    r"(not|n't|only) support|support image|image input|\bvision|multi-?modal|must be a string|unknown var"
)
_FILES = {
    "pdf": (("application/pdf", "text/"), r"pdf|\bdocuments?\b|\bfiles?\b|input_file|file_data"),
    "images": (("image/",), r"image|\bvision|multi-?modal|content.{0,20} must be a string"),
    "audio": (("audio/",), r"audio"),
}


@dataclass(frozen=True)
class Refusal:
    fitted: Fitted
    error: ModelError
    text: str
    """What the provider said, in lower case."""
    may_route: bool

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None

    def rejects(self, pattern: str) -> bool:
        return self.says(pattern) and self.says(_REJECTION)

    def knew(self, subject: str) -> bool:
        return corrections.has(self.fitted.request, subject)

    def first_named(self, patterns: dict[str, str]) -> str | None:
        """Return the key whose pattern comes first. An error names the fault before the alternatives."""
        found = {match.start(): key for key, pattern in patterns.items() if (match := re.search(pattern, self.text))}
        return found[min(found)] if found else None


Reader = Callable[[Refusal], str | None]


def correction_for(error: ModelError, fitted: Fitted, *, may_route: bool) -> Decision | None:
    """Return the correction that the error calls for, if any. `may_route` allows a change of endpoint."""
    # OpenRouter keeps the provider's own words in `metadata`.
    parts = (error.details.get("param"), error.message, error.details.get("code"), error.details.get("metadata"))
    text = " ".join(without_echo(str(part)[:4000]) for part in parts if part).lower()
    refusal = Refusal(fitted, error, text, may_route)
    for read in _readers(error):
        if (subject := read(refusal)) and not refusal.knew(subject):
            reason = f"The provider rejected it: {shorten(error.message, 500)}"
            return Decision(action="self_correct", subject=subject, reason=reason)
    return None


def _readers(error: ModelError) -> tuple[Reader, ...]:
    if error.code == "context_overflow":
        return (_cap_fills_window, _files_fill_window)
    if error.code != "model_error" or error.details.get("code") == "tool_use_failed":
        return ()
    if error.status == 413:
        return (_files_too_large,)
    if error.status in (400, 422) or (error.kind == "stream" and not error.retryable):
        return _READERS
    if error.status in (404, 405, 501):  # OpenRouter answers 404 if none of its hosts takes a part of the request.
        return (_signatures, _tool_choice, _file, _endpoint)
    return (_local_server,) if error.status == 500 else ()


def _signatures(refusal: Refusal) -> str | None:
    messages, issuer = refusal.fitted.request.messages, refusal.fitted.issuer
    if refusal.says(_BAD_SIGNATURE) and any(message.opaque_for(issuer) for message in messages):
        return f"{SIGNATURES}:{len(messages)}"
    return None


def _missing_field(refusal: Refusal) -> str | None:
    """Gemini and DeepSeek need a field on earlier replies, also behind a gateway that hides whose model it is."""
    if refusal.fitted.endpoint == CHAT and refusal.says(r"missing|must be passed back"):
        return refusal.first_named({f"missing:{name}": name for name in ("thought_signature", "reasoning_content")})
    return None


def _one_tool(refusal: Refusal) -> str | None:
    """Send a refused tool's schema as words. If that is refused too, go on without the tool."""
    fitted = refusal.fitted
    sent = [tool.name for tool in fitted.request.tools]
    number = re.search(_TOOL_NUMBER, refusal.text)
    named = sent[int(number[1]) :][:1] if number else []
    quoted = re.findall(r"(?:schema for function|submit request because) \W([\w-]+)", refusal.text)
    named += [name for name in sent if name.lower() in quoted]
    if not named:
        return None
    if longest := re.search(r"function\.description.{0,80}maximum length (\d{3,6})", refusal.text):
        return f"description:{longest[1]}"
    name = fitted.renamings[named[0]].name if named[0] in fitted.renamings else named[0]
    if refusal.knew(f"schema:{name}") or refusal.knew(f"schema:{EVERY_TOOL}"):
        return f"tool:{name}"
    # Each tool costs a request, and there is a limit on those.
    return f"schema:{name if len(corrections.values(fitted.request, 'schema')) < _MOST_ODD_TOOLS else EVERY_TOOL}"


def _some_tool(refusal: Refusal) -> str | None:
    """Local servers refuse a schema without saying whose it is."""
    return f"schema:{EVERY_TOOL}" if refusal.fitted.request.tools and refusal.says(_SOME_SCHEMA) else None


def _endpoint(refusal: Refusal) -> str | None:
    fitted = refusal.fitted
    if fitted.endpoint == CHAT and fitted.request.tools and refusal.rejects(r"tools (with|and) reasoning"):
        return TOOLS_WITH_THINKING
    if not refusal.may_route or refusal.knew(NO_RESPONSES):
        return None
    if fitted.endpoint == CHAT:
        elsewhere = r"v1/responses|responses (api|endpoint)|chatcompletion operation|not accessible via the /chat"
        return NO_CHAT if refusal.says(elsewhere) else None
    no_model = refusal.says(r"model_not_found|deploymentnotfound|model .{0,200}(does not exist|not found)")
    no_path = refusal.error.status in (404, 405, 501) and not no_model
    refused = fitted.endpoint == RESPONSES and refusal.rejects(r"/responses|responses (api|endpoint)")
    return NO_RESPONSES if no_path or refused else None


def _cap(refusal: Refusal) -> str | None:
    sent = output_cap.sent(refusal.fitted.request, refusal.fitted.profile, refusal.fitted.endpoint)
    if sent is None or not refusal.says(_CAP):
        return None
    named = re.findall(_LIMIT, re.sub(r"(?<=\d),(?=\d{3}\b)", "", refusal.text))
    limits = [int(number) - bool(below or exclusive) for below, number, exclusive in named]
    if (lower := [limit for limit in limits if limit < sent]) and not refusal.says("budget_tokens"):
        return f"max_tokens:{max(lower)}"
    if refusal.fitted.endpoint != CHAT or corrections.values(refusal.fitted.request, "field"):
        return None
    name = output_cap.chat_field(refusal.fitted.request, refusal.fitted.profile)
    unknown = r"unsupported|unrecognized|unknown|unexpected|deprecated|not (support|permit|allow)"
    return f"field:{name}" if name in refusal.text and refusal.says(unknown) else None


def _cap_fills_window(refusal: Refusal) -> str | None:
    """Some hosts count the whole cap against the window. If it takes over half, a summary is the wrong cure."""
    sent = output_cap.sent(refusal.fitted.request, refusal.fitted.profile, refusal.fitted.endpoint)
    window = re.search(_WINDOW, refusal.text)
    if sent and window and sent > int(window[1]) // 2 and refusal.says(rf"\b{sent}\b"):
        return f"max_tokens:{max(int(window[1]) // output_cap.SHARE_OF_WINDOW, 1)}"
    return None


def _sampling(refusal: Refusal) -> str | None:
    sent = {name: rf"\b{name}(_sequences)?\b" for name in SAMPLING if name in refusal.fitted.request.options}
    return refusal.first_named(sent) if refusal.says(_REJECTION) else None


def _tool_choice(refusal: Refusal) -> str | None:
    forced = refusal.fitted.request.tool_choice not in ("auto", "none")
    return "tool_choice" if forced and refusal.rejects(r"tool.?choice|forced (tool|function)") else None


def _stream_options(refusal: Refusal) -> str | None:
    sent = refusal.fitted.endpoint == CHAT and refusal.fitted.request.options.get("stream", True)
    return "stream_options" if sent and refusal.says(r"stream_options|include_usage") else None


def _output_schema(refusal: Refusal) -> str | None:
    named = refusal.says(
        r"response.?(format|schema|mime)|text\.format|output_(config\.)?format|structured.outputs?|\bjson_schema"
        r"|grammar|schema is too complex|output_config: extra"
    )
    return "output_schema" if named and refusal.fitted.request.output_schema else None


def _thinking(refusal: Refusal) -> str | None:
    sent, profile = refusal.fitted.request.options.get("thinking"), refusal.fitted.profile
    if sent is None:
        return None
    if refusal.fitted.endpoint == MESSAGES and (subject := _thinking_type(refusal)):
        return subject
    if refusal.says(_BAD_SIGNATURE):  # It is about earlier thinking, which no setting changes.
        return None
    if not refusal.rejects(r"effort|\bthink(ing)?(\b|_?(level|budget|config))|\breasoning\b"):
        return None
    level = "none" if sent is False else sent
    named = [each for each in EFFORTS if refusal.says(rf"\b{each}\b")]
    lists = refusal.says(r"one of|(supported|valid|allowed) (values|levels|types)|(should|must) be|expected")
    listed = [each for each in named if each != level] if lists else []
    cannot_stop = sent is False and refusal.says(r"disabled|mandatory|budget|thinking mode")
    if listed or level in named or cannot_stop:
        left = [each for each in profile.efforts if each != level and (each in listed or not listed)]
        if left and level in profile.efforts:
            return f"efforts:{','.join(left)}"
    return "thinking"


def _thinking_type(refusal: Refusal) -> str | None:
    """Read the Messages format's errors about the type of thinking, which differs between versions of Claude."""
    sent, profile = refusal.fitted.request.options["thinking"], refusal.fitted.profile
    if sent is False:
        if not refusal.says("between_tools") or refusal.knew("thinking:between_tools"):
            return None
        return "thinking:between_tools" if profile.between_tools else "thinking:disabled"
    if refusal.says(r"expected .?thinking|must start with a thinking block"):
        return "thinking"
    if profile.hides_thinking and refusal.says(r"\bdisplay\b"):
        return "thinking:display"
    named = refusal.rejects(r"type\W{1,3}adaptive|tag .adaptive|adaptive thinking is")
    if named and not refusal.knew("thinking:adaptive"):
        return "thinking:budget" if type(sent) is int else "thinking:adaptive"
    return None


def _file(refusal: Refusal) -> str | None:
    types = {media.media_type for message in refusal.fitted.request.messages for media in message.media}
    sent = {fact: words for fact, (prefix, words) in _FILES.items() if any(each.startswith(prefix) for each in types)}
    # A tool's schema can have a parameter called "file" or "image".
    fact = None if refusal.says(r"schema|\btools[.\[]\d") else refusal.first_named(sent)
    return _suspect_images(refusal) if fact == "images" and not refusal.says(_TAKES_NO_IMAGES) else fact


def _suspect_images(refusal: Refusal) -> str:
    """Name the images that may be the bad one. It stays in the history, and must not hide every later image."""
    messages = [each for each in refusal.fitted.request.messages if any(m.kind == "image" for m in each.media)]
    *earlier, latest = ({fingerprint(m) for m in each.media if m.kind == "image"} for each in messages)
    # Images before a tool's were accepted a step ago. Those of an earlier turn may have been refused then too.
    suspects = [] if messages[-1] is refusal.fitted.request.messages[-1] and messages[-1].role == "tool" else earlier
    return f"images:{','.join(sorted(set().union(*suspects) - latest or latest))}"


def _files_too_large(refusal: Refusal) -> str | None:
    load = refusal.fitted.file_load
    if load.bytes > load.characters:
        return f"file_bytes:{load.bytes // 2}" if _files_are_to_blame(refusal, load.bytes) else None
    return _files_fill_window(refusal)


def _files_fill_window(refusal: Refusal) -> str | None:
    load = refusal.fitted.file_load
    return f"file_tokens:{load.tokens // 2}" if _files_are_to_blame(refusal, load.characters) else None


def _files_are_to_blame(refusal: Refusal, size: int) -> bool:
    """Whether the files are much of the request, or there is no reply that a summary could replace."""
    messages = refusal.fitted.request.messages
    is_much = size * 2 >= sum(len(each.text) for each in messages)
    return size > 0 and (is_much or all(each.role != "assistant" for each in messages))


def _local_server(refusal: Refusal) -> str | None:
    """llama.cpp and Ollama answer 500 when their model cannot see, or its template refuses a level or a schema."""
    if refusal.says(r"input is not supported|required for image input"):
        return _file(refusal)
    return _thinking(refusal) if refusal.says("unexpected reasoning effort") else _some_tool(refusal)


# The first to answer wins, so a reader that needs exact words comes before one that needs only a topic.
_READERS: tuple[Reader, ...] = (
    _signatures,
    _one_tool,
    _missing_field,
    _endpoint,
    _cap,
    _sampling,
    _tool_choice,
    _stream_options,
    _output_schema,
    _some_tool,
    _thinking,
    _file,
)
