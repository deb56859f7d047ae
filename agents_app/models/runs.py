"""Runs, and what they pin and spend. Only `agents_app.runtime` writes these."""

from decimal import Decimal
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now
from django.urls import NoReverseMatch, reverse
from django.utils import timezone
from pydantic import ValidationError

from ..core.agents import AGENTS
from ..core.errors import ConfigurationError, Failure
from ..core.files.kinds import FOR_CODE
from ..core.schemas import output_models
from ..core.tools.sources import Source
from .about import load as load_about
from .fields import DOLLARS, PRIORITY, JSONTextField, defaulting_to

VISITOR = "visitor:"
"""How `Run.customer` begins for someone who is not logged in."""
VISITOR_TAG = 6
_FAIR_ORDER = ["priority", "lane", "is_new", "created_at"]


class AgentVersion(models.Model):
    digest = models.CharField(primary_key=True, max_length=64)
    name = models.CharField(max_length=64, db_index=True)
    spec = JSONTextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.name} {self.digest[:8]}"


class Run(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        WAITING = "waiting"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Wait(models.TextChoices):
        CHILDREN = "children", "a sub-agent"
        PERSON = "person", "a person"
        RETRY = "retry", "another try at the model"
        THREAD = "thread", "an earlier run on its thread"
        BUDGET = "budget", "other requests on its budget to settle"
        PACING = "pacing", "its turn under the provider's rate limit"
        ACCOUNT = "account", "other requests under its account's limit to settle"

    class Shadow(models.TextChoices):
        DRAFT = "draft"
        AUDIT = "audit"

    UNFINISHED = (Status.QUEUED, Status.RUNNING, Status.WAITING)

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    root = models.ForeignKey("self", models.CASCADE, related_name="tree")
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
    parent_call = models.OneToOneField("ToolCall", models.CASCADE, null=True, related_name="child_run")
    depth = models.PositiveSmallIntegerField(default=0)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="agent_runs")
    owner_was_deleted = models.BooleanField(**defaulting_to(False), help_text="On a root: it must not be resumed.")
    idempotency_key = models.CharField(max_length=64, blank=True, help_text="A digest of the owner and their key.")
    request_digest = models.CharField(max_length=64, blank=True)

    account = models.CharField(max_length=200, blank=True, **defaulting_to(""), help_text="The host's key of a tenant.")
    as_member = models.BooleanField(**defaulting_to(False), help_text="Its owner belonged to the account at the start.")
    about_type = models.ForeignKey(ContentType, models.SET_NULL, null=True, related_name="+", db_index=False)
    about_id = models.CharField(max_length=255, blank=True, **defaulting_to(""))
    context = JSONTextField(null=True, help_text="The server's values, for instructions and tools.")

    customer = models.CharField(
        max_length=255, blank=True, **defaulting_to(""), help_text="Who chats with it, and sees only the chat."
    )
    message_key = models.CharField(max_length=100, blank=True, **defaulting_to(""), help_text="Of its chat message.")

    thread = models.CharField(max_length=64, blank=True, help_text="On a root: its conversation.")
    turn = models.PositiveIntegerField(default=0, help_text="Its place in the thread, from 1.")

    origin = models.ForeignKey(
        "self", models.SET_NULL, null=True, related_name="+", help_text="The run that this one branches or tries again."
    )
    origin_step = models.PositiveIntegerField(default=0, help_text="The last step that the two share.")
    trial = models.ForeignKey("Trial", models.CASCADE, null=True, related_name="runs")
    shadow = models.CharField(
        max_length=8,
        choices=Shadow,
        blank=True,
        **defaulting_to(""),
        help_text="Set on a cascade's draft or audit, and on the runs below it. They have no side effects.",
    )
    cascade = JSONTextField(null=True, help_text="The outcome of its backend's cascade, and the reason.")

    agent = models.CharField(max_length=64)
    version = models.ForeignKey(AgentVersion, models.PROTECT, related_name="runs")
    pins = JSONTextField(null=True, help_text="On a root: the specs, models and profiles of its whole tree.")
    backend = JSONTextField(default=dict)
    backend_name = models.CharField(max_length=64, blank=True)
    provider = models.CharField(max_length=200)
    model = models.CharField(max_length=200)
    instructions = JSONTextField(null=True, help_text="As rendered, where that differs from the version's.")
    task = JSONTextField()
    files = JSONTextField(default=list, help_text="References to the attachments that came with the task.")
    inputs = JSONTextField(default=dict)

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    waiting_for = models.CharField(max_length=16, choices=Wait, blank=True)
    output = JSONTextField(null=True)
    error_code = models.CharField(max_length=64, blank=True)
    error_message = JSONTextField(default=str)

    priority = models.CharField(**PRIORITY)
    lane = models.CharField(max_length=255, **defaulting_to(""), help_text="Whose it is. Lanes take turns.")
    is_new = models.BooleanField(**defaulting_to(True), help_text="Whether its tree has yet to make a request.")
    queued_at = models.DateTimeField(default=timezone.now, db_default=Now(), help_text="When it was last queued.")
    inline_until = models.DateTimeField(null=True, help_text="On a root: until when its caller executes the tree.")
    worker = models.CharField(max_length=200, **defaulting_to(""), help_text="The worker that last claimed it.")
    paced_by = models.CharField(max_length=401, **defaulting_to(""), help_text="The pace whose turn it awaits.")
    sending_to = models.CharField(max_length=200, **defaulting_to(""), help_text="Counts against max_concurrent.")
    missing = JSONTextField(null=True, help_text="The failure of a worker that lacked its code.")
    missing_since = models.DateTimeField(null=True)

    commits = models.PositiveIntegerField(**defaulting_to(0), help_text="Shows whether a doubtful commit landed.")
    epoch = models.PositiveIntegerField(default=0, help_text="Raised whenever a worker gains or loses the run.")
    due_at = models.DateTimeField(null=True, help_text="When its lease or its timed wait ends.")
    recoveries = models.PositiveSmallIntegerField(default=0, help_text="Workers lost since the last progress.")
    attempts = models.PositiveSmallIntegerField(default=0, help_text="Failed requests to this model in a row.")
    refusals = models.PositiveSmallIntegerField(**defaulting_to(0), help_text="How many of those were rate limited.")
    fallback = models.PositiveSmallIntegerField(default=0, help_text="How many fallbacks have taken over.")
    resumed_after = models.PositiveIntegerField(default=0, help_text="The last step before it was resumed.")
    resumed_at = models.DateTimeField(null=True, help_text="When it was last resumed.")
    pending_decisions = JSONTextField(default=list, help_text="For the next step: fallbacks since the last one.")
    resume_note = JSONTextField(default=str, help_text="What the model is told first after it was resumed.")
    stopping = JSONTextField(null=True, help_text="A failure that waits until no side effect below is in doubt.")
    last_event = models.PositiveIntegerField(default=0)
    trace = JSONTextField(null=True, help_text="The OpenTelemetry trace that its tree belongs to.")

    allowances = JSONTextField(default=list, help_text="The ids of all allowances that its spend counts against.")
    has_clocks = models.BooleanField(default=False, help_text="On a root: whether its tree has a time limit.")
    reserved_tokens = models.BigIntegerField(default=0)
    reserved_cost = models.DecimalField(**DOLLARS, default=Decimal(0))
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(**DOLLARS, null=True, default=Decimal(0))
    total_input_tokens = models.BigIntegerField(default=0)
    total_output_tokens = models.BigIntegerField(default=0)
    total_cost = models.DecimalField(**DOLLARS, null=True, default=Decimal(0))

    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ()
        permissions = [
            ("add_run", "Can start runs"),
            ("view_run", "Can see everyone's runs"),
            ("view_account_runs", "Can see the runs of their own account"),
            ("change_run", "Can cancel and resume others' runs"),
        ]
        indexes = [
            models.Index(fields=["thread"], name="agents_run_thread"),
            models.Index(fields=["account", "created_at"], condition=Q(account__gt=""), name="agents_run_account"),
            models.Index(
                fields=["about_type", "about_id"], condition=Q(about_type__isnull=False), name="agents_run_about"
            ),
            models.Index(fields=["customer", "created_at"], condition=Q(customer__gt=""), name="agents_run_customer"),
            models.Index(fields=["owner"], condition=Q(parent=None, finished_at=None), name="agents_run_active"),
            models.Index(fields=["status", "due_at"], condition=Q(due_at__isnull=False), name="agents_run_status_due"),
            models.Index(fields=_FAIR_ORDER, condition=Q(status="queued"), name="agents_run_queue"),
            models.Index(
                fields=["paced_by", "status", *_FAIR_ORDER], condition=Q(paced_by__gt=""), name="agents_run_paced"
            ),
            models.Index(fields=["thread", "turn"], condition=Q(waiting_for="thread"), name="agents_run_blocked"),
            models.Index(fields=["account", "created_at"], condition=Q(waiting_for="account"), name="agents_run_held"),
            models.Index(fields=["waiting_for"], condition=Q(status="waiting"), name="agents_run_waiting"),
            models.Index(fields=["inline_until"], condition=Q(inline_until__isnull=False), name="agents_run_inline"),
            models.Index(fields=["sending_to"], condition=Q(sending_to__gt=""), name="agents_run_sending"),
            models.Index(fields=["error_code", "created_at"], condition=Q(status="failed"), name="agents_run_failed"),
            models.Index(fields=["finished_at"], condition=Q(finished_at__isnull=False), name="agents_run_finished"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["thread", "turn"], condition=Q(turn__gt=0), name="agents_run_turn"),
            models.UniqueConstraint(
                fields=["idempotency_key"], condition=~Q(idempotency_key=""), name="agents_run_key"
            ),
            models.CheckConstraint(
                condition=Q(status__in=["queued", "running"], due_at__isnull=False, finished_at=None, waiting_for="")
                | (Q(status="waiting", finished_at=None) & ~Q(waiting_for=""))
                | Q(status__in=["succeeded", "failed", "cancelled"], due_at=None, finished_at__isnull=False),
                name="agents_run_status",
            ),
            models.CheckConstraint(
                condition=Q(parent=None, parent_call=None, root=F("id"))
                | Q(parent__isnull=False, parent_call__isnull=False)
                | Q(parent__isnull=False, shadow="draft"),
                name="agents_run_lineage",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.agent} {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        try:
            return reverse("agents_app:run", args=[self.id])
        except NoReverseMatch:  # A host project need not mount the pages.
            return ""

    @property
    def about(self) -> Any:
        """The instance that the run is about, read afresh. None if there is none, or if it has been deleted."""
        return load_about(self.about_type_id, self.about_id)

    @property
    def sources(self) -> list[Source]:
        """The sources that the answer cites, in the order in which it first cites them."""
        from .citations import cited_by

        return cited_by([self], self).get(self.pk, [])

    @property
    def saved_files(self) -> list["Attachment"]:
        """The files that its code saved, and those of its sub-agents that its answer names. A `name` is a path."""
        from .journal import files_saved_by

        return files_saved_by([self]).get(self.pk, [])

    @property
    def is_draft(self) -> bool:
        """Whether a cascade started it. A draft's own sub-agents are not drafts."""
        return self.parent_id is not None and self.parent_call_id is None

    @property
    def is_audit(self) -> bool:
        return self.parent_id is None and self.shadow == self.Shadow.AUDIT

    @property
    def drafts(self) -> "models.QuerySet[Run]":
        """Its cascade's drafts, in the order of `first`. If they are accepted, the first gives the answer."""
        return Run.objects.filter(parent=self, parent_call=None).order_by("created_at")

    @property
    def is_for_visitor(self) -> bool:
        return bool(self.customer.startswith(VISITOR))

    @property
    def customer_name(self) -> str:
        """What staff call the customer: a username, or "visitor" with a short tag. Empty outside a chat."""
        if self.is_for_visitor:
            return f"visitor {self.customer.removeprefix(VISITOR)[:VISITOR_TAG]}"
        if not self.customer:
            return ""
        return self.owner.get_username() if self.owner else "a deleted user"

    @property
    def is_finished(self) -> bool:
        return self.status not in self.UNFINISHED

    @property
    def error(self) -> Failure | None:
        return Failure(self.error_code, self.error_message) if self.error_code else None

    @property
    def parsed_output(self) -> Any:
        """The answer as an instance of the agent's pydantic model, if it has one. None unless the run succeeded."""
        if self.status != self.Status.SUCCEEDED:
            return None
        spec = self.version.spec
        if spec.get("kind") != "python" or "output_schema" not in spec:
            return self.output
        model = output_models.model_of(AGENTS.get(self.agent, spec.get("module")).output_schema)
        try:
            return output_models.parse(model, self.output) if model else self.output
        except ValidationError as error:
            raise ConfigurationError(
                f"The answer of run {self.pk} no longer fits {error.title}. Read run.output instead.",
                code="invalid_result",
            ) from error


class Allowance(models.Model):
    """A budget that applies within one run tree, with what has been spent against it."""

    RUN = "run"

    root = models.ForeignKey(Run, models.CASCADE, related_name="+")
    run = models.ForeignKey(Run, models.CASCADE, related_name="+", help_text="The run that set it.")
    scope = models.CharField(max_length=16, help_text='"run", "delegations", "delegation" or "call".')
    key = models.CharField(max_length=64, blank=True)
    label = models.CharField(max_length=200)
    limits = JSONTextField()
    calls = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(**DOLLARS, default=Decimal(0))
    seconds_left = models.FloatField(null=True, help_text="As of when its clock last stopped.")
    deadline = models.DateTimeField(null=True, db_index=True, help_text="Set while its clock runs.")

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["run", "scope", "key"], name="agents_allowance_unique")]

    def __str__(self) -> str:
        return self.label


