"""The JSON that the API takes and gives."""

from typing import Any

from rest_framework import serializers

from ..connectors.tools import build_tool
from ..core.backend import Backend
from ..core.errors import ConfigurationError, suggest
from ..core.jsonvalues import JSONObject
from ..core.llm.options import PORTABLE
from ..models import AgentDefinition, Approval, DelegationBackend, Event, ModelCall, Run, Step, ToolCall, ToolDefinition
from ..runtime import definitions


def _usage(source: Any, prefix: str = "") -> JSONObject:
    cost = getattr(source, f"{prefix}cost")
    tokens = {name: getattr(source, prefix + name) for name in ("input_tokens", "output_tokens")}
    return {**tokens, "cost": None if cost is None else float(cost)}


def _error(source: Run | ToolCall | ModelCall) -> JSONObject | None:
    return {"code": source.error_code, "message": source.error_message} if source.error_code else None


class _Input(serializers.Serializer[Any]):
    def to_internal_value(self, data: Any) -> Any:
        for key in data.keys() - self.fields.keys() if isinstance(data, dict) else ():
            if data[key] is not None:
                raise serializers.ValidationError({key: f"Unknown field. {suggest(key, self.fields)}"})
        return super().to_internal_value(data)


class _Text(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise serializers.ValidationError("Must be a string.")
        return data


class StartInput(_Input):
    agent = _Text()
    task = _Text(default="", allow_blank=True, trim_whitespace=False)
    thread = _Text(default=None, allow_null=True)
    inputs = serializers.DictField(default=None, allow_null=True)
    backend = serializers.JSONField(default=None, allow_null=True)
    budget = serializers.DictField(default=None, allow_null=True)

    def validate_backend(self, value: Any) -> Any:
        # A provider's own options can switch on its paid features, so only a definition may hold them.
        for key in Backend.build(value).options.keys() - {*PORTABLE, "model", "endpoint"}:
            raise serializers.ValidationError(
                f'"{key}" cannot be set in a request. Save it in a backend, and name that.'
            )
        return value


class ResumeInput(_Input):
    note = _Text(default="", allow_blank=True, max_length=10_000)
    budget = serializers.DictField(default=None, allow_null=True)


class DecisionInput(_Input):
    decision = serializers.ChoiceField(["approve", "deny", "retry", "resolve"])
    arguments = serializers.DictField(default=None, allow_null=True)
    result = serializers.JSONField(required=False, allow_null=True)
    note = _Text(default="", allow_blank=True, max_length=10_000)


class RunOutput(serializers.ModelSerializer[Run]):
    parent = serializers.UUIDField(source="parent_id")  # type: ignore[assignment]
    root = serializers.UUIDField(source="root_id")  # type: ignore[assignment]

    class Meta:
        model = Run
        fields = [
            "id",
            "agent",
            "status",
            "task",
            "inputs",
            "output",
            "provider",
            "model",
            "parent",
            "root",
            "created_at",
            "finished_at",
        ]

    def to_representation(self, instance: Run) -> JSONObject:
        url = instance.get_absolute_url()
        request = self.context.get("request")
        return {
            **super().to_representation(instance),
            "waiting_for": instance.waiting_for or None,
            "error": _error(instance),
            "thread": instance.thread or None,
            "files": instance.files,
            "usage": _usage(instance),
            "total_usage": _usage(instance, "total_"),
            "url": (request.build_absolute_uri(url) if request else url) if url else None,
        }


class CallOutput(serializers.ModelSerializer[ToolCall]):
    arguments = serializers.JSONField(source="effective_arguments")

    class Meta:
        model = ToolCall
        fields = ["id", "name", "arguments", "status", "result", "attempts", "late_outcome"]

    def to_representation(self, instance: ToolCall) -> JSONObject:
        child = getattr(instance, "child_run", None)
        return {**super().to_representation(instance), "error": _error(instance), "child_run": child and str(child.pk)}


class StepOutput(serializers.ModelSerializer[Step]):
    tool_calls = CallOutput(many=True)

    class Meta:
        model = Step
        fields = ["number", "kind", "prompt", "thinking", "decisions", "tool_calls", "created_at"]

    def to_representation(self, instance: Step) -> JSONObject:
        code = {
            "code": instance.code or None,
            "observation": getattr(getattr(instance, "observation", None), "text", None),
        }
        usage = _usage(getattr(instance, "model_call", None) or ModelCall(cost=0))
        return {**super().to_representation(instance), "text": instance.full_text, "usage": usage, **code}


class EventOutput(serializers.ModelSerializer[Event]):
    run = serializers.UUIDField(source="run_id")
    step = serializers.IntegerField(source="step_number")
    call = serializers.UUIDField(source="call_id")

    class Meta:
        model = Event
        fields = ["number", "kind", "run", "step", "call", "status", "created_at"]


class ApprovalOutput(serializers.ModelSerializer[Approval]):
    run = serializers.UUIDField(source="run_id")
    call = serializers.UUIDField(source="call_id")
    tool = serializers.CharField(source="call.name")
    arguments = serializers.JSONField(source="call.effective_arguments")
    late_outcome = serializers.JSONField(source="call.late_outcome")

    class Meta:
        model = Approval
        fields = [
            "id",
            "run",
            "call",
            "kind",
            "tool",
            "arguments",
            "reason",
            "late_outcome",
            "note",
            "created_at",
            "expires_at",
            "decided_at",
        ]

    def to_representation(self, instance: Approval) -> JSONObject:
        decided = {"decision": instance.decision or None, "decided_by": instance.decided_by_name or None}
        return {**super().to_representation(instance), **decided}


class AgentOutput(serializers.ModelSerializer[AgentDefinition]):
    class Meta:
        model = AgentDefinition
        fields = ["name", "description", "kind", "is_active"]


class ToolOutput(serializers.ModelSerializer[ToolDefinition]):
    class Meta:
        model = ToolDefinition
        fields = ["name", "description", "kind", "is_active"]

    def to_representation(self, instance: ToolDefinition) -> JSONObject:
        try:
            tool = build_tool(definitions.find_tool(instance))
            published: JSONObject = {
                "input_schema": tool.input_schema,
                "annotations": tool.annotations,
                "problem": None,
            }
        except ConfigurationError as error:
            published = {"input_schema": None, "annotations": None, "problem": error.message}
        return {**super().to_representation(instance), **published}


class BackendOutput(serializers.ModelSerializer[DelegationBackend]):
    class Meta:
        model = DelegationBackend
        fields = ["name", "description", "provider", "model", "options", "fallbacks"]
