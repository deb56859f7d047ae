"""What happened in a run. Only `agents_app.runtime` writes these."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.db import models
from django.db.models import Q, Value

from ..core.errors import Failure
from ..core.files.paths import named_in
from ..core.jsonvalues import JSONObject, as_text
from ..core.memory import OPEN_CALL, CallStatus
from .fields import DOLLARS, JSONTextField, defaulting_to
from .runs import Attachment, Run


class Step(models.Model):
    """One entry of a run's history, never updated except to release its `held_code`.

    The text of the task and of the final answer is stored on the run. Their steps only mark the position.
    """

    class Kind(models.TextChoices):
        TASK = "task"
        PLANNING = "planning"
        ACTION = "action"
        SUMMARY = "summary"
        FINAL_ANSWER = "final_answer"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False)
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=16, choices=Kind)
    prompt = JSONTextField(default=str)
    text = JSONTextField(default=str)
    code = JSONTextField(default=str)
    held_code = JSONTextField(null=True, help_text="Code that may hold an unguarded answer, until it has run.")
    answer_start = models.PositiveIntegerField(default=0)
    thinking = JSONTextField(default=str)
    stop = models.CharField(max_length=16, blank=True)
    issuer = models.TextField(blank=True)
    opaque = JSONTextField(null=True)
    decisions = JSONTextField(default=list)
    original_calls = JSONTextField(null=True, help_text="The calls as the model sent them, if any was repaired.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["number"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="agents_step_unique")]

    def __str__(self) -> str:
        return f"Step {self.number}"

    @property
    def full_text(self) -> str:
        if self.kind == self.Kind.TASK:
            return str(self.run.task or as_text(self.run.inputs))
        return as_text(self.run.output if self.kind == self.Kind.FINAL_ANSWER else self.text)


class Observation(models.Model):
    """The output of a step's code. It has its own table, because the step is stored before its code runs."""

    step = models.OneToOneField(Step, models.CASCADE, primary_key=True, related_name="observation")
    text = JSONTextField()
    files = JSONTextField(null=True, help_text="Each path that the code wrote, and its attachment. Null if deleted.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.text)[:50]

    @property
    def deleted_files(self) -> list[str]:
        return [path for path, attachment in (self.files or {}).items() if attachment is None]


class ToolCall(models.Model):
    """One call that a model asked for. Its id is the idempotency key that the tool receives."""

    WORKER_LOST = "The worker was lost while the call ran."
    """The problem of such an attempt in `unsettled_attempts`."""

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="tool_calls")
    step = models.ForeignKey(Step, models.CASCADE, related_name="tool_calls", db_index=False)
    position = models.PositiveIntegerField()
    wire_id = JSONTextField()
    name = models.CharField(max_length=200)
    arguments = JSONTextField(help_text="As the model gave them.")
    edited_arguments = JSONTextField(null=True, help_text="As a person changed them.")
    resolved = models.BooleanField(default=False, help_text="Whether a person supplied the result.")
    replay_of = models.UUIDField(null=True, help_text="In a trial: the recorded call whose outcome it was given.")
    has_effects = models.BooleanField(default=False)
    status = models.CharField(max_length=16, choices=[(status.value, status.value) for status in CallStatus])
    attempts = models.PositiveIntegerField(default=0)
    result = JSONTextField(null=True)
    source_markers = JSONTextField(null=True, help_text="Tell the sources in its result from data that imitates one.")
    files = JSONTextField(
        null=True, help_text="Each attachment that its sub-agent saved, and its path. Null if none may pass."
    )
    error_code = models.CharField(max_length=64, blank=True)
    error_message = JSONTextField(default=str)
    late_outcome = JSONTextField(null=True, help_text="What the tool returned after the run had stopped waiting.")
    unsettled_attempts = JSONTextField(null=True, help_text="Each attempt that gave no outcome in time.")
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["position"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["step", "position"], name="agents_call_unique"),
            models.CheckConstraint(
                condition=Q(status__in=sorted(status.value for status in OPEN_CALL), finished_at=None)
                | Q(status="succeeded", error_code="", finished_at__isnull=False)
                | (Q(status__in=["failed", "denied", "interrupted"], finished_at__isnull=False) & ~Q(error_code="")),
                name="agents_call_status",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_CALL

    @property
    def error(self) -> Failure | None:
        return Failure(self.error_code, self.error_message) if self.error_code else None

    @property
    def effective_arguments(self) -> Any:
        return self.arguments if self.edited_arguments is None else self.edited_arguments

    @property
    def earlier_attempts(self) -> list[JSONObject]:
        """The attempts before the latest: `number`, `started_at`, `problem` and `late_outcome` of each."""
        return [each for each in self.unsettled_attempts or () if each["number"] < self.attempts]


class ModelCall(models.Model):
    """One attempt at a model request. `step` is set only on the attempt whose reply became a step."""

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="model_calls")
    step = models.OneToOneField(Step, models.CASCADE, null=True, related_name="model_call")
    provider = models.CharField(max_length=200)
    model = models.CharField(max_length=200)
    fallback = models.PositiveSmallIntegerField(default=0)
    request_digest = models.CharField(max_length=16, blank=True)
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cache_read_tokens = models.BigIntegerField(default=0)
    cache_write_tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(**DOLLARS, null=True)
    error_code = models.CharField(max_length=64, blank=True)
    error_message = JSONTextField(default=str)
    started_at = models.DateTimeField()
    seconds = models.FloatField()
    is_booked = models.BooleanField(**defaulting_to(False), help_text="Whether the ledger has it.")

    class Meta:
        ordering = ["started_at"]
        default_permissions = ()
        indexes = [models.Index(fields=["started_at"], condition=Q(is_booked=False), name="agents_request_unbooked")]

    def __str__(self) -> str:
        return f"{self.provider}:{self.model}"


