"""The JSON objects that the API returns. The OpenAPI schema is generated from these serializers."""

from typing import Any
from uuid import UUID

from django.utils.functional import cached_property
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from .. import access
from ..core.cascade import Outcome
from ..core.jsonvalues import JSONObject
from ..core.memory import CallStatus
from ..core.priority import PRIORITIES
from ..display import drafts, subjects
from ..models import Approval, Attachment, Callback, Event, Feedback, ModelCall, Run, ServedCall, Step, ToolCall
from ..models.journal import files_saved_in
from ..runtime.infra import worker_health
from ..runtime.state import callbacks

Shape = s.Serializer[Any]


class OrNull(s.CharField):
    """A text field that returns null in place of an empty string."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_null=True, **kwargs)

    def to_representation(self, value: Any) -> Any:
        return value or None


def value(**kwargs: Any) -> s.JSONField:
    return s.JSONField(allow_null=True, **kwargs)


class Failure(Shape):
    code = s.CharField()
    message = s.CharField()


class Error(Shape):
    error = Failure()


class Usage(Shape):
    input_tokens = s.IntegerField(help_text="Cached ones included.")
    output_tokens = s.IntegerField()
    cost = s.FloatField(allow_null=True, help_text="US dollars, or null if unknown.")


class TotalUsage(Shape):
    input_tokens = s.IntegerField(source="total_input_tokens")
    output_tokens = s.IntegerField(source="total_output_tokens")
    cost = s.FloatField(source="total_cost", allow_null=True)


class File(Shape):
    attachment = s.UUIDField()
    media_type = s.CharField()


class SavedFile(Shape):
    """A file that code saved. Download it at runs/{id}/files/{attachment}/."""

    attachment = s.UUIDField(source="pk")
    path = s.CharField(source="name", help_text="In the working folder.")
    media_type = s.CharField()
    size = s.IntegerField(help_text="In bytes.")


class About(Shape):
    type = s.CharField(help_text="As app_label.model.")
    id = s.CharField()


class CitedSource(Shape):
    marker = s.CharField(help_text="What stands for it in the output.")
    title = s.CharField()
    url = s.CharField(help_text="As the tool gave it.")
    link = OrNull(help_text="The URL, if it is http, https or site-relative.")
    text = s.CharField()


class Customer(Shape):
    """Who chats with the agent. Null outside a chat."""

    id = s.CharField(source="customer", help_text="user:ID, or visitor: and a random key.")
    name = s.CharField(source="customer_name", help_text='A username, or "visitor" and a short tag.')

    def to_representation(self, instance: Run) -> Any:
        return super().to_representation(instance) if instance.customer else None


class Rating(Shape):
    score = s.IntegerField(help_text="1 or -1.")
    note = s.CharField(allow_blank=True)
    correction = value()
    by = s.SerializerMethodField(help_text="customer (in a chat), user or site.")
    user = s.CharField(source="user.get_username", allow_null=True)
    rated_at = s.DateTimeField(format="iso-8601")

    def get_by(self, feedback: Feedback) -> str:
        return feedback.rater.partition(":")[0] or "site"


class CascadeOutcome(Shape):
    outcome = s.ChoiceField([each.value for each in Outcome])
    reason = s.CharField()


class Audit(Shape):
    run = s.UUIDField(source="audit_id")
    status = s.ChoiceField(Run.Status.values, source="audit_status")
    agreed = s.BooleanField(allow_null=True, help_text="Null until it ends, and if the full model gave no answer.")


class RunSummary(Shape):
    id = s.UUIDField()
    agent = s.CharField()
    status = s.ChoiceField(Run.Status.values)
    waiting_for = OrNull(help_text=f"One of: {', '.join(Run.Wait.values)}.")
    priority = s.ChoiceField(PRIORITIES)
    task = s.CharField()
    inputs = s.DictField()
    files = File(many=True)
    output = value()
    error = Failure(allow_null=True)
    provider = s.CharField()
    model = s.CharField()
    backend = OrNull(source="backend_name", help_text="The saved backend that serves it.")
    version = s.CharField(source="version_id", help_text="The digest of the agent's definition.")
    parent = s.UUIDField(source="parent_id", allow_null=True)  # type: ignore[assignment]
    root = s.UUIDField(source="root_id")  # type: ignore[assignment]
    thread = OrNull(help_text="Null for a child.")
    account = OrNull(help_text="The server chooses it. Null if the run has none.")
    customer = Customer(source="*", allow_null=True)
    about = s.SerializerMethodField(help_text="Null without view_run or the permission to view that model.")
    origin = s.UUIDField(
        source="origin_id", allow_null=True, help_text="The run that it branches, tries again or audits."
    )
    trial = s.UUIDField(source="trial_id", allow_null=True)
    cascade = CascadeOutcome(allow_null=True, help_text="Null without a cascade, and until it has decided.")
    shadow = OrNull(help_text="draft or audit, on a cascade's draft or audit and on the runs below it.")
    usage = Usage(source="*")
    total_usage = TotalUsage(source="*", help_text="With its descendants, drafts included.")
    url = s.SerializerMethodField(help_text="Its page.")
    created_at = s.DateTimeField(format="iso-8601")
    finished_at = s.DateTimeField(format="iso-8601", allow_null=True)

    @extend_schema_field(About(allow_null=True))
    def get_about(self, run: Run) -> JSONObject | None:
        request = self.context.get("request")
        model = request and subjects.model_for(request.user, run)
        return {"type": model._meta.label_lower, "id": run.about_id} if model else None

    def get_url(self, run: Run) -> str | None:
        url, request = run.get_absolute_url(), self.context.get("request")
        return (request.build_absolute_uri(url) if request else url) if url else None


class GuardAction(Shape):
    guard = s.CharField()
    place = s.CharField(help_text="input, result or answer.")
    subject = s.CharField(help_text="What the value was, such as the task or a tool's name.")
    action = s.CharField(help_text="changed, blocked or sent_back.")
    reason = s.CharField(allow_blank=True)
    step = s.IntegerField(allow_null=True)
    created_at = s.DateTimeField(format="iso-8601")


class OnFinish(Shape):
    status = s.ChoiceField(Callback.Status.values)
    attempts = s.IntegerField()
    error = OrNull(help_text="Why the last attempt failed. Null without the permission view_run.")
    next_attempt_at = s.DateTimeField(format="iso-8601", allow_null=True)


class RunDetail(RunSummary):
    on_finish = s.SerializerMethodField(help_text="The call of its agent's on_finish, once the run has ended.")
    sources = CitedSource(many=True, help_text="Those that the output cites.")
    saved_files = SavedFile(many=True, help_text="What its code saved, and its sub-agents' files that it names.")
    guard_actions = GuardAction(many=True)
    audit = s.SerializerMethodField(help_text="The audit of its accepted drafts, if there is one that you may see.")
    feedback = s.SerializerMethodField(help_text="An owner without further permissions gets only their own.")
    notice = s.SerializerMethodField(
        help_text="What holds it up: an outage, missing code, a rate limit or a long queue."
    )

    @extend_schema_field(Rating(many=True))
    def get_feedback(self, run: Run) -> Any:
        readable = access.visible_feedback(self.context["request"].user)
        return Rating(readable.filter(run=run).select_related("user"), many=True).data

    @extend_schema_field(Audit(allow_null=True))
    def get_audit(self, run: Run) -> JSONObject | None:
        call = drafts.audits_of(self.context["request"].user, [run]).get(run.pk)
        return Audit(call).data if call else None

    def get_notice(self, run: Run) -> str | None:
        return worker_health.notice(run) or None

    @extend_schema_field(OnFinish(allow_null=True))
    def get_on_finish(self, run: Run) -> JSONObject | None:
        if not (callback := callbacks.latest(run)):
            return None
        shown = OnFinish(callback).data
        return shown if access.can_see_on_finish_error(self.context["request"].user) else {**shown, "error": None}


class EarlierAttempt(Shape):
    number = s.IntegerField()
    started_at = s.DateTimeField(format="iso-8601", allow_null=True)
    problem = s.CharField(allow_blank=True, help_text="Why the run stopped waiting for it.")
    late_outcome = value(help_text="What it returned after that, if it ever did.")


class Call(Shape):
    id = s.UUIDField()
    name = s.CharField()
    arguments = value(source="effective_arguments")
    status = s.ChoiceField([status.value for status in CallStatus])
    result = value()
    error = Failure(allow_null=True)
    child_run = s.SerializerMethodField()
    attempts = s.IntegerField()
    late_outcome = value(help_text="What the tool returned after the run had stopped waiting.")
    earlier_attempts = EarlierAttempt(many=True)

    def get_child_run(self, call: ToolCall) -> str | None:
        return str(child.pk) if (child := getattr(call, "child_run", None)) else None


class MCPCall(Shape):
    id = s.UUIDField(help_text="The tool gets it as its idempotency key.")
    user = s.CharField(source="owner.get_username", allow_null=True)
    tool = s.CharField()
    arguments = value()
    status = s.ChoiceField(ServedCall.Status.values)
    result = value()
    error = Failure(allow_null=True)
    created_at = s.DateTimeField()
    finished_at = s.DateTimeField(allow_null=True)


class Adjustment(Shape):
    action = s.CharField()
    subject = s.CharField()
    reason = s.CharField()


class StepDetail(Shape):
    number = s.IntegerField()
    kind = s.ChoiceField(Step.Kind.values)
    prompt = s.CharField(help_text="What the model was told just before this reply.")
    text = s.CharField(source="full_text")
    thinking = s.CharField()
    code = OrNull()
    observation = s.CharField(source="observation.text", allow_null=True, help_text="How the code ended.")
    saved_files = s.SerializerMethodField(help_text="What the code wrote, as it was at the end of this step.")
    deleted_files = s.SerializerMethodField(help_text="The paths that the code deleted.")
    usage = Usage(source="model_call", allow_null=False)
    decisions = Adjustment(many=True)
    tool_calls = Call(many=True)
    original_calls = value(help_text="The calls as the model sent them, if any was repaired.")
    created_at = s.DateTimeField(format="iso-8601")

    @cached_property
    def _saved(self) -> dict[UUID, list[Attachment]]:
        return {}

    @extend_schema_field(SavedFile(many=True))
    def get_saved_files(self, step: Step) -> Any:
        if not (hasattr(step, "observation") and step.observation.files):
            return []
        if step.pk not in self._saved:  # Read those of the whole run, so that a page takes no query for each step.
            blocks = Step.objects.filter(run=step.run_id, observation__files__isnull=False)
            self._saved.update(files_saved_in(blocks.select_related("observation").only("observation__files")))
        return SavedFile(self._saved.get(step.pk, []), many=True).data

    def get_deleted_files(self, step: Step) -> list[str]:
        return step.observation.deleted_files if hasattr(step, "observation") else []

    def to_representation(self, instance: Step) -> JSONObject:
        shown: JSONObject = super().to_representation(instance)
        return {**shown, "usage": shown["usage"] or Usage(ModelCall(cost=0)).data}


class SentRequest(Shape):
    body = s.DictField()
    exact = s.BooleanField(allow_null=True, help_text="Whether it matches the digest of what was sent, if one is kept.")


class TreeEvent(Shape):
    number = s.IntegerField()
    kind = s.ChoiceField(Event.Kind.values)
    run = s.UUIDField(source="run_id")
    step = s.IntegerField(source="step_number", allow_null=True)
    call = s.UUIDField(source="call_id", allow_null=True)
    status = s.CharField()
    created_at = s.DateTimeField(format="iso-8601")


class ApprovalDetail(Shape):
    id = s.UUIDField()
    run = s.UUIDField(source="run_id")
    customer = Customer(source="run", allow_null=True)
    call = s.UUIDField(source="call_id")
    kind = s.ChoiceField(Approval.Kind.values)
    tool = s.CharField(source="call.name")
    arguments = value(source="call.effective_arguments")
    reason = s.CharField()
    late_outcome = value(source="call.late_outcome")
    decision = OrNull()
    note = s.CharField()
    decided_by = OrNull(source="decided_by_name")
    created_at = s.DateTimeField(format="iso-8601")
    expires_at = s.DateTimeField(format="iso-8601", allow_null=True)
    decided_at = s.DateTimeField(format="iso-8601", allow_null=True)


class Thread(Shape):
    """A conversation, described by its latest run."""

    id = s.CharField(source="thread")
    agent = s.CharField()
    customer = Customer(source="*", allow_null=True)
    turns = s.IntegerField(source="turn")
    status = s.ChoiceField(Run.Status.values, help_text="Of its latest run.")
    latest_run = s.UUIDField(source="id")
    updated_at = s.DateTimeField(source="created_at", format="iso-8601")
