"""An interactive user behind a batch, and two workers at a provider's rate limit."""

import threading
import time
from statistics import median

import httpx2

from .rig import Rig, task
from .systems import Ours

# More than 2,000, so that as many are still queued at the last probe.
_BATCH, _PROBES = 2600, 30
_ADD_USER = """
from django.contrib.auth.models import Permission, User
from rest_framework.authtoken.models import Token
user = User.objects.create_user("other")
user.user_permissions.add(Permission.objects.get(content_type__app_label="agents_app", codename="add_run"))
print(Token.objects.create(user=user).key)
"""


def backlog(rig: Rig) -> None:
    """Queue bulk runs of two one-second requests. While they drain, another user starts interactive runs."""
    ours = Ours(rig, slots=32)
    token = ours.site.manage("shell", "-v0", "-c", _ADD_USER).stdout.strip()
    ours.site.signal(ours.process)
    ids = [ours.site.start("bench", task(1, 1), priority="bulk") for _ in range(_BATCH)]
    surpluses, done = [], threading.Event()

    def count_messages() -> None:
        while not done.wait(0.25):
            # Runs are counted on both sides of the messages, because their number changes meanwhile.
            before, held, after = _unfinished(ours), _messages(ours), _unfinished(ours)
            surpluses.append((held - max(before, after), held))

    threading.Thread(target=count_messages).start()
    try:
        ours.process, started = ours.add_worker(32), time.time()
        ours.finish(ids[:1])  # A new worker spends a second or two on importing its SDK.
        waits, queued = zip(*(_probe(rig, ours, token, f"p{n}") for n in range(_PROBES)), strict=True)
        seconds = ours.finish(ids) - started
    finally:
        done.set()
    print(f"With {min(queued):,} to {max(queued):,} bulk runs queued, POST to another user's first request:")
    print(f"  median {median(waits) * 1000:.0f} ms, slowest of {len(waits)} {max(waits) * 1000:.0f} ms")
    most, over = max(held for _, held in surpluses), sum(surplus > 0 for surplus, _ in surpluses)
    print(f"Messages: at most {most:,}, and more than the unfinished runs in {over} of {len(surpluses):,} samples")
    print(f"All {len(ids):,} bulk runs succeeded, in {seconds:.0f} s and {ours.peak_megabytes():.0f} MB")


def pacing(rig: Rig) -> None:
    """100 runs of two requests each, on two workers, at a server that allows 120 requests a minute."""
    for settings, stated in (("benchmarks.paced_settings", "stated"), ("agentsite.settings", "not stated")):
        for limit, window in (("120/60", "any minute"), ("2/1", "any second")):
            with Rig() as own:  # A new server, which has counted nothing yet.
                ours = Ours(own, slots=32, DJANGO_SETTINGS_MODULE=settings)
                ours.add_worker(32)
                started = time.time()
                ids = [ours.site.start("bench", f"{task(1, 0.2)} limit={limit}") for _ in range(100)]
                seconds = ours.finish(ids) - started
                [[sent, refused]] = ours.query(
                    "SELECT count(*), count(*) FILTER (WHERE error_code <> '') FROM agents_app_modelcall"
                )
            share = f"{refused} of {sent} requests refused ({refused / sent:.1%})"
            print(f"Limit {stated}, counted over {window}: all runs succeeded in {seconds:.0f} s, {share}", flush=True)


def _probe(rig: Rig, ours: Ours, token: str, label: str) -> tuple[float, int]:
    """Return the seconds from an interactive run's POST to its first request, and the length of the queue."""
    time.sleep(1)
    body = {"agent": "bench", "task": f"{task(0)} label={label}", "priority": "interactive"}
    queued, posted = _queued(ours), time.time()
    response = ours.site.api.post("runs/", json=body, headers={"Authorization": f"Token {token}"})
    ours.finish([response.raise_for_status().json()["id"]])
    return httpx2.get(rig.model_url).json()[label] - posted, queued


def _messages(ours: Ours) -> int:
    """Count those that wait in Redis, and those that a worker has fetched and not yet begun."""
    together = ours.redis.client.pipeline()
    together.llen("celery")
    together.hlen("unacked")
    return sum(together.execute())


def _queued(ours: Ours) -> int:
    return int(ours.query("SELECT count(*) FROM agents_app_run WHERE status = 'queued'")[0][0])


def _unfinished(ours: Ours) -> int:
    return int(ours.query("SELECT count(*) FROM agents_app_run WHERE finished_at IS NULL")[0][0])
