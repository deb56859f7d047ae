from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from agents_app import delegate_to, runs
from agents_app.models import Attachment, Event, ModelCall, Run, Step, ToolCall, Trial, Webhook
from agents_app.runtime.control import prune
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.support.files import GIF
from tests.support.wire import use


def age(*rows):
    then = timezone.now() - timedelta(days=10)
    for row in rows:
        Run.objects.filter(**{"trial" if isinstance(row, Trial) else "root": row}).update(
            created_at=then, finished_at=then
        )
        Trial.objects.filter(pk=row.pk).update(created_at=then)


def left():
    call_command("agents_prune", "--days=7")
    return sorted(Run.objects.filter(parent=None).values_list("task", flat=True))


def test_old_trees_go_in_batches_with_their_files_and_the_rest_stays(llm, agent, monkeypatch, capsys):
    monkeypatch.setattr(prune, "BATCH", 2)
    llm.script(use("child", task="x"), "Done.", model="helper")
    agent(delegations=[delegate_to(agent("child"))])
    age(*(runs.run("helper", "old", files=[GIF]) for _ in range(5)))
    files = [Path(each.file.path) for each in Attachment.objects.all()]
    new = runs.run("helper", "new", files=[GIF])
    Run.objects.filter(pk=runs.start("helper", "queued").pk).update(created_at=timezone.now() - timedelta(days=99))

    assert (left(), capsys.readouterr().out) == (["new", "queued"], "Run trees deleted: 5.\n")

    assert [file.exists() for file in (*files, Path(new.attachments.get().file.path))] == [False] * 5 + [True]
    assert [model.objects.count() for model in (Step, ToolCall, ModelCall)] == [8, 1, 3]
    assert Event.objects.values("root").order_by().distinct().count() == 2


def test_what_a_conversation_a_branch_a_trial_or_a_webhook_still_needs_is_kept(llm, agent):
    agent()
    first, origin, source = (runs.run("helper", task) for task in ("first", "origin", "source"))
    with inline.without_workers():
        running.drive(
            trial := running.start_trial(setup.plan(Run.objects.all(), "helper", ["anthropic"], runs=1), None),
            inline.drive,
        )
    second, branch = runs.run("helper", "second", thread=first.thread), runs.finish(runs.branch(origin, 1))
    Webhook.objects.create(name="down", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_HOOK}")
    age(first, origin, source, runs.run("helper", "unsent"))
    assert left() == ["first", "origin", "origin", "second", "source", "source", "unsent"]
    age(second, branch, trial)
    assert (left(), Trial.objects.count()) == (["unsent"], 0)


def test_the_days_are_checked(transactional_db):
    with pytest.raises(CommandError, match="from 0"):
        call_command("agents_prune", "--days=-1")
