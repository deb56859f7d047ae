"""What each model accepts, as rules for each family of models.

An unknown later version gets the family's newest rule, which is its most cautious.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from .options import EFFORTS
from .types import CHAT, MESSAGES, RESPONSES

When = Literal["always", "without_thinking", "never"]
Rule = dict[str, Any]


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
    input_price: Decimal | None = None
    """US dollars per million tokens. If unset, the prices come from genai-prices."""
    output_price: Decimal | None = None
    cache_read_price: Decimal | None = None
    cache_write_price: Decimal | None = None


_LEVELS = ("low", "medium", "high")
_NO_THINKING: Rule = {"thinking": "none"}

_CLAUDE_BUDGET: Rule = {
    "thinking": "budget",
    "efforts": ("none", *_LEVELS),
    "temperature": "without_thinking",
    "forced_tool": "without_thinking",
}
_CLAUDE_4_6: Rule = {
    "thinking": "adaptive",
    "efforts": ("none", *_LEVELS, "max"),
    "temperature": "without_thinking",
    "structured_output": True,
}
_CLAUDE_4_7: Rule = {**_CLAUDE_4_6, "efforts": ("none", *_LEVELS, "xhigh", "max"), "temperature": "never"}
_CLAUDE_NEWEST: Rule = {**_CLAUDE_4_7, "efforts": (*_LEVELS, "max"), "forced_tool": "never"}

_GPT_REASONING: Rule = {
    "efforts": _LEVELS,
    "thinks_by_default": True,
    "temperature": "never",
    "stop": False,
    "structured_output": True,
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
_GPT_NEWEST: Rule = {**_GPT_REASONING, "tools_need_responses": True, "endpoint": RESPONSES}

# Each rule holds from its version up to the next one listed.
_CLAUDE: list[tuple[tuple[int, int], Rule]] = [
    ((0, 0), _NO_THINKING),
    ((3, 7), _CLAUDE_BUDGET),
    ((4, 5), {**_CLAUDE_BUDGET, "structured_output": True}),
    ((4, 6), _CLAUDE_4_6),
    ((4, 7), _CLAUDE_4_7),
    ((5, 1), _CLAUDE_NEWEST),
]
_GPT: list[tuple[tuple[int, int], Rule]] = [
    ((0, 0), _NO_THINKING),
    ((4, 1), {**_NO_THINKING, "structured_output": True}),
    ((5, 0), {**_GPT_REASONING, "efforts": ("minimal", *_LEVELS)}),
    ((5, 1), _GPT_5_1),
    ((5, 2), _GPT_5_2),
    ((5, 4), _GPT_5_4),
    ((5, 5), _GPT_5_5),
    ((5, 7), _GPT_NEWEST),
]
# At most two digits in each part, so that a date is not read as a version.
_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")


def builtin_profile(provider: str, vendor: str, model: str) -> Profile:
    # Gateways and fine-tunes wrap the name: "anthropic/claude-...", "us.anthropic.claude-...", "ft:gpt-4o:...".
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    rule = dict(_family_rule(name))
    if vendor == "anthropic":
        rule = {"thinking": "budget", **rule, "endpoint": MESSAGES}
    elif vendor != "openai":
        # Other providers get Chat Completions. An output schema is not sent, because they may ignore it or stop calling
        # tools.
        rule |= {"endpoint": CHAT, "tools_need_responses": False, "structured_output": False}
    if vendor == "deepseek":
        rule["forced_tool"] = "always" if name == "deepseek-chat" else "never"
    rule["audio"] = vendor != "anthropic" and ("audio" in name or name.startswith("gemini"))
    return Profile(provider=provider, vendor=vendor, model=model, **rule)


def _family_rule(name: str) -> Rule:
    if "claude" in name:
        newest_line = "fable" in name or "mythos" in name
        return _CLAUDE_NEWEST if newest_line else _by_version(_CLAUDE, name.partition("claude")[2])
    if re.match(r"o\d", name):
        first = name.startswith(("o1-mini", "o1-preview"))
        early = {"thinking": "none", "system_role": False, "structured_output": False} if first else {}
        return _GPT_NEWEST if "-pro" in name else {**_GPT_REASONING, **early}
    if name.startswith(("gpt-4o", "chatgpt-4o", "gpt-audio")):
        return {**_NO_THINKING, "structured_output": "audio" not in name}
    if re.match(r"gpt-\d", name):
        return _gpt_rule(name)
    return {}


def _gpt_rule(name: str) -> Rule:
    rule = _by_version(_GPT, name.replace("gpt-35", "gpt-3.5"))
    if "-pro" in name or "-codex" in name:
        return _GPT_NEWEST
    if "-chat" in name:
        return {**rule, **_GPT_REASONING, "thinking": "none"}
    return rule


def _by_version(rules: list[tuple[tuple[int, int], Rule]], name: str) -> Rule:
    match = _VERSION.search(name)
    if not match:
        return rules[-1][1]
    version = (int(match[1]), int(match[2] or 0))
    return next(rule for since, rule in reversed(rules) if version >= since)