class Approval(models.Model):
    """A wait for a person, and how it ended."""

    class Kind(models.TextChoices):
        APPROVAL = "approval"
        UNKNOWN_OUTCOME = "unknown_outcome"
        QUESTION = "question"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="approvals")
    call = models.ForeignKey(ToolCall, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=16, choices=Kind)
    reason = JSONTextField(default=str)
    decision = models.CharField(max_length=16, blank=True, help_text='A decision, "expired" or "cancelled".')
    note = JSONTextField(default=str)
    decided_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    decided_by_name = models.TextField(blank=True, help_text="Kept in case the user is deleted.")
    message_key = models.CharField(
        max_length=100, blank=True, **defaulting_to(""), help_text="Of the chat message that answered it."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)
    decided_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["created_at"]
        default_permissions = ()
        permissions = [("decide_approval", "Can decide approvals")]
        indexes = [
            models.Index(fields=["expires_at"], condition=Q(decision=""), name="agents_approval_open"),
            models.Index(fields=["decided_at"], name="agents_approval_decided_at"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["call"], condition=Q(decision=""), name="agents_approval_one_open"),
            models.CheckConstraint(
                condition=Q(decision="", decided_at=None) | (~Q(decision="") & Q(decided_at__isnull=False)),
                name="agents_approval_decided",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} {str(self.id)[:8]}"


class Event(models.Model):
    """Tells pages and API clients that a row changed. Events are numbered without gaps in each tree."""

    class Kind(models.TextChoices):
        RUN = "run"
        STEP = "step"
        CALL = "call"
        CODE = "code"
        RETRY = "retry"

    pk = models.CompositePrimaryKey("root_id", "number")
    root = models.ForeignKey(Run, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=16, choices=Kind)
    # Not foreign keys. Events are deleted with the root run, so these need no constraint or index.
    run_id = models.UUIDField()
    step_number = models.PositiveIntegerField(null=True)
    call_id = models.UUIDField(null=True)
    status = models.CharField(max_length=16, blank=True)
    created_at = models.DateTimeField()

    class Meta:
        ordering = ["number"]
        default_permissions = ()

    def __str__(self) -> str:
        return f"Event {self.number}"


def files_saved_in(steps: Iterable[Step]) -> dict[UUID, list[Attachment]]:
    """Return the files that each step's code saved, by the step's id. Select the steps with their observations."""
    blocks = {step.pk: step.observation.files or {} for step in steps if hasattr(step, "observation")}
    return _with_rows({pk: files.values() for pk, files in blocks.items()})


def files_saved_by(runs: Iterable[Run]) -> dict[UUID, list[Attachment]]:
    """Return each run's files, by its id.

    They are the latest version of each file that its code saved, and those of its sub-agents that its answer names.
    """
    by_id = {run.pk: run for run in runs}
    answered = [pk for pk, run in by_id.items() if run.status == Run.Status.SUCCEEDED]
    blocks = Observation.objects.filter(step__run__in=by_id, files__isnull=False).annotate(place=Value(-1))
    calls = ToolCall.objects.filter(run__in=answered, status=CallStatus.SUCCEEDED, files__isnull=False)
    # One query, because most runs have neither.
    rows = (
        blocks.order_by()
        .values_list("step__number", "place", "step__run", "files")
        .union(calls.order_by().values_list("step__number", "position", "run", "files"), all=True)
    )
    own: dict[UUID, dict[str, str | None]] = defaultdict(dict)
    offered: dict[UUID, dict[str, str]] = defaultdict(dict)
    for _, place, run_id, files in sorted(rows, key=lambda row: row[:2]):
        (own if place < 0 else offered)[run_id].update(files)
    found = {pk: list(files.values()) for pk, files in own.items()}
    for pk, paths in offered.items():
        # If the run has a file of that path too, the answer means its own.
        kept = {path for path, attachment in own[pk].items() if attachment}
        named = named_in(by_id[pk].output, [*kept, *paths.values()]) - kept
        found.setdefault(pk, []).extend(attachment for attachment, path in paths.items() if path in named)
    return _with_rows(found)


def _with_rows(attachments: Mapping[UUID, Iterable[str | None]]) -> dict[UUID, list[Attachment]]:
    ids = {key: [UUID(each) for each in own if each] for key, own in attachments.items()}
    rows = Attachment.objects.in_bulk([pk for own in ids.values() for pk in own])
    return {key: [rows[pk] for pk in own if pk in rows] for key, own in ids.items()}
