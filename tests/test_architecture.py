"""docs/architecture.md is true of the code."""

import re
import sys
import threading

from agents_app import tasks, tool
from tests.support.site import ROOT
from tests.support.wire import use

APP = ROOT / "agents_app"
PAGE = (ROOT / "docs" / "architecture.md").read_text()
PATH = re.findall(r"^\| \d+ \| `(.+?)` \| `(.+?)` \|", PAGE, re.M)


def test_every_file_and_folder_that_it_names_exists():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)) - {"agents_app/"}
    assert len(named) > 30
    assert [name for name in named if not (APP / name).exists()] == []


def test_a_run_passes_through_each_file_in_the_order_given(llm, agent, admin_client):
    agent(tools=[tool(lambda: 42, name="count")])
    llm.script(use("count"), "Done.")
    entered = []

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(str(APP)):
            entered.append((frame.f_code.co_filename, frame.f_code.co_qualname))

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        run = admin_client.post("/api/v1/runs/", {"agent": "helper", "task": "Go"}, "application/json").json()
        tasks.advance(run["id"])
        answer = admin_client.get(f"/api/v1/runs/{run['id']}/", headers={"Prefer": "wait=1"}).json()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)

    assert answer["output"] == "Done."
    assert len({file for file, _ in PATH}) == len(PATH) > 10
    rest = iter(entered)
    for file, name in PATH:
        assert any(at == str(APP / file) and f"{called}.".startswith(f"{name}.") for at, called in rest), (file, name)
