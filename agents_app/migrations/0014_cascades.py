from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0013_chat"),
        ("contenttypes", "0002_remove_content_type_name"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="CascadeCall",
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
                (
                    "digest",
                    models.CharField(help_text="Of the backend. An edited cascade starts a new record.", max_length=64),
                ),
                ("agent", models.CharField(max_length=64)),
                (
                    "outcome",
                    models.CharField(
                        choices=[("accepted", "accepted"), ("escalated", "escalated"), ("bypassed", "bypassed")],
                        max_length=16,
                    ),
                ),
                ("draft_cost", models.DecimalField(decimal_places=10, max_digits=20, null=True)),
                (
                    "full_estimate",
                    models.DecimalField(
                        decimal_places=10,
                        help_text="If accepted: the cost of the draft's tokens at the full model's prices.",
                        max_digits=20,
                        null=True,
                    ),
                ),
                (
                    "agreed",
                    models.BooleanField(help_text="Null without an audit, and if the audit gave no answer.", null=True),
                ),
                ("created_at", models.DateTimeField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="CascadePause",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64)),
                ("agent", models.CharField(max_length=64)),
                ("backend_name", models.CharField(blank=True, max_length=64)),
                ("reason", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "ended_at",
                    models.DateTimeField(
                        help_text="When staff put it back in use. Older audits stop counting.", null=True
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Case",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", agents_app.models.fields.JSONTextField(blank=True, default=str)),
                ("inputs", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "expected",
                    agents_app.models.fields.JSONTextField(
                        blank=True, help_text="The right answer, or some of its fields.", null=True
                    ),
                ),
                ("context", agents_app.models.fields.JSONTextField(blank=True, null=True)),
                ("account", models.CharField(blank=True, db_index=True, max_length=200)),
                ("thread", models.CharField(blank=True, db_index=True, max_length=64)),
                ("as_member", models.BooleanField(default=False)),
                ("about_id", models.CharField(blank=True, max_length=255)),
                (
                    "branched_from",
                    agents_app.models.fields.JSONTextField(
                        help_text="The threads that its run's thread copied, and their owners.", null=True
                    ),
                ),
                (
                    "audience",
                    models.CharField(
                        choices=[("everyone", "Everyone"), ("owner", "Its owner and staff"), ("staff", "Staff")],
                        default="everyone",
                        max_length=8,
                    ),
                ),
            ],
            options={"ordering": ["pk"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="CaseSet",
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
                ("description", models.TextField(blank=True)),
            ],
            options={"ordering": ["name"]},
        ),
        migrations.RemoveConstraint(model_name="run", name="agents_run_lineage"),
        migrations.AddField(
            model_name="agentdefinition",
            name="default_backend",
            field=agents_app.models.fields.JSONTextField(
                blank=True, help_text="Serves the runs and delegations that name no backend.", null=True
            ),
        ),
        migrations.AddField(
            model_name="delegationbackend",
            name="cascade",
            field=agents_app.models.fields.JSONTextField(
                blank=True, help_text="Cheaper backends that draft before this one is asked.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="cascade",
            field=agents_app.models.fields.JSONTextField(
                help_text="The outcome of its backend's cascade, and the reason.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="shadow",
            field=models.CharField(
                blank=True,
                choices=[("draft", "Draft"), ("audit", "Audit")],
                db_default="",
                default="",
                help_text="Set on a cascade's draft or audit, and on the runs below it. They have no side effects.",
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="baseline",
            field=agents_app.models.fields.JSONTextField(
                help_text="On cases: the live agent, and the `place` of its answers.", null=True
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="cases_from",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The set or the file. Empty for a trial on runs.",
                max_length=255,
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="compare",
            field=agents_app.models.fields.JSONTextField(
                help_text="The fields that are scored. Null for the whole output.", null=True
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="full",
            field=models.TextField(
                blank=True, db_default="", default="", help_text="The candidate that is the full model."
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="margin",
            field=models.FloatField(db_default=0.01, default=0.01, help_text="How much worse a recommendation may be."),
        ),
        migrations.AddField(
            model_name="trial",
            name="note",
            field=agents_app.models.fields.JSONTextField(help_text="Why there is no baseline.", null=True),
        ),
        migrations.AddField(
            model_name="trial", name="settled_cases", field=models.PositiveIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            model_name="trial",
            name="settled_cost",
            field=models.DecimalField(db_default=Decimal("0"), decimal_places=10, default=Decimal("0"), max_digits=20),
        ),
        migrations.AddField(
            model_name="trial", name="settled_tokens", field=models.BigIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            model_name="trialcase",
            name="grader_run",
            field=models.OneToOneField(
                help_text="The judge's run against the expected answer.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="agents_app.run",
            ),
        ),
        migrations.AddField(
            model_name="trialcase",
            name="is_settled",
            field=models.BooleanField(
                db_default=False, default=False, help_text="It has ended, and the trial has its spend."
            ),
        ),
        migrations.AddField(
            model_name="trialcase",
            name="request",
            field=agents_app.models.fields.JSONTextField(
                help_text="The task and inputs, if this entrant's differ from the case's.", null=True
            ),
        ),
        migrations.AddField(
            model_name="webhook",
            name="on_cascade",
            field=models.BooleanField(db_default=False, default=False, verbose_name="when a cascade stands aside"),
        ),
        migrations.AlterField(
            model_name="ledgerline",
            name="purpose",
            field=models.CharField(
                choices=[("run", "Run"), ("trial", "Trial"), ("try_out", "Try Out"), ("audit", "Audit")],
                default="run",
                max_length=8,
            ),
        ),
        migrations.AlterField(
            model_name="trialcase",
            name="source",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.run"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("parent", None), ("parent_call", None), ("root", models.F("id"))),
                    models.Q(("parent__isnull", False), ("parent_call__isnull", False)),
                    models.Q(("parent__isnull", False), ("shadow", "draft")),
                    _connector="OR",
                ),
                name="agents_run_lineage",
            ),
        ),
        migrations.AddField(
            model_name="cascadecall",
            name="audit",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="agents_app.run"
            ),
        ),
        migrations.AddConstraint(
            model_name="cascadepause",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("digest", "agent"), name="agents_pause_unique"
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="about_type",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="contenttypes.contenttype",
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="corrected_by",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="owner",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="source",
            field=models.ForeignKey(
                help_text="Until it is pruned.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="agents_app.run",
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="trial",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.trial"
            ),
        ),
        migrations.AddField(
            model_name="trialcase",
            name="case",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents_app.case"
            ),
        ),
        migrations.AddIndex(
            model_name="trialcase",
            index=models.Index(
                condition=models.Q(("is_settled", False)), fields=["trial", "id"], name="agents_case_unsettled"
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="case_set",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="cases", to="agents_app.caseset"
            ),
        ),
        migrations.AddIndex(
            model_name="cascadecall", index=models.Index(fields=["digest", "created_at"], name="agents_cascade_calls")
        ),
        migrations.AddIndex(
            model_name="cascadecall",
            index=models.Index(
                condition=models.Q(("agreed__isnull", False)),
                fields=["digest", "agent", "created_at"],
                name="agents_cascade_audits",
            ),
        ),
        migrations.AddConstraint(
            model_name="case",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("case_set", None), ("trial__isnull", False)),
                    models.Q(("case_set__isnull", False), ("trial", None)),
                    _connector="OR",
                ),
                name="agents_case_has_one_home",
            ),
        ),
    ]
