"""Fits a request to what its model accepts, and records each change as a Decision."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ConfigurationError
from . import corrections, thinking
from .fitting import context_window
from .fitting.file_limits import Load
from .fitting.files import fit_files
from .fitting.history import fit_history
from .fitting.output_schema import native_schema
from .fitting.tools import Renamings, dialect_of, fit_tools
from .profiles import Profile, When
from .types import CHAT, MESSAGES, RESPONSES, Decision, Message, Request

_NOT_IN_FORMAT = {
    CHAT: (),
    RESPONSES: (
        "top_k",
        "stop",
        "seed",
        "presence_penalty",
        "frequency_penalty",
        "logit_bias",
        "logprobs",
        "prediction",
    ),
    MESSAGES: ("seed", "presence_penalty", "frequency_penalty"),
}
_LIKE_TEMPERATURE = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")


@dataclass(frozen=True, kw_only=True)
class Fitted:
    request: Request
    profile: Profile
    endpoint: str
    issuer: str
    decisions: tuple[Decision, ...]
    renamings: Renamings = field(default_factory=dict)
    """How to read the calls of the tools that were sent with aliases."""
    file_load: Load = field(default_factory=Load)


def normalize(request: Request, profile: Profile, endpoints: tuple[str, ...], *, routing: bool) -> Fitted:
    """Fit the request to the profile. `endpoints` are the formats that the model class supports, default first."""
    request, profile = corrections.corrected(request, profile)
    if not profile.context_size and (size := context_window.stated_size(profile.vendor, request.options)):
        profile = replace(profile, context_size=size)
    return _Normalizer(request, profile, endpoints, routing).fit()


class _Normalizer:
    def __init__(self, request: Request, profile: Profile, endpoints: tuple[str, ...], routing: bool) -> None:
        self.request, self.profile, self.endpoints, self.routing = request, profile, endpoints, routing
        self.options = {key: value for key, value in request.options.items() if value is not None}
        self.endpoint = endpoints[0]
        self.decisions: list[Decision] = []
        self._names = (profile.provider, profile.vendor)

    def fit(self) -> Fitted:
        self._fit_max_tokens()
        self._fit_thinking()
        self._choose_endpoint()
        self._fit_tools()
        issuer = f"{self.profile.provider}/{self.endpoint}/{self.profile.model}"
        self._resolve_thinking_conflicts(issuer)
        self._fit_sampling()
        self._fit_tool_choice()
        self._fit_output_schema()
        file_load = self._fit_messages()
        request, renamings, rewritten = fit_tools(self.request, dialect_of(self.profile, self.endpoint))
        self.decisions += [*rewritten, *context_window.warnings(request, self.profile)]
        return Fitted(
            request=replace(request, options=self.options),
            profile=self.profile,
            endpoint=self.endpoint,
            issuer=issuer,
            decisions=tuple(self.decisions),
            renamings=renamings,
            file_load=file_load,
        )

    @property
    def _thinks(self) -> bool:
        return thinking.is_on(self.options.get("thinking"), self.profile)

    @property
    def _needs_responses(self) -> bool:
        return bool(self.request.tools) and self._thinks and self.profile.tools_need_responses

    def _decide(self, action: Any, subject: str, reason: str) -> None:
        self.decisions.append(Decision(action=action, subject=subject, reason=reason))

    def _drop(self, option: str, reason: str) -> None:
        if self.options.pop(option, None) is not None:
            self._decide("drop_parameter", option, reason)

    def _allowed(self, when: When) -> bool:
        return when == "always" or (when == "without_thinking" and not self._thinks)

    def _fit_max_tokens(self) -> None:
        most = self.profile.max_output_tokens
        if most and self.options.get("max_tokens", 0) > most:
            self.options["max_tokens"] = most
            self._decide("translate", "max_tokens", f"{self.profile.model} writes at most {most:,} tokens.")

    def _fit_thinking(self) -> None:
        value, reason = thinking.translate(
            self.options.pop("thinking", None),
            self.profile,
            takes_budget=self.endpoint == MESSAGES,
            max_tokens=self.options.get("max_tokens", self.profile.max_output_tokens or None),
        )
        if value is not None:
            self.options["thinking"] = value
        if reason:
            self._decide("drop_parameter" if value is None else "translate", "thinking", reason)

    def _choose_endpoint(self) -> None:
        if stated := self.options.get("endpoint"):
            if stated not in self.endpoints:
                raise ConfigurationError(
                    f'The provider "{self.profile.provider}" has no endpoint "{stated}". '
                    f"Choose from: {', '.join(self.endpoints)}."
                )
            self.endpoint = stated
        elif self.routing and RESPONSES in self.endpoints and (reason := self._reason_to_route()):
            self.endpoint = RESPONSES
            self._decide("route", RESPONSES, reason)

    def _reason_to_route(self) -> str:
        if corrections.has(self.request, corrections.NO_RESPONSES):
            return ""
        if self._needs_responses:
            return f"{self.profile.model} takes tools together with thinking only on Responses."
        if self.profile.endpoint == RESPONSES:
            return f"The profile of {self.profile.model} prefers Responses."
        chat, responses = self._usable(CHAT), self._usable(RESPONSES)
        # Only OpenAI is sure to have Responses. For another provider, a tool's `compatible_with` must say that it does.
        named = any(
            RESPONSES in ends
            for t in self.request.tools
            for name, ends in t.compatibility.allowed
            if name in self._names
        )
        if (named or self.profile.vendor == "openai") and len(responses) > len(chat):
            return f"These tools work only on Responses: {', '.join(sorted(responses - chat))}."
        return ""

    def _usable(self, endpoint: str) -> set[str]:
        return {tool.name for tool in self.request.tools if tool.compatibility.allows(self.profile, endpoint)}

    def _fit_tools(self) -> None:
        usable = self._usable(self.endpoint)
        for tool in self.request.tools:
            if tool.name not in usable:
                self._decide("drop_tool", tool.name, f"It does not work on {self.profile.provider} ({self.endpoint}).")
            elif corrections.has(self.request, f"tool:{tool.name}"):
                usable.remove(tool.name)
                self._decide("drop_tool", tool.name, f"{self.profile.provider} refused it, even without its schema.")
        self.request = replace(self.request, tools=tuple(t for t in self.request.tools if t.name in usable))

    def _resolve_thinking_conflicts(self, issuer: str) -> None:
        if self.endpoint == CHAT and self._needs_responses:
            reason = f"{self.profile.model} refuses tools together with thinking on Chat Completions."
            if "none" in self.profile.efforts:
                self.options["thinking"] = False
                self._decide("translate", "thinking", f"{reason} Thinking was switched off.")
            else:
                self._drop("thinking", reason)
        if type(self.options.get("thinking")) is not int:
            return
        messages, unsigned = self.request.messages, corrections.unsigned_messages(self.request)
        if any(message.calls and message.issuer != issuer for message in messages):
            self._drop("thinking", "Another model began this tool loop, so it has no signed thinking to continue.")
        elif unsigned and not any(message.role == "user" for message in messages[unsigned - 1 :]):
            self._drop("thinking", "This tool loop's signed thinking was refused, so there is none to continue.")

    def _fit_sampling(self) -> None:
        model = self.profile.model
        if not self._allowed(self.profile.temperature):
            condition = " while it thinks" if self.profile.temperature == "without_thinking" else ""
            for option in _LIKE_TEMPERATURE:
                self._drop(option, f"{model} does not take it{condition}.")
        if not self.profile.stop:
            self._drop("stop", f"{model} does not take it.")
        for option in _NOT_IN_FORMAT[self.endpoint]:
            self._drop(option, f"The {self.endpoint} format does not have it.")
        if self.profile.vendor == "openai":
            self._drop("top_k", "OpenAI does not take it.")
        if self.endpoint == MESSAGES and self.options.get("temperature", 0) > 1:
            self.options["temperature"] = 1
            self._decide("translate", "temperature", "The highest that this format takes is 1.")

    def _fit_tool_choice(self) -> None:
        choice = self.request.tool_choice
        if choice == "auto":
            choice = self.options.get("tool_choice", choice)
            # Stop forcing the tool once it has been called. Otherwise the model would call it for ever.
            calls = (call for message in self.request.messages for call in message.calls)
            if choice != "auto" and any(call.name == choice for call in calls):
                choice = "auto"
        if choice not in ("auto", "none"):
            offered = {tool.name for tool in self.request.tools}
            if not self._allowed(self.profile.forced_tool):
                choice = "auto"
                self._decide("drop_parameter", "tool_choice", f"{self.profile.model} cannot be forced to call a tool.")
            elif not offered or choice not in {"required", *offered}:
                choice = "auto"
                self._decide("drop_parameter", "tool_choice", "The forced tool is not on offer.")
        self.request = replace(self.request, tool_choice=choice)

    def _fit_output_schema(self) -> None:
        if (asked := self.request.output_schema) is None:
            return
        schema = native_schema(asked, self.endpoint) if self.profile.structured_output else None
        if schema is None:
            self._decide(
                "drop_parameter", "output_schema", f"{self.profile.model} cannot enforce it, so it is checked here."
            )
        self.request = replace(self.request, output_schema=schema)

    def _fit_messages(self) -> Load:
        messages, decisions, file_load = fit_files(self.request, self.profile, self.endpoint)
        self.decisions += decisions
        if self.request.instructions and not self.profile.system_role:
            messages = (Message(role="user", text=self.request.instructions), *messages)
            self.request = replace(self.request, instructions="")
            self._decide("translate", "instructions", f"{self.profile.model} has no system role.")
        messages, decisions = fit_history(messages, self.profile.model, self.endpoint)
        self.decisions += decisions
        self.request = replace(self.request, messages=messages)
        return file_load
