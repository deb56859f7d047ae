import uuid
from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AgentVersion",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("name", models.CharField(db_index=True, max_length=64)),
                ("spec", agents_app.models.fields.JSONTextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="DelegationBackend",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_-]+\\Z", "Use 1 to 64 letters, digits, underscores or hyphens."
                            )
                        ],
                    ),
                ),
                (
                    "description",
                    models.TextField(
                        blank=True, help_text="What it is for. A model reads this to choose a tool or a sub-agent."
                    ),
                ),
                ("provider", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("options", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "fallbacks",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, help_text="Tried in order when the model fails."
                    ),
                ),
            ],
            options={"verbose_name": "backend", "ordering": ["name"], "abstract": False},
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("task", "Task"),
                            ("planning", "Planning"),
                            ("action", "Action"),
                            ("summary", "Summary"),
                            ("final_answer", "Final Answer"),
                        ],
                        max_length=16,
                    ),
                ),
                ("prompt", agents_app.models.fields.JSONTextField(default=str)),
                ("text", agents_app.models.fields.JSONTextField(default=str)),
                ("code", agents_app.models.fields.JSONTextField(default=str)),
                ("answer_start", models.PositiveIntegerField(default=0)),
                ("thinking", agents_app.models.fields.JSONTextField(default=str)),
                ("stop", models.CharField(blank=True, max_length=16)),
                ("issuer", models.TextField(blank=True)),
                ("opaque", agents_app.models.fields.JSONTextField(null=True)),
                ("decisions", agents_app.models.fields.JSONTextField(default=list)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={"ordering": ["number"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("depth", models.PositiveSmallIntegerField(default=0)),
                (
                    "idempotency_key",
                    models.CharField(blank=True, help_text="A digest of the owner and their key.", max_length=64),
                ),
                ("request_digest", models.CharField(blank=True, max_length=64)),
                ("thread", models.CharField(blank=True, help_text="On a root: its conversation.", max_length=64)),
                ("turn", models.PositiveIntegerField(default=0, help_text="Its place in the thread, from 1.")),
                ("origin_step", models.PositiveIntegerField(default=0, help_text="The last step that the two share.")),
                ("agent", models.CharField(max_length=64)),
                (
                    "pins",
                    agents_app.models.fields.JSONTextField(
                        help_text="On a root: the specs, models and profiles of its whole tree.", null=True
                    ),
                ),
                ("backend", agents_app.models.fields.JSONTextField(default=dict)),
                ("backend_name", models.CharField(blank=True, max_length=64)),
                ("provider", models.CharField(max_length=200)),
                ("model", models.CharField(max_length=200)),
                (
                    "instructions",
                    agents_app.models.fields.JSONTextField(
                        help_text="As rendered, where that differs from the version's.", null=True
                    ),
                ),
                ("task", agents_app.models.fields.JSONTextField()),
                (
                    "files",
                    agents_app.models.fields.JSONTextField(
                        default=list, help_text="References to the attachments that came with the task."
                    ),
                ),
                ("inputs", agents_app.models.fields.JSONTextField(default=dict)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                (
                    "waiting_for",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("children", "a sub-agent"),
                            ("person", "a person"),
                            ("retry", "another try at the model"),
                            ("thread", "an earlier run on its thread"),
                            ("budget", "other requests on its budget to settle"),
                        ],
                        max_length=16,
                    ),
                ),
                ("output", agents_app.models.fields.JSONTextField(null=True)),
                ("error_code", models.CharField(blank=True, max_length=64)),
                ("error_message", agents_app.models.fields.JSONTextField(default=str)),
                (
                    "epoch",
                    models.PositiveIntegerField(
                        default=0, help_text="Raised whenever a worker gains or loses the run."
                    ),
                ),
                ("due_at", models.DateTimeField(help_text="When the sweep must next look at the run.", null=True)),
                (
                    "recoveries",
                    models.PositiveSmallIntegerField(default=0, help_text="Workers lost since the last progress."),
                ),
                (
                    "attempts",
                    models.PositiveSmallIntegerField(default=0, help_text="Failed requests to this model in a row."),
                ),
                (
                    "fallback",
                    models.PositiveSmallIntegerField(default=0, help_text="How many fallbacks have taken over."),
                ),
                (
                    "resumed_after",
                    models.PositiveIntegerField(default=0, help_text="The last step before it was resumed."),
                ),
                (
                    "pending_decisions",
                    agents_app.models.fields.JSONTextField(
                        default=list, help_text="For the next step: fallbacks since the last one."
                    ),
                ),
                (
                    "resume_note",
                    agents_app.models.fields.JSONTextField(
                        default=str, help_text="What the model is told first after it was resumed."
                    ),
                ),
                (
                    "stopping",
                    agents_app.models.fields.JSONTextField(
                        help_text="A failure that waits until no side effect below is in doubt.", null=True
                    ),
                ),
                ("last_event", models.PositiveIntegerField(default=0)),
                (
                    "allowances",
                    agents_app.models.fields.JSONTextField(
                        default=list, help_text="The ids of all allowances that its spend counts against."
                    ),
                ),
                (
                    "has_clocks",
                    models.BooleanField(default=False, help_text="On a root: whether its tree has a time limit."),
                ),
                ("reserved_tokens", models.BigIntegerField(default=0)),
                ("reserved_cost", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=20)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("cost", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=20, null=True)),
                ("total_input_tokens", models.BigIntegerField(default=0)),
                ("total_output_tokens", models.BigIntegerField(default=0)),
                ("total_cost", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=20, null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "origin",
                    models.ForeignKey(
                        help_text="The run that this one branches or tries again.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.run",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="agent_runs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="children",
                        to="agents_app.run",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tree", to="agents_app.run"
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="runs", to="agents_app.agentversion"
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "permissions": [
                    ("add_run", "Can start runs"),
                    ("view_run", "Can see everyone's runs"),
                    ("change_run", "Can cancel and resume others' runs"),
                ],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("seen_at", models.DateTimeField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="AgentDefinition",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_-]+\\Z", "Use 1 to 64 letters, digits, underscores or hyphens."
                            )
                        ],
                    ),
                ),
                (
                    "description",
                    models.TextField(
                        blank=True, help_text="What it is for. A model reads this to choose a tool or a sub-agent."
                    ),
                ),
                ("provider", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("options", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "fallbacks",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, help_text="Tried in order when the model fails."
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("tool_calling", "Tool calling"), ("code", "Code"), ("python", "Python")],
                        default="tool_calling",
                        help_text="A code agent calls its tools from Python that it writes, in a sandbox.",
                        max_length=16,
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(default=True, help_text="Switching it off refuses new runs and delegations."),
                ),
                (
                    "serve_mcp",
                    models.BooleanField(
                        default=False,
                        help_text="Offers it at /mcp, to everyone who may start runs.",
                        verbose_name="serve over MCP",
                    ),
                ),
                ("is_restricted", models.BooleanField(default=False, verbose_name="only for these groups")),
                (
                    "instructions",
                    models.TextField(
                        blank=True,
                        help_text="{{ name }} inserts an input. If empty, the template agents/NAME/instructions.txt is used.",
                    ),
                ),
                (
                    "input_schema",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="JSON Schema. Without it, the agent takes a task.", null=True
                    ),
                ),
                (
                    "output_schema",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="JSON Schema that the answer must match.", null=True
                    ),
                ),
                ("max_steps", models.PositiveIntegerField(default=20)),
                (
                    "max_corrections",
                    models.PositiveIntegerField(default=2, help_text="Unusable replies in a row that are sent back."),
                ),
                (
                    "max_repeats",
                    models.PositiveIntegerField(default=5, help_text="Identical calls in a row that stop the run."),
                ),
                (
                    "planning_interval",
                    models.PositiveIntegerField(
                        blank=True, help_text="Plan first, and again every N steps.", null=True
                    ),
                ),
                (
                    "budget",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="For a run and everything below it.", null=True
                    ),
                ),
                (
                    "delegation_budget",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="For all of a run's delegations together.", null=True
                    ),
                ),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True, help_text="Superusers always may.", related_name="+", to="auth.group"
                    ),
                ),
            ],
            options={"verbose_name": "agent", "ordering": ["name"], "abstract": False},
        ),
        migrations.CreateModel(
            name="Connection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("sqlite", "SQLite"),
                            ("postgres", "PostgreSQL"),
                            ("mysql", "MySQL"),
                            ("django", "Django database"),
                            ("http", "HTTP"),
                            ("mcp", "MCP over HTTP"),
                            ("mcp_stdio", "MCP from settings"),
                            ("athena", "Athena, not supported"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "location",
                    models.TextField(
                        help_text='A file\'s path, a URL, ${AGENTS_SECRET_NAME} for a URL with a password, or a name from DATABASES or AGENTS["MCP_SERVERS"].'
                    ),
                ),
                (
                    "settings",
                    agents_app.models.fields.JSONTextField(
                        blank=True,
                        default=dict,
                        help_text="Write a secret as ${AGENTS_SECRET_NAME}, and set that variable.",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("name", "kind"), name="agents_connection_unique")],
            },
        ),
        migrations.CreateModel(
            name="Delegation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "tool_name",
                    models.CharField(
                        blank=True,
                        help_text="By default, the sub-agent's name.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_-]+\\Z", "Use 1 to 64 letters, digits, underscores or hyphens."
                            )
                        ],
                    ),
                ),
                ("description", models.TextField(blank=True, help_text="By default, the sub-agent's description.")),
                (
                    "inline_backend",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, help_text="Instead of a saved backend."
                    ),
                ),
                (
                    "inputs",
                    agents_app.models.fields.JSONTextField(
                        blank=True,
                        default=dict,
                        help_text="The parent's model cannot change these.",
                        verbose_name="fixed inputs",
                    ),
                ),
                (
                    "budget",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="Shared by all calls to this delegation in one run.", null=True
                    ),
                ),
                ("requires_approval", agents_app.models.fields.JSONTextField(blank=True, default=bool)),
                (
                    "approval_timeout",
                    models.FloatField(blank=True, help_text="Seconds until an approval expires.", null=True),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="agents_app.agentdefinition",
                        verbose_name="sub-agent",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="delegations",
                        to="agents_app.agentdefinition",
                    ),
                ),
                (
                    "backend",
                    models.ForeignKey(
                        blank=True,
                        help_text="Serves the sub-agent from another provider or model, for this parent only.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="delegations",
                        to="agents_app.delegationbackend",
                    ),
                ),
            ],
            options={"ordering": ["pk"]},
        ),
        migrations.CreateModel(
            name="ModelProfile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "pattern",
                    models.CharField(
                        help_text="Model names, with * as a wildcard. The most specific wins.", max_length=200
                    ),
                ),
                (
                    "provider",
                    models.CharField(blank=True, help_text="A provider or a vendor. Empty matches all.", max_length=64),
                ),
                (
                    "endpoint",
                    models.CharField(
                        blank=True,
                        choices=[("chat_completions", "Chat Completions"), ("responses", "Responses")],
                        max_length=20,
                        verbose_name="preferred endpoint",
                    ),
                ),
                (
                    "thinking",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("none", "None"),
                            ("budget", "Budget tokens"),
                            ("effort", "Effort"),
                            ("adaptive", "Adaptive"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "efforts",
                    models.CharField(
                        blank=True,
                        help_text='Levels, such as "none, low, high". "none" means it can be switched off.',
                        max_length=100,
                    ),
                ),
                ("thinks_by_default", models.BooleanField(blank=True, null=True)),
                (
                    "temperature",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("always", "Always"),
                            ("without_thinking", "Only without thinking"),
                            ("never", "Never"),
                        ],
                        max_length=20,
                        verbose_name="takes temperature",
                    ),
                ),
                (
                    "forced_tool",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("always", "Always"),
                            ("without_thinking", "Only without thinking"),
                            ("never", "Never"),
                        ],
                        max_length=20,
                        verbose_name="takes a forced tool",
                    ),
                ),
                ("stop", models.BooleanField(blank=True, null=True, verbose_name="takes stop sequences")),
                (
                    "structured_output",
                    models.BooleanField(blank=True, null=True, verbose_name="enforces an output schema"),
                ),
                ("audio", models.BooleanField(blank=True, null=True, verbose_name="takes audio")),
                (
                    "tools_need_responses",
                    models.BooleanField(blank=True, null=True, verbose_name="tools with thinking need Responses"),
                ),
                ("context_size", models.PositiveIntegerField(blank=True, help_text="Tokens.", null=True)),
                (
                    "input_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=10,
                        help_text="US dollars per million tokens.",
                        max_digits=20,
                        null=True,
                    ),
                ),
                ("output_price", models.DecimalField(blank=True, decimal_places=10, max_digits=20, null=True)),
                (
                    "cache_read_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=10,
                        help_text="By default, the input price.",
                        max_digits=20,
                        null=True,
                    ),
                ),
                (
                    "cache_write_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=10,
                        help_text="By default, the input price.",
                        max_digits=20,
                        null=True,
                    ),
                ),
            ],
            options={
                "ordering": ["pattern"],
                "constraints": [
                    models.UniqueConstraint(fields=("pattern", "provider"), name="agents_profile_unique"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("cache_read_price", None),
                                ("cache_write_price", None),
                                ("input_price", None),
                                ("output_price", None),
                            ),
                            models.Q(
                                ("input_price__gte", 0),
                                ("input_price__isnull", False),
                                ("output_price__gte", 0),
                                ("output_price__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="agents_profile_prices",
                        violation_error_message="Give both an input and an output price, neither of them negative.",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("cache_read_price__lt", 0), _negated=True),
                            models.Q(("cache_write_price__lt", 0), _negated=True),
                        ),
                        name="agents_profile_cache_prices",
                        violation_error_message="A price cannot be negative.",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Provider",
            fields=[],
            options={"proxy": True, "default_permissions": (), "indexes": [], "constraints": []},
            bases=("agents_app.modelprofile",),
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="observation",
                        serialize=False,
                        to="agents_app.step",
                    ),
                ),
                ("text", agents_app.models.fields.JSONTextField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="SandboxState",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="agents_app.run",
                    ),
                ),
                ("data", models.BinaryField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(
            model_name="step",
            name="run",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="steps", to="agents_app.run"
            ),
        ),
        migrations.CreateModel(
            name="ModelCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("provider", models.CharField(max_length=200)),
                ("model", models.CharField(max_length=200)),
                ("fallback", models.PositiveSmallIntegerField(default=0)),
                ("request_digest", models.CharField(blank=True, max_length=16)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("cache_read_tokens", models.BigIntegerField(default=0)),
                ("cache_write_tokens", models.BigIntegerField(default=0)),
                ("cost", models.DecimalField(decimal_places=10, max_digits=20, null=True)),
                ("error_code", models.CharField(blank=True, max_length=64)),
                ("error_message", agents_app.models.fields.JSONTextField(default=str)),
                ("started_at", models.DateTimeField()),
                ("seconds", models.FloatField()),
                (
                    "step",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="model_call",
                        to="agents_app.step",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="model_calls", to="agents_app.run"
                    ),
                ),
            ],
            options={"ordering": ["started_at"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "root_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("run", "Run"),
                            ("step", "Step"),
                            ("call", "Call"),
                            ("code", "Code"),
                            ("retry", "Retry"),
                        ],
                        max_length=16,
                    ),
                ),
                ("run_id", models.UUIDField()),
                ("step_number", models.PositiveIntegerField(null=True)),
                ("call_id", models.UUIDField(null=True)),
                ("status", models.CharField(blank=True, max_length=16)),
                ("created_at", models.DateTimeField()),
                (
                    "root",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={"ordering": ["number"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("media_type", models.CharField(max_length=32)),
                ("file", models.FileField(upload_to="agents/%Y/%m/")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="attachments", to="agents_app.run"
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Allowance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", models.CharField(help_text='"run", "delegations", "delegation" or "call".', max_length=16)),
                ("key", models.CharField(blank=True, max_length=64)),
                ("label", models.CharField(max_length=200)),
                ("limits", agents_app.models.fields.JSONTextField()),
                ("calls", models.BigIntegerField(default=0)),
                ("tokens", models.BigIntegerField(default=0)),
                ("cost", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=20)),
                ("seconds_left", models.FloatField(help_text="As of when its clock last stopped.", null=True)),
                ("deadline", models.DateTimeField(db_index=True, help_text="Set while its clock runs.", null=True)),
                (
                    "root",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.run"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        help_text="The run that set it.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[],
            options={
                "verbose_name_plural": "usage",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agents_app.run",),
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("position", models.PositiveIntegerField()),
                ("wire_id", agents_app.models.fields.JSONTextField()),
                ("name", models.CharField(max_length=200)),
                ("arguments", agents_app.models.fields.JSONTextField(help_text="As the model gave them.")),
                (
                    "edited_arguments",
                    agents_app.models.fields.JSONTextField(help_text="As a person changed them.", null=True),
                ),
                ("resolved", models.BooleanField(default=False, help_text="Whether a person supplied the result.")),
                (
                    "replay_of",
                    models.UUIDField(help_text="In a trial: the recorded call whose outcome it was given.", null=True),
                ),
                ("has_effects", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("waiting", "waiting"),
                            ("running", "running"),
                            ("unknown", "unknown"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("denied", "denied"),
                            ("interrupted", "interrupted"),
                        ],
                        max_length=16,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("result", agents_app.models.fields.JSONTextField(null=True)),
                ("error_code", models.CharField(blank=True, max_length=64)),
                ("error_message", agents_app.models.fields.JSONTextField(default=str)),
                (
                    "late_outcome",
                    agents_app.models.fields.JSONTextField(
                        help_text="What the tool returned after the run had stopped waiting.", null=True
                    ),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tool_calls", to="agents_app.run"
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tool_calls",
                        to="agents_app.step",
                    ),
                ),
            ],
            options={"ordering": ["position"], "default_permissions": ()},
        ),
        migrations.AddField(
            model_name="run",
            name="parent_call",
            field=models.OneToOneField(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="child_run",
                to="agents_app.toolcall",
            ),
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("approval", "Approval"),
                            ("unknown_outcome", "Unknown Outcome"),
                            ("question", "Question"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", agents_app.models.fields.JSONTextField(default=str)),
                (
                    "decision",
                    models.CharField(blank=True, help_text='A decision, "expired" or "cancelled".', max_length=16),
                ),
                ("note", agents_app.models.fields.JSONTextField(default=str)),
                ("decided_by_name", models.TextField(blank=True, help_text="Kept in case the user is deleted.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                (
                    "decided_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="approvals", to="agents_app.run"
                    ),
                ),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="approvals", to="agents_app.toolcall"
                    ),
                ),
            ],
            options={
                "ordering": ["created_at"],
                "permissions": [("decide_approval", "Can decide approvals")],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ToolDefinition",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_-]+\\Z", "Use 1 to 64 letters, digits, underscores or hyphens."
                            )
                        ],
                    ),
                ),
                (
                    "description",
                    models.TextField(
                        blank=True, help_text="What it is for. A model reads this to choose a tool or a sub-agent."
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("sql", "SQL"),
                            ("http", "HTTP"),
                            ("script", "Script"),
                            ("model", "Django model"),
                            ("mcp", "MCP"),
                            ("python", "Python"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True, help_text="Switching it off also refuses calls from runs in flight."
                    ),
                ),
                (
                    "sql",
                    models.TextField(blank=True, help_text="Write :name where an argument goes.", verbose_name="SQL"),
                ),
                ("method", models.CharField(blank=True, max_length=8)),
                ("path", models.TextField(blank=True, help_text="For example /orders/{order_id}/refund")),
                (
                    "base_url",
                    models.TextField(
                        blank=True, help_text="Only if it differs from the connection's.", verbose_name="base URL"
                    ),
                ),
                (
                    "python",
                    models.TextField(
                        blank=True, help_text='For example: return api.get("/orders/{id}", args)', verbose_name="Python"
                    ),
                ),
                (
                    "script",
                    models.TextField(
                        blank=True,
                        help_text="The body of an async function of api and args.",
                        verbose_name="JavaScript",
                    ),
                ),
                ("model", models.CharField(blank=True, max_length=200)),
                (
                    "fields",
                    agents_app.models.fields.JSONTextField(blank=True, default=list, verbose_name="readable fields"),
                ),
                ("filters", agents_app.models.fields.JSONTextField(blank=True, default=list)),
                (
                    "owner_field",
                    models.CharField(
                        blank=True,
                        help_text='Limits it to the user\'s own rows. For example "owner" or "customer__user".',
                        max_length=200,
                    ),
                ),
                ("remote_name", models.CharField(blank=True, max_length=200)),
                ("remote_schema", agents_app.models.fields.JSONTextField(blank=True, null=True)),
                (
                    "serve_mcp",
                    models.BooleanField(
                        default=False,
                        help_text="Offers it at /mcp, to everyone who may start runs.",
                        verbose_name="serve over MCP",
                    ),
                ),
                ("parameters", agents_app.models.fields.JSONTextField(blank=True, default=list)),
                (
                    "annotations",
                    agents_app.models.fields.JSONTextField(
                        blank=True,
                        default=dict,
                        help_text="SQL and GET count as read-only unless you say no. Only these two make a call safe to repeat.",
                    ),
                ),
                ("requires_approval", agents_app.models.fields.JSONTextField(blank=True, default=bool)),
                (
                    "approval_timeout",
                    models.FloatField(blank=True, help_text="Seconds until an approval expires.", null=True),
                ),
                (
                    "on_unknown",
                    models.CharField(
                        choices=[("ask", "Wait for a person"), ("tell_model", "Tell the model")],
                        default="ask",
                        max_length=16,
                        verbose_name="when the outcome is unknown",
                    ),
                ),
                (
                    "timeout",
                    models.FloatField(
                        blank=True, help_text="Seconds. By default it follows the connection's.", null=True
                    ),
                ),
                (
                    "compatible_with",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, help_text='For example {"providers": ["anthropic"]}'
                    ),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tools",
                        to="agents_app.connection",
                    ),
                ),
            ],
            options={"verbose_name": "tool", "ordering": ["name"], "abstract": False},
        ),
        migrations.AddField(
            model_name="agentdefinition",
            name="tools",
            field=models.ManyToManyField(blank=True, related_name="agents", to="agents_app.tooldefinition"),
        ),
        migrations.CreateModel(
            name="Trial",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                (
                    "delegation",
                    models.CharField(blank=True, help_text="With one, `agent` is its parent.", max_length=64),
                ),
                ("subject", models.CharField(help_text="The agent that is run.", max_length=64)),
                (
                    "candidates",
                    agents_app.models.fields.JSONTextField(help_text="Each with its name, its backend and its pins."),
                ),
                ("judge", agents_app.models.fields.JSONTextField(null=True)),
                ("budget", agents_app.models.fields.JSONTextField()),
                (
                    "edge_budget",
                    agents_app.models.fields.JSONTextField(
                        help_text="The delegation's own limits, which each case has too.", null=True
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("finished", "Finished"),
                            ("exhausted", "Out of budget"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                        ],
                        default="running",
                        max_length=16,
                    ),
                ),
                ("problem", agents_app.models.fields.JSONTextField(default=str)),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, help_text="Set when it may be able to move on.", null=True),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "permissions": [("add_trial", "Can start trials")],
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="trial",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="runs", to="agents_app.trial"
            ),
        ),
        migrations.CreateModel(
            name="TrialCase",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("candidate", models.PositiveSmallIntegerField()),
                (
                    "judge_run",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.run"
                    ),
                ),
                (
                    "run",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.run"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.run"
                    ),
                ),
                (
                    "trial",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="agents_app.trial",
                    ),
                ),
            ],
            options={"ordering": ["pk"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                (
                    "url",
                    models.TextField(
                        help_text="Or ${AGENTS_SECRET_NAME}, if the address is itself a secret.", verbose_name="URL"
                    ),
                ),
                (
                    "secret",
                    models.CharField(
                        help_text="Write ${AGENTS_SECRET_NAME}, and set that variable to whsec_ and 32 random bytes in base64.",
                        max_length=200,
                    ),
                ),
                ("on_finish", models.BooleanField(default=True, verbose_name="when a run ends")),
                ("on_wait", models.BooleanField(default=True, verbose_name="when a run waits for a person")),
                ("is_active", models.BooleanField(default=True, help_text="Switching it off also ends its retries.")),
                (
                    "agent",
                    models.ForeignKey(
                        blank=True,
                        help_text="Only for runs that were started on this agent.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="webhooks",
                        to="agents_app.agentdefinition",
                    ),
                ),
            ],
            options={"ordering": ["name"]},
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("event", models.CharField(max_length=32)),
                ("body", models.TextField()),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("delivered", "Delivered"), ("failed", "Failed")],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("outcome", models.TextField(blank=True, verbose_name="last outcome")),
                ("due_at", models.DateTimeField(null=True, verbose_name="next attempt")),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="agents_app.run"
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="deliveries",
                        to="agents_app.webhook",
                    ),
                ),
            ],
            options={
                "verbose_name": "webhook delivery",
                "verbose_name_plural": "webhook deliveries",
                "ordering": ["-created_at"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("entry", agents_app.models.fields.JSONTextField(help_text="As in a definition file.")),
                (
                    "links",
                    agents_app.models.fields.JSONTextField(
                        help_text="The ids behind the names in the entry, which may be renamed later."
                    ),
                ),
                ("author", models.TextField(blank=True)),
                ("note", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="revisions",
                        to="agents_app.agentdefinition",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="revisions",
                        to="agents_app.agentversion",
                    ),
                ),
            ],
            options={
                "ordering": ["-number"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("agent", "number"), name="agents_revision_unique")],
            },
        ),
        migrations.AddConstraint(
            model_name="step", constraint=models.UniqueConstraint(fields=("run", "number"), name="agents_step_unique")
        ),
        migrations.AddConstraint(
            model_name="allowance",
            constraint=models.UniqueConstraint(fields=("run", "scope", "key"), name="agents_allowance_unique"),
        ),
        migrations.AddConstraint(
            model_name="toolcall",
            constraint=models.UniqueConstraint(fields=("step", "position"), name="agents_call_unique"),
        ),
        migrations.AddConstraint(
            model_name="toolcall",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("finished_at", None), ("status__in", ["pending", "running", "unknown", "waiting"])),
                    models.Q(("error_code", ""), ("finished_at__isnull", False), ("status", "succeeded")),
                    models.Q(
                        ("finished_at__isnull", False),
                        ("status__in", ["failed", "denied", "interrupted"]),
                        models.Q(("error_code", ""), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="agents_call_status",
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("decision", "")), fields=["expires_at"], name="agents_approval_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.UniqueConstraint(
                condition=models.Q(("decision", "")), fields=("call",), name="agents_approval_one_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("decided_at", None), ("decision", "")),
                    models.Q(models.Q(("decision", ""), _negated=True), ("decided_at__isnull", False)),
                    _connector="OR",
                ),
                name="agents_approval_decided",
            ),
        ),
        migrations.AddIndex(
            model_name="tooldefinition",
            index=models.Index(condition=models.Q(("is_active", False)), fields=["id"], name="agents_tool_off"),
        ),
        migrations.AddConstraint(
            model_name="tooldefinition",
            constraint=models.CheckConstraint(
                condition=models.Q(("kind__in", ["python", "model"]), ("connection__isnull", False), _connector="OR"),
                name="agents_tool_has_connection",
                violation_error_message="Choose the connection that this tool uses.",
            ),
        ),
        migrations.AddIndex(model_name="run", index=models.Index(fields=["thread"], name="agents_run_thread")),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("finished_at", None), ("parent", None)), fields=["owner"], name="agents_run_active"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="agents_run_due"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("turn__gt", 0)), fields=("thread", "turn"), name="agents_run_turn"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("idempotency_key",),
                name="agents_run_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("due_at__isnull", False),
                        ("finished_at", None),
                        ("status__in", ["queued", "running"]),
                        ("waiting_for", ""),
                    ),
                    models.Q(
                        ("finished_at", None), ("status", "waiting"), models.Q(("waiting_for", ""), _negated=True)
                    ),
                    models.Q(
                        ("due_at", None),
                        ("finished_at__isnull", False),
                        ("status__in", ["succeeded", "failed", "cancelled"]),
                    ),
                    _connector="OR",
                ),
                name="agents_run_status",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("parent", None), ("parent_call", None), ("root", models.F("id"))),
                    models.Q(("parent__isnull", False), ("parent_call__isnull", False)),
                    _connector="OR",
                ),
                name="agents_run_lineage",
            ),
        ),
        migrations.AddConstraint(
            model_name="trialcase",
            constraint=models.UniqueConstraint(fields=("trial", "source", "candidate"), name="agents_case_unique"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="agents_delivery_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("due_at__isnull", False), ("status", "pending")),
                    models.Q(models.Q(("status", "pending"), _negated=True), ("due_at", None)),
                    _connector="OR",
                ),
                name="agents_delivery_status",
            ),
        ),
    ]
