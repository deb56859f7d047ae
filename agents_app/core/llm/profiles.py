"""What each model accepts, as rules for each family of models.

An unknown later version gets the family's newest rule, which is its most cautious.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from .options import EFFORTS
from .types import CHAT, MESSAGES, RESPONSES

When = Literal["always", "without_thinking", "never"]
Rule = dict[str, Any]
Version = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What one model accepts. The defaults are for an unknown model, which is sent whatever the agent asks for."""

    provider: str
    vendor: str = ""
    model: str = ""
    endpoint: str = CHAT
    thinking: Literal["none", "budget", "effort", "adaptive"] = "effort"
    efforts: tuple[str, ...] = EFFORTS
    """The levels that it takes. "none" among them means that thinking can be switched off."""
    thinks_by_default: bool = False
    between_tools: bool = False
    """Whether "none" is sent as the Messages format's `between_tools`, because the model refuses `disabled`."""
    hides_thinking: bool = False
    """Whether its thinking comes back empty on the Messages format, unless a summary is asked for."""
    temperature: When = "always"
    forced_tool: When = "always"
    stop: bool = True
    system_role: bool = True
    structured_output: bool = False
    audio: bool = False
    images: bool = True
    pdf: bool = False
    """Whether it takes a PDF as a file. Otherwise it gets the extracted text."""
    tools_need_responses: bool = False
    """Whether tools and thinking together are refused on Chat Completions."""
    context_size: int | None = None
    max_output_tokens: int | None = None
    input_price: Decimal | None = None
    """US dollars per million tokens. If unset, the prices come from genai-prices."""
    output_price: Decimal | None = None
    cache_read_price: Decimal | None = None
    cache_write_price: Decimal | None = None


_LEVELS = ("low", "medium", "high")
_UP_TO_MAX = (*_LEVELS, "xhigh", "max")
_NO_THINKING: Rule = {"thinking": "none"}
_TEXT_ONLY: Rule = {"images": False, "pdf": False}

_CLAUDE_BUDGET: Rule = {
    "thinking": "budget",
    "efforts": ("none", *_LEVELS),
    "temperature": "without_thinking",
    "forced_tool": "without_thinking",
    "pdf": True,
    "max_output_tokens": 64_000,
}
_CLAUDE_4_6: Rule = {
    "thinking": "adaptive",
    "efforts": ("none", *_LEVELS, "max"),
    "temperature": "without_thinking",
    "structured_output": True,
    "pdf": True,
    "max_output_tokens": 128_000,
}
_CLAUDE_4_7: Rule = {**_CLAUDE_4_6, "efforts": ("none", *_UP_TO_MAX), "temperature": "never", "hides_thinking": True}
_CLAUDE_5: Rule = {**_CLAUDE_4_7, "thinks_by_default": True}
_CLAUDE_NEWEST: Rule = {**_CLAUDE_5, "efforts": _UP_TO_MAX, "forced_tool": "never"}

_GPT_4O: Rule = {**_NO_THINKING, "structured_output": True, "pdf": True, "max_output_tokens": 16_384}
_GPT_REASONING: Rule = {
    "efforts": _LEVELS,
    "thinks_by_default": True,
    "temperature": "never",
    "stop": False,
    "structured_output": True,
    "pdf": True,
    "max_output_tokens": 128_000,
}
_GPT_5_1: Rule = {
    **_GPT_REASONING,
    "efforts": ("none", *_LEVELS),
    "thinks_by_default": False,
    "temperature": "without_thinking",
}
_GPT_5_2: Rule = {**_GPT_5_1, "efforts": ("none", *_LEVELS, "xhigh")}
_GPT_5_4: Rule = {**_GPT_5_2, "tools_need_responses": True}
_GPT_5_5: Rule = {**_GPT_5_4, "thinks_by_default": True, "endpoint": RESPONSES}
_GPT_ON_RESPONSES: Rule = {**_GPT_REASONING, "tools_need_responses": True, "endpoint": RESPONSES}

_GEMINI_THINKING: Rule = {"efforts": _LEVELS, "thinks_by_default": True, "pdf": True, "max_output_tokens": 65_536}

