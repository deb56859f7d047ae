"""The definitions that the admin edits. Fields are named after the keys of definition files, and hold no secrets."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q

from .. import conf
from ..core.declared.kinds import TOOL_KINDS
from ..core.errors import ConfigurationError, suggest
from ..core.llm.providers import VENDORS
from .fields import DOLLARS, PRIORITY, JSONTextField, defaulting_to, validate_name

AUDIENCES = {"users": "Anyone who is logged in", "public": "Visitors too"}
SERVE_HELP = "Offers it at /mcp, to everyone who may start runs."
# A "python" row mirrors a tool in code, so that the admin can offer it and switch it off like any other.
_TOOL_CHOICES = {
    **{name.upper(): (name, cls.label) for name, cls in TOOL_KINDS.items()},
    "PYTHON": ("python", "Python"),
}
_WITHOUT_CONNECTION = ["python", *(name for name, cls in TOOL_KINDS.items() if cls.connection_type is None)]


def check_provider_or_vendor(name: str) -> None:
    """Raise unless some model can have this provider or vendor. A rule for any other name would never apply."""
    if name not in (known := {*conf.providers(), *VENDORS}):
        hint = suggest(name.lower(), known)
        raise ConfigurationError(f'No provider or vendor is named "{name}". {hint}', code="unknown_provider")


class Named(models.Model):
    name = models.CharField(max_length=64, unique=True, validators=[validate_name])
    description = models.TextField(
        blank=True, help_text="What it is for. A model reads this to choose a tool or a sub-agent."
    )

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Connection(models.Model):
    class Kind(models.TextChoices):
        SQLITE = "sqlite", "SQLite"
        POSTGRES = "postgres", "PostgreSQL"
        MYSQL = "mysql", "MySQL"
        DJANGO = "django", "Django database"
        HTTP = "http", "HTTP"
        MCP = "mcp", "MCP over HTTP"
        MCP_STDIO = "mcp_stdio", "MCP from settings"
        SQL_CONNECTOR = "sql_connector", "SQL connector from settings"
        HTTP_CONNECTOR = "http_connector", "HTTP connector from settings"
        ATHENA = "athena", "Athena, not supported"

    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=16, choices=Kind)
    location = models.TextField(
        help_text="A file's path, a URL, ${AGENTS_SECRET_NAME} for a URL with a password, "
        'or a name from DATABASES, AGENTS["MCP_SERVERS"] or AGENTS["CONNECTORS"].'
    )
    settings = JSONTextField(
        default=dict, blank=True, help_text="Write a secret as ${AGENTS_SECRET_NAME}, and set that variable."
    )

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["name", "kind"], name="agents_connection_unique")]

    def __str__(self) -> str:
        return f"{self.name} ({self.get_kind_display()})"


class ToolDefinition(Named):
    Kind: Any = models.TextChoices("Kind", _TOOL_CHOICES)  # type: ignore[call-overload]

    kind = models.CharField(max_length=16, choices=Kind)
    is_active = models.BooleanField(default=True, help_text="Switching it off also refuses calls from runs in flight.")
    connection = models.ForeignKey(Connection, models.PROTECT, null=True, blank=True, related_name="tools")
    sql = models.TextField("SQL", blank=True, help_text="Write :name where an argument goes.")
    method = models.CharField(max_length=8, blank=True)
    path = models.TextField(blank=True, help_text="For example /orders/{order_id}/refund")
    base_url = models.TextField("base URL", blank=True, help_text="Only if it differs from the connection's.")
    headers = JSONTextField(
        null=True, blank=True, help_text='For a form, write {"Content-Type": "application/x-www-form-urlencoded"}'
    )
    python = models.TextField("Python", blank=True, help_text='For example: return api.get("/orders/{id}", args)')
    script = models.TextField("JavaScript", blank=True, help_text="The body of an async function of api and args.")
    model = models.CharField(max_length=200, blank=True)
    fields = JSONTextField("readable fields", default=list, blank=True)
    filters = JSONTextField(default=list, blank=True)
    owner_field = models.CharField(
        max_length=200,
        blank=True,
        help_text='Limits it to the user\'s own rows. For example "owner" or "customer__user".',
    )
    remote_name = models.CharField(max_length=200, blank=True)
    remote_schema = JSONTextField(null=True, blank=True)
    serve_mcp = models.BooleanField("serve over MCP", default=False, help_text=SERVE_HELP)
    parameters = JSONTextField(default=list, blank=True)
    definitions = JSONTextField(null=True, blank=True, help_text='Schemas that parameters refer to as "#/$defs/NAME".')
    annotations = JSONTextField(
        default=dict,
        blank=True,
        help_text="SQL and GET count as read-only unless you say no. Only these two make a call safe to repeat.",
    )
    requires_approval = JSONTextField(default=bool, blank=True)
    approval_timeout = models.FloatField(null=True, blank=True, help_text="Seconds until an approval expires.")
    on_unknown = models.CharField(
        "when the outcome is unknown",
        max_length=16,
        default="ask",
        choices=[("ask", "Wait for a person"), ("tell_model", "Tell the model")],
    )
    timeout = models.FloatField(null=True, blank=True, help_text="Seconds. By default it follows the connection's.")
    compatible_with = JSONTextField(default=dict, blank=True, help_text='For example {"providers": ["anthropic"]}')
    status_line = models.CharField(
        max_length=200,
        blank=True,
        **defaulting_to(""),
        help_text='What a customer in a chat reads while it runs, such as "Looking up your order".',
    )

    class Meta(Named.Meta):
        verbose_name = "tool"
        indexes = [models.Index(fields=["id"], condition=Q(is_active=False), name="agents_tool_off")]
        constraints = [
            models.CheckConstraint(
                condition=Q(kind__in=_WITHOUT_CONNECTION) | Q(connection__isnull=False),
                name="agents_tool_has_connection",
                violation_error_message="Choose the connection that this tool uses.",
            )
        ]


class Served(models.Model):
    provider = models.CharField(max_length=200, blank=True)
    model = models.CharField(max_length=200, blank=True)
    options = JSONTextField(default=dict, blank=True)
    fallbacks = JSONTextField(default=list, blank=True, help_text="Tried in order when the model fails.")

    class Meta:
        abstract = True


class DelegationBackend(Named, Served):
    cascade = JSONTextField(null=True, blank=True, help_text="Cheaper backends that draft before this one is asked.")

    class Meta(Named.Meta):
        verbose_name = "backend"


class AgentDefinition(Named, Served):
    class Kind(models.TextChoices):
        TOOL_CALLING = "tool_calling", "Tool calling"
        CODE = "code", "Code"
        # Mirrors an agent in code, so that the admin can offer it and switch it off like any other.
        PYTHON = "python", "Python"

    kind = models.CharField(
        max_length=16,
        choices=Kind,
        default=Kind.TOOL_CALLING,
        help_text="A code agent calls its tools from Python that it writes, in a sandbox.",
    )
    sandbox = models.CharField(
        max_length=16,
        choices=[("monty", "Monty"), ("cpython", "CPython")],
        **defaulting_to("monty"),
        help_text="Where a code agent's Python runs. CPython has files and libraries such as pandas.",
    )
    is_active = models.BooleanField(default=True, help_text="Switching it off refuses new runs and delegations.")
    serve_mcp = models.BooleanField("serve over MCP", default=False, help_text=SERVE_HELP)
    # A separate flag, because otherwise deleting the agent's last group would open it to everyone.
    is_restricted = models.BooleanField("only for these groups", default=False)
    groups = models.ManyToManyField("auth.Group", blank=True, related_name="+", help_text="Superusers always may.")
    # Not `groups`, which only narrows `add_run`. Its members without that permission must not gain the agent.
    granted_groups = models.ManyToManyField(
        "auth.Group",
        blank=True,
        related_name="+",
        verbose_name="also granted to",
        help_text='These groups may run this agent without "Can start runs", but then cannot choose a backend.',
    )
    instructions = models.TextField(
        blank=True,
        help_text="{{ name }} inserts an input. If empty, the template agents/NAME/instructions.txt is used.",
    )
    default_backend = JSONTextField(
        null=True, blank=True, help_text="Serves the runs and delegations that name no backend."
    )
    tools = models.ManyToManyField(ToolDefinition, blank=True, related_name="agents")
    guards = JSONTextField(null=True, blank=True, help_text="They check its inputs, its tools' results or its answers.")
    input_schema = JSONTextField(null=True, blank=True, help_text="JSON Schema. Without it, the agent takes a task.")
    output_schema = JSONTextField(null=True, blank=True, help_text="JSON Schema that the answer must match.")
    max_steps = models.PositiveIntegerField(default=20)
    max_corrections = models.PositiveIntegerField(default=2, help_text="Unusable replies in a row that are sent back.")
    max_repeats = models.PositiveIntegerField(default=5, help_text="Identical calls in a row that stop the run.")
    planning_interval = models.PositiveIntegerField(
        null=True, blank=True, help_text="Plan first, and again every N steps."
    )
    priority = models.CharField(**PRIORITY, help_text="Which runs go first when workers or a provider are busy.")
    chat = models.CharField(
        max_length=16,
        blank=True,
        choices=AUDIENCES,
        **defaulting_to(""),
        help_text="Who may chat with it, with no further permission. They see its answers and none of its work.",
    )
    budget = JSONTextField(null=True, blank=True, help_text="For a run and everything below it.")
    delegation_budget = JSONTextField(null=True, blank=True, help_text="For all of a run's delegations together.")

    class Meta(Named.Meta):
        verbose_name = "agent"


class Revision(models.Model):
    """A snapshot of an agent's row after one change."""

    agent = models.ForeignKey(AgentDefinition, models.SET_NULL, null=True, related_name="revisions", db_index=False)
    number = models.PositiveIntegerField()
    version = models.ForeignKey("AgentVersion", models.PROTECT, related_name="revisions")
    entry = JSONTextField(help_text="As in a definition file.")
    links = JSONTextField(help_text="The ids behind the names in the entry, which may be renamed later.")
    author = models.TextField(blank=True)
    note = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["agent", "number"], name="agents_revision_unique")]

    def __str__(self) -> str:
        return f"Version {self.number}"


