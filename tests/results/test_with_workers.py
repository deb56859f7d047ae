"""`on_finish` on real workers, which are killed."""

from tests.support.loopback import until

AGENTS = """
import os, signal, threading
from agents_app import ToolCallingAgent, signals
from agents_app.testing import ScriptedModel

FATE = os.environ.get("FATE")


class Notifier(ToolCallingAgent):
    name, model = "notifier", ScriptedModel(["Done."])

    def on_finish(self, run):
        if FATE == "dies after the run":
            threading.Event().wait()
        with open("calls.txt", "a") as calls:
            print(FATE, run.pk, run.output, file=calls)
        if FATE == "hangs in the call":
            threading.Event().wait()


if FATE == "dies after the run":
    signals.run_finished.connect(lambda **details: os.kill(os.getpid(), signal.SIGKILL), weak=False)
"""
START = "from agents_app import runs; runs.start('notifier', 'Go')"


def test_the_call_is_made_although_one_worker_is_killed_before_it_and_one_inside_it(cluster):
    (app := cluster.folder / "notifying").mkdir()
    (app / "__init__.py").touch()
    (app / "agents.py").write_text(AGENTS)
    (calls := cluster.folder / "calls.txt").touch()
    cluster.environment["AGENTS_APPS"] = "notifying"
    cluster.environment["PYTHONPATH"] += f":{cluster.folder}"
    cluster.manage("shell", "-c", START)

    def worker(fate, **options):
        cluster.environment["FATE"] = fate
        return cluster.worker("--pool=threads", **options)

    assert worker("dies after the run", wait=False).wait(60) == -9
    [(run_id, status)] = cluster.query("SELECT id, status FROM agents_app_run")
    assert (status, calls.read_text()) == ("succeeded", "")

    hanging = worker("hangs in the call")
    until(calls.read_text, 60)
    cluster.signal(hanging)
    # The web server was started without the agent's class.
    assert cluster.get(f"runs/{run_id}/")["on_finish"]["status"] == "pending"

    worker("lives")
    until(lambda: cluster.get(f"runs/{run_id}/")["on_finish"]["status"] == "delivered", 60)
    assert set(calls.read_text().splitlines()) == {f"{fate} {run_id} Done." for fate in ("hangs in the call", "lives")}