# Each rule holds from its version up to the next one listed.
_CLAUDE: list[tuple[Version, Rule]] = [
    ((0, 0), {**_NO_THINKING, "max_output_tokens": 4096}),
    ((3, 5), {**_NO_THINKING, "pdf": True, "max_output_tokens": 8192}),
    ((3, 7), _CLAUDE_BUDGET),
    ((4, 5), {**_CLAUDE_BUDGET, "structured_output": True}),
    ((4, 6), _CLAUDE_4_6),
    ((4, 7), _CLAUDE_4_7),
    ((5, 0), _CLAUDE_5),
    ((5, 1), _CLAUDE_NEWEST),
]
_GPT: list[tuple[Version, Rule]] = [
    ((0, 0), {**_NO_THINKING, **_TEXT_ONLY}),
    ((4, 1), {**_GPT_4O, "max_output_tokens": 32_768}),
    ((5, 0), {**_GPT_REASONING, "efforts": ("minimal", *_LEVELS)}),
    ((5, 1), _GPT_5_1),
    ((5, 2), _GPT_5_2),
    ((5, 4), _GPT_5_4),
    ((5, 5), _GPT_5_5),
    ((5, 7), {**_GPT_ON_RESPONSES, "efforts": (*_LEVELS, "xhigh")}),
    ((6, 0), {**_GPT_ON_RESPONSES, "efforts": _UP_TO_MAX}),
]
_GEMINI_PRO: list[tuple[Version, Rule]] = [
    ((0, 0), {**_NO_THINKING, "pdf": True, "max_output_tokens": 8192}),
    ((2, 5), {**_GEMINI_THINKING, "efforts": ("minimal", *_LEVELS)}),
    ((3, 0), {**_GEMINI_THINKING, "efforts": ("low", "high")}),
    ((3, 1), _GEMINI_THINKING),
    ((4, 0), {**_GEMINI_THINKING, "max_output_tokens": None}),
]
_GEMINI_FLASH: list[tuple[Version, Rule]] = [
    _GEMINI_PRO[0],
    ((2, 5), {**_GEMINI_THINKING, "efforts": ("none", "minimal", *_LEVELS)}),
    ((3, 0), {**_GEMINI_THINKING, "efforts": ("minimal", *_LEVELS)}),
    ((3, 7), _GEMINI_THINKING),
    _GEMINI_PRO[-1],
]
# At most two digits in each part, so that a date is not read as a version.
_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?![\dk]))?")
# Gateways, clouds and fine-tunes wrap the name: "anthropic/claude-...", "us.openai.gpt-...", "ft:gpt-4o:...".
_WRAPPER = re.compile(r"^(.*/)?(ft:|([a-z-]+\.)?(anthropic|openai|google)\.)?")
_OPENAI_NAME = re.compile(r"o\d|(chat)?gpt-(\d|audio)")


@lru_cache(maxsize=256)
def builtin_profile(provider: str, vendor: str, model: str) -> Profile:
    name = _bare_name(model)
    rule = {**_family_rule(name), **_host_rule(vendor, name)}
    if vendor == "anthropic":
        rule = {"thinking": "budget", **rule, "endpoint": MESSAGES}
    elif vendor != "openai":
        # Other providers get Chat Completions. An output schema is not sent, because they may ignore it or stop calling
        # tools.
        rule |= {"endpoint": CHAT, "structured_output": False}
        # An unknown host may pass requests on to OpenAI as they are. OpenRouter and LiteLLM pick the endpoint there.
        if vendor != "compatible":
            rule["tools_need_responses"] = False
    # Only these convert a PDF for the model. Gemini's compatible endpoint has no part for files.
    if vendor not in ("openrouter", "litellm", _maker(name)):
        rule["pdf"] = False
    rule["audio"] = vendor != "anthropic" and ("audio" in name or name.startswith("gemini"))
    return Profile(provider=provider, vendor=vendor, model=model, **rule)


def is_reasoning_gpt(model: str) -> bool:
    name = _bare_name(model)
    return _maker(name) == "openai" and (name[0] == "o" or _version(name) >= (5, 0))


def _bare_name(model: str) -> str:
    return _WRAPPER.sub("", model.lower(), count=1).replace("gpt-35", "gpt-3.5").replace("gpt-41", "gpt-4.1")


