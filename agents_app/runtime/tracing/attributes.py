"""What spans say, in OpenTelemetry's GenAI conventions. None of it is text from a user, a model or a tool."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ... import conf
from ...core.jsonvalues import JSONObject
from ...core.llm.clouds.settings import AZURE, BEDROCK, VERTEX
from ...core.llm.providers import Provider
from ...core.memory import ActionStep, ReplyStep
from ...models import Run

Attributes = dict[str, Any]

_OPERATION = "gen_ai.operation.name"
_SUBJECTS = {"invoke_agent": "gen_ai.agent.name", "chat": "gen_ai.request.model", "execute_tool": "gen_ai.tool.name"}
_CLOUDS = {AZURE: "azure.ai.openai", BEDROCK: "aws.bedrock", VERTEX: "gcp.vertex_ai"}
_VENDORS = {"gemini": "gcp.gemini"}
_OPTIONS = {"max_tokens": int, "seed": int, "temperature": float, "top_p": float}
_FINISH_REASONS = {"end": "stop", "refusal": "content_filter", "invalid": "error"}
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


def span_name(attributes: Attributes) -> str:
    operation = attributes[_OPERATION]
    return f"{operation} {attributes[_SUBJECTS[operation]]}"


def of_agent(run: Run) -> Attributes:
    provider = conf.providers().get(run.provider)
    return _of_run(run, "invoke_agent") | {
        "gen_ai.agent.version": run.version_id,
        "gen_ai.provider.name": _provider_name(provider) if provider else run.provider,
        "gen_ai.request.model": run.model,
    }


def of_ended_run(run: Run) -> Attributes:
    return of_agent(run) | _given(
        {
            "gen_ai.usage.input_tokens": run.input_tokens,
            "gen_ai.usage.output_tokens": run.output_tokens,
            "agents.cost": None if run.cost is None else float(run.cost),
            "agents.run.status": str(run.status),
            "agents.run.shadow": str(run.shadow) or None,
            "agents.run.origin": run.origin_id and str(run.origin_id),
        }
    )


def of_request(run: Run, provider: Provider, model: str, options: JSONObject) -> Attributes:
    found = _of_run(run, "chat") | {"gen_ai.provider.name": _provider_name(provider), "gen_ai.request.model": model}
    for name, kind in _OPTIONS.items():
        if isinstance(options.get(name), int | float):
            found[f"gen_ai.request.{name}"] = kind(options[name])
    with suppress(ValueError):  # The request itself reports a bad URL.
        if (url := urlsplit(provider.base_url)).hostname:
            found |= {"server.address": url.hostname, "server.port": url.port or (80 if url.scheme == "http" else 443)}
    return found


def of_reply(step: ReplyStep) -> Attributes:
    usage = step.usage
    return _given(
        {
            "gen_ai.response.finish_reasons": [finish_reason(step)],
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens + usage.unlisted_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "agents.cost": None if usage.cost is None else float(usage.cost),
        }
    )


def finish_reason(step: ReplyStep) -> str:
    if step.stop == "end" and isinstance(step, ActionStep) and step.tool_calls:
        return "tool_call"
    return _FINISH_REASONS.get(step.stop, step.stop)


def of_call(run: Run, tool: str, call_id: object, attempt: int) -> Attributes:
    """`call_id` is the row's id. The one that the model gave is the model's text."""
    return _of_run(run, "execute_tool") | {
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": str(call_id),
        "agents.call.attempt": attempt,
    }


def error_type(code: str) -> str:
    """Tools and providers choose their own codes, so one could be a sentence."""
    return code if _CODE.fullmatch(code) and conf.secrets().redact(code) == code else "_OTHER"


def _of_run(run: Run, operation: str) -> Attributes:
    own = {_OPERATION: operation, "gen_ai.agent.name": run.agent, "agents.run.id": str(run.pk)}
    return own | _given({"gen_ai.conversation.id": run.thread or None})


def _provider_name(provider: Provider) -> str:
    if provider.cloud:
        return _CLOUDS[provider.cloud.name]
    return provider.name if provider.vendor == "compatible" else _VENDORS.get(provider.vendor, provider.vendor)


def _given(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
