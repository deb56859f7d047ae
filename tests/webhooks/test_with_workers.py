import base64
import threading

from standardwebhooks import Webhook as Verifier

from tests.support.loopback import Loopback, until
from tests.support.services import free_port

SECRET = f"whsec_{base64.b64encode(b'k' * 32).decode()}"
HOOK = "Webhook.objects.create(name='h', url='http://127.0.0.1:%d/', secret='${AGENTS_SECRET_HOOK}')"
BEAT = """
from agentsite.celery import app
app.conf.beat_schedule = {"report": {"task": "agents_app.start_run", "schedule": 1, "args": ["solo", "Report"]}}
"""


def test_a_delivery_survives_a_receiver_that_is_down_and_the_death_of_its_sender(cluster):
    port, answering = free_port(), threading.Event()
    cluster.environment["AGENTS_SECRET_HOOK"] = SECRET
    cluster.load('[[agents]]\nname = "solo"')
    cluster.manage("shell", "-c", HOOK % port)
    first, run_id = cluster.worker(), cluster.start("solo")
    until(lambda: cluster.query("SELECT 1 FROM agents_app_delivery WHERE outcome LIKE 'ConnectError%'"))
    receiver = Loopback(lambda seen: answering.wait(60) and {}, port)
    try:
        until(lambda: receiver.requests)
        cluster.signal(first)
        answering.set()
        cluster.worker()
        until(lambda: cluster.query("SELECT 1 FROM agents_app_delivery WHERE status = 'delivered'"), 60)
    finally:
        receiver.close()

    assert len({seen.headers["webhook-id"] for seen in receiver.requests}) == 1
    verified = [Verifier(SECRET).verify(seen.content, seen.headers)["data"] for seen in receiver.requests]
    assert [(each["run"], each["status"]) for each in verified] == [(run_id, "succeeded")] * 2


def test_celery_beat_schedules_an_agent(cluster):
    cluster.load('[[agents]]\nname = "solo"')
    (cluster.folder / "scheduled.py").write_text(BEAT)
    cluster.worker()
    cluster.spawn("-m", "celery", "-A", "scheduled", "beat")
    done = until(lambda: len(found := cluster.get("runs/", status="succeeded")["results"]) > 1 and found, 60)
    assert {run["task"] for run in done} == {"Report"}