def _maker(name: str) -> str | None:
    if "claude" in name:
        return "anthropic"
    return "openai" if _OPENAI_NAME.match(name) else None


def _family_rule(name: str) -> Rule:
    if "claude" in name:
        return _claude_rule(name.partition("claude")[2])
    if re.match(r"o\d", name):
        return _o_series_rule(name)
    if name.startswith(("gpt-4o", "chatgpt-4o", "gpt-audio")):
        return _NO_THINKING if "audio" in name else _GPT_4O
    if re.match(r"gpt-\d", name):
        return _gpt_rule(name)
    if name.startswith("gpt-oss"):
        return {"efforts": _LEVELS, "thinks_by_default": True, **_TEXT_ONLY}
    if name.startswith("gemini"):
        return _by_version(_GEMINI_FLASH if "flash" in name else _GEMINI_PRO, name)
    return {}


def _host_rule(vendor: str, name: str) -> Rule:
    """Return what depends on who serves the model."""
    if vendor == "deepseek":
        return {
            "efforts": ("none", *_UP_TO_MAX),
            "forced_tool": "always" if name == "deepseek-chat" else "never",
            "images": "flash" in name or "vision" in name,
        }
    if vendor == "groq" and name.startswith("llama"):
        return {**_NO_THINKING, "images": name.startswith("llama-4") or "vision" in name}
    if vendor == "groq" and name.startswith("qwen3-"):
        return {"efforts": ("none",), "thinks_by_default": True, **_TEXT_ONLY}
    if vendor == "ollama" and not _family_rule(name):
        return {"efforts": ("none", *_LEVELS)}
    return {}


def _claude_rule(name: str) -> Rule:
    if "fable" in name or "mythos" in name:
        return _CLAUDE_NEWEST
    rule, version = _by_version(_CLAUDE, name), _version(name)
    if "opus" in name and (4, 0) <= version < (4, 5):
        return {**rule, "max_output_tokens": 32_000}
    if version >= (5, 5) and ("sonnet" in name or "haiku" in name):
        return {**rule, "efforts": ("none", *_UP_TO_MAX), "between_tools": "sonnet" in name}
    return rule


def _o_series_rule(name: str) -> Rule:
    rule = {**(_GPT_ON_RESPONSES if "-pro" in name else _GPT_REASONING), "max_output_tokens": 100_000}
    if name.startswith(("o1-mini", "o1-preview")):
        return {**rule, **_NO_THINKING, **_TEXT_ONLY, "system_role": False, "structured_output": False}
    return {**rule, **_TEXT_ONLY} if name.startswith("o3-mini") else rule


def _gpt_rule(name: str) -> Rule:
    rule, version = _by_version(_GPT, name), _version(name)
    words = re.split(r"[^a-z]+", name)  # A deployment may be called "gpt-5-prod" or "gpt-5-chatbot".
    if "pro" in words:
        efforts = ("medium", "high", "xhigh") if version >= (5, 2) else ("high",)
        return {**_GPT_ON_RESPONSES, "efforts": efforts, "max_output_tokens": None}
    if "-codex" in name:
        return {**_GPT_ON_RESPONSES, "efforts": (*_LEVELS, "xhigh") if version >= (5, 2) or "-max" in name else _LEVELS}
    if "chat" in words:
        return {**rule, **_GPT_REASONING, "thinking": "none", "max_output_tokens": 16_384}
    if name.startswith(("gpt-4-turbo", "gpt-4-vision")):
        return {**rule, "images": True}
    if name.startswith(("gpt-6-sol", "gpt-6-luna", "gpt-6.1-terra")):
        return {**rule, "efforts": ("none", *_UP_TO_MAX)}
    return rule


def _by_version(rules: list[tuple[Version, Rule]], name: str) -> Rule:
    version = _version(name)
    return next(rule for since, rule in reversed(rules) if version >= since)


def _version(name: str) -> Version:
    """A name without a version, such as "gemini-pro-latest", counts as the newest."""
    match = _VERSION.search(name)
    return (int(match[1]), int(match[2] or 0)) if match else (99, 0)