class SandboxState(models.Model):
    """A code agent's signed interpreter state after its latest block."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    sandbox = models.CharField(max_length=16, **defaulting_to("monty"), help_text="The one that can read it.")
    data = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)


class Attachment(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="attachments")
    media_type = models.CharField(max_length=128)
    file = models.FileField(upload_to="agents/%Y/%m/")
    name = models.CharField(max_length=255, blank=True, **defaulting_to(""))
    size = models.PositiveIntegerField(null=True, blank=True, help_text="In bytes. Earlier releases did not store it.")
    resized = models.FileField(
        upload_to="agents/%Y/%m/", blank=True, db_default="", help_text="The image that models get, if it differs."
    )
    prepared = JSONTextField(null=True, blank=True, help_text="What reading the file found, such as its text.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.media_type

    @property
    def kind(self) -> str:
        return self.media_type.partition("/")[0]

    @property
    def problem(self) -> str:
        """Why the file cannot be read. Empty for an upload that was accepted for code to read."""
        problem = (self.prepared or {}).get("problem", "")
        return "" if problem == FOR_CODE else str(problem)

    @property
    def has_picture(self) -> bool:
        """Whether browsers can show it, or its resized copy."""
        return self.kind == "image" and (bool(self.resized) or self.media_type not in ("image/tiff", "image/heic"))

    def read(self) -> bytes:
        """Return the file's content. Raise FileNotFoundError if the storage has lost it."""
        with self.file.storage.open(str(self.file.name), "rb") as file:
            return bytes(file.read())

    def delete_files(self) -> None:
        for file in (self.file, self.resized):
            file.delete(save=False)