class Delegation(models.Model):
    parent = models.ForeignKey(AgentDefinition, models.CASCADE, related_name="delegations")
    agent = models.ForeignKey(AgentDefinition, models.RESTRICT, related_name="+", verbose_name="sub-agent")
    tool_name = models.CharField(
        max_length=64, blank=True, validators=[validate_name], help_text="By default, the sub-agent's name."
    )
    description = models.TextField(blank=True, help_text="By default, the sub-agent's description.")
    backend = models.ForeignKey(
        DelegationBackend,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="delegations",
        help_text="Serves the sub-agent from another provider or model, for this parent only.",
    )
    inline_backend = JSONTextField(default=dict, blank=True, help_text="Instead of a saved backend.")
    inputs = JSONTextField(
        "fixed inputs", default=dict, blank=True, help_text="The parent's model cannot change these."
    )
    budget = JSONTextField(null=True, blank=True, help_text="Shared by all calls to this delegation in one run.")
    requires_approval = JSONTextField(default=bool, blank=True)
    approval_timeout = models.FloatField(null=True, blank=True, help_text="Seconds until an approval expires.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.tool_name or self.agent.name


class ModelProfile(models.Model):
    """Overrides the built-in facts about the models that match. An empty field keeps the built-in value."""

    WHEN = [("always", "Always"), ("without_thinking", "Only without thinking"), ("never", "Never")]

    pattern = models.CharField(max_length=200, help_text="Model names, with * as a wildcard. The most specific wins.")
    provider = models.CharField(max_length=64, blank=True, help_text="A provider or a vendor. Empty matches all.")
    endpoint = models.CharField(
        "preferred endpoint",
        max_length=20,
        blank=True,
        choices=[("chat_completions", "Chat Completions"), ("responses", "Responses")],
    )
    thinking = models.CharField(
        max_length=16,
        blank=True,
        choices=[("none", "None"), ("budget", "Budget tokens"), ("effort", "Effort"), ("adaptive", "Adaptive")],
    )
    efforts = models.CharField(
        max_length=100, blank=True, help_text='Levels, such as "none, low, high". "none" means it can be switched off.'
    )
    thinks_by_default = models.BooleanField(null=True, blank=True)
    temperature = models.CharField("takes temperature", max_length=20, blank=True, choices=WHEN)
    forced_tool = models.CharField("takes a forced tool", max_length=20, blank=True, choices=WHEN)
    stop = models.BooleanField("takes stop sequences", null=True, blank=True)
    structured_output = models.BooleanField("enforces an output schema", null=True, blank=True)
    audio = models.BooleanField("takes audio", null=True, blank=True)
    images = models.BooleanField("takes images", null=True, blank=True)
    pdf = models.BooleanField("takes PDF files", null=True, blank=True, help_text="Otherwise it gets their text.")
    tools_need_responses = models.BooleanField("tools with thinking need Responses", null=True, blank=True)
    context_size = models.PositiveIntegerField(null=True, blank=True, help_text="Tokens.")
    max_output_tokens = models.PositiveIntegerField(
        "maximum output", null=True, blank=True, help_text="Tokens in one reply, thinking included."
    )
    input_price = models.DecimalField(**DOLLARS, null=True, blank=True, help_text="US dollars per million tokens.")
    output_price = models.DecimalField(**DOLLARS, null=True, blank=True)
    cache_read_price = models.DecimalField(**DOLLARS, null=True, blank=True, help_text="By default, the input price.")
    cache_write_price = models.DecimalField(**DOLLARS, null=True, blank=True, help_text="By default, the input price.")

    class Meta:
        ordering = ["pattern"]
        constraints = [
            models.UniqueConstraint(fields=["pattern", "provider"], name="agents_profile_unique"),
            models.CheckConstraint(
                condition=Q(input_price=None, output_price=None, cache_read_price=None, cache_write_price=None)
                | Q(input_price__isnull=False, output_price__isnull=False, input_price__gte=0, output_price__gte=0),
                name="agents_profile_prices",
                violation_error_message="Give both an input and an output price, neither of them negative.",
            ),
            models.CheckConstraint(
                condition=~Q(cache_read_price__lt=0) & ~Q(cache_write_price__lt=0),
                name="agents_profile_cache_prices",
                violation_error_message="A price cannot be negative.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.provider}:{self.pattern}" if self.provider else self.pattern

    def clean(self) -> None:
        try:
            if self.provider:
                check_provider_or_vendor(self.provider)
        except ConfigurationError as error:
            raise ValidationError({"provider": error.message}) from None
