import pytest
from django.db import connection

from agents_app import runs, submissions
from agents_app.models import Run, Submission


def test_with_atomic_requests_a_crash_undoes_the_view_and_keeps_the_claim(admin_client, agent, llm, monkeypatch):
    def start_and_crash(*arguments, start=runs.start, **options):
        start(*arguments, **options)
        raise RuntimeError

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(runs, "start", start_and_crash)
    form = {"agent": agent().name, "task": "Go", "csrfmiddlewaretoken": "a" * submissions.CSRF_TOKEN_LENGTH}

    with pytest.raises(RuntimeError):
        admin_client.post("/runs/", form)

    assert (Run.objects.count(), Submission.objects.count()) == (0, 1)
