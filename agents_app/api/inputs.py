"""The bodies and the query strings that the API takes."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from ..core.backend import REFERENCE_SCHEMA, Backend
from ..core.budget import Budget
from ..core.errors import suggest
from ..core.llm.options import PORTABLE
from ..core.priority import PRIORITIES
from ..finding import FEEDBACK, LONGEST_SEARCH
from ..models import Run

_LONGEST_NOTE = 10_000


class Input(s.Serializer[Any]):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data.keys() - self.fields.keys():
                if data[key] is not None:
                    raise s.ValidationError({key: f"Unknown field. {suggest(key, self.fields)}"})
        return super().to_internal_value(data)


class Text(s.CharField):
    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise s.ValidationError("Must be a string.")
        return data


@extend_schema_field({**REFERENCE_SCHEMA, "type": ["string", "object"]})
class BackendChoice(s.JSONField):
    def __init__(self, **kwargs: Any) -> None:
        about = (
            "A saved backend, a provider, provider:model, or an object with provider, model, portable options and "
            "cascade. Each draft of a cascade is given in one of these ways too."
        )
        super().__init__(**{"help_text": about, **kwargs})

    def to_internal_value(self, data: Any) -> Any:
        # Provider-specific options can switch on paid features, so only a saved definition may set them.
        backend = Backend.build(data)
        for each in (backend, *map(Backend.build, backend.cascade.first if backend.cascade else ())):
            if unknown := each.options.keys() - {*PORTABLE, "model", "endpoint"}:
                key = unknown.pop()
                raise s.ValidationError(f'"{key}" cannot be set in a request. Save it in a backend, and name that.')
        return data


def budget() -> s.DictField:
    about = f"Any of: {', '.join(Budget.model_fields)}."
    return s.DictField(default=None, allow_null=True, help_text=about)


def note() -> Text:
    return Text(default="", allow_blank=True, max_length=_LONGEST_NOTE)


class Start(Input):
    agent = Text()
    task = Text(default="", allow_blank=True, trim_whitespace=False)
    thread = Text(default=None, allow_null=True, help_text="The conversation to continue, or to begin.")
    inputs = s.DictField(default=None, allow_null=True)
    backend = BackendChoice(default=None, allow_null=True)
    budget = budget()
    priority = s.ChoiceField(PRIORITIES, default=None, allow_null=True, help_text="By default, the agent's.")


class StartWithFiles(Start):
    files = s.ListField(child=s.FileField(), required=False)


class Resume(Input):
    note = note()
    budget = budget()


class Branch(Input):
    step = s.IntegerField(min_value=1, help_text="The last step that the new run shares. Its later calls are real.")
    backend = BackendChoice(default=None, allow_null=True)
    latest = s.BooleanField(default=False, help_text="Use the agent as it is now, and not as this run pinned it.")
    note = note()


class Decide(Input):
    decision = s.ChoiceField(["approve", "deny", "retry", "resolve"])
    arguments = s.DictField(default=None, allow_null=True, help_text="With approve: what the call runs with instead.")
    result = s.JSONField(required=False, allow_null=True, help_text="With resolve: what the model is told.")
    note = note()


class Score(s.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        return data  # `runs.rate` checks it. DRF would take "1" for 1.


class Rate(Input):
    score = Score([1, -1], help_text="1 is good, and -1 is bad.")
    note = note()
    correction = s.JSONField(default=None, allow_null=True, help_text="What the answer should have been.")


class Filters(s.Serializer[Any]):
    """Query parameters that filter a list. Each field's `source` is an ORM lookup."""


class RunFilters(Filters):
    agent = s.CharField(required=False)
    status = s.ChoiceField(Run.Status.values, required=False)
    priority = s.ChoiceField(PRIORITIES, required=False)
    parent = s.UUIDField(required=False)  # type: ignore[assignment]
    root = s.UUIDField(required=False)  # type: ignore[assignment]
    thread = s.CharField(required=False)
    account = s.CharField(required=False, max_length=200)
    customer = s.CharField(required=False, max_length=255, help_text="The id of a chat's customer.")
    feedback = s.ChoiceField(list(FEEDBACK), required=False, help_text="Goes by the feedback that you may read.")
    backend = s.CharField(source="backend_name", required=False)
    trial = s.UUIDField(required=False, help_text="A trial's runs are listed only when asked for.")
    shadow = s.ChoiceField(
        [*Run.Shadow.values, "none"], required=False, help_text="Audits are listed only when asked for."
    )
    top = s.BooleanField(source="parent__isnull", required=False, help_text="True leaves out sub-agents and drafts.")
    created_after = s.DateTimeField(source="created_at__gte", required=False, input_formats=["iso-8601"])
    created_before = s.DateTimeField(source="created_at__lt", required=False, input_formats=["iso-8601"])
    error = s.CharField(required=False, max_length=64, help_text="The code that the run failed with.")
    model = s.CharField(
        required=False, max_length=401, help_text="A model, a provider or provider:model that it asked."
    )
    search = s.CharField(
        required=False,
        max_length=LONGEST_SEARCH,
        help_text="An id or its first 8 digits, a thread, an account, or words of the task, agent, model or error.",
    )


class ThreadFilters(Filters):
    customer = s.CharField(required=False, max_length=255, help_text="The id of a chat's customer.")
    agent = s.CharField(required=False)


class ApprovalFilters(Filters):
    root = s.UUIDField(source="run__root", required=False)  # type: ignore[assignment]


class MCPCallFilters(Filters):
    tool = s.CharField(required=False, max_length=64)


class FileQuery(s.Serializer[Any]):
    resized = s.BooleanField(default=False, help_text="For an image, the upright and smaller copy that models get.")


class EventQuery(s.Serializer[Any]):
    after = s.IntegerField(min_value=0, max_value=2**31 - 1, default=0, help_text="The last event already seen.")
    text = s.BooleanField(default=False, help_text="In a stream, also send replies as they are written.")
