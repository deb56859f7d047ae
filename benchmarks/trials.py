"""A large trial: by the command on SQLite, and through the API on a worker."""

import json
import os
import tempfile
import time
from pathlib import Path

from tests.support.site import Site

from .rig import Rig, task
from .systems import Ours

_CASES = int(os.environ.get("AGENTS_BENCH_CASES", "2000"))
_BACKENDS = ["openai:gpt-4o", "openai:gpt-4o-mini", "openai:gpt-4.1-mini", "openai:gpt-4.1-nano"]
_AGENT = 'agents = [{ name = "sums", provider = "openai", model = "gpt-4o", options.stream = false }]'
# One case in ten expects another answer, so that the report has differences to show.
_RECORDS = [{"task": f"{task(0)} {n}", "expected": "Done." if n % 10 else "No."} for n in range(_CASES)]
_SAVE = """
from pathlib import Path
from agents_app.models import Case, CaseSet
from agents_app.trials.cases import files
case_set, cases = CaseSet.objects.create(name="many"), files.read(Path("cases.jsonl").read_bytes(), "cases.jsonl")
for case in cases:
    case.case_set = case_set
Case.objects.bulk_create(cases)
"""


def trial_inline(rig: Rig) -> None:
    site = Site(rig.enter_context(tempfile.TemporaryDirectory()), **rig.environment)
    rig.callback(site.close)
    site.set_up()
    _prepare(site)
    started = time.monotonic()
    options = [f"--backend={name}" for name in _BACKENDS]
    command = site.spawn(site.manager, "agents_trial", "sums", "--cases=many", "--min-accuracy=0.9", *options)
    _, status, usage = os.wait4(command.pid, 0)
    assert status == 0, site.logs()
    _say("By the command, on SQLite", started)
    print(f"  {usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak memory {usage.ru_maxrss / 1000:.0f} MB")
    site.web()
    _time_the_report(site)


def trial_on_workers(rig: Rig) -> None:
    ours = Ours(rig, slots=64)
    _prepare(ours.site)
    started = time.monotonic()
    response = ours.site.api.post("trials/", json={"agent": "sums", "cases": "many", "backends": _BACKENDS})
    assert response.status_code == 202, response.text
    print(f"Starting it: {time.monotonic() - started:.1f} s")
    while (status := ours.query("SELECT status FROM agents_app_trial")[0][0]) == "running":
        time.sleep(1)
    assert status == "finished", ours.site.logs()
    _say("On one worker, with PostgreSQL", started)
    _time_the_report(ours.site)


def _prepare(site: Site) -> None:
    site.load(_AGENT)
    Path(site.folder, "cases.jsonl").write_text("\n".join(map(json.dumps, _RECORDS)))
    site.manage("shell", "-c", _SAVE)


def _say(where: str, started: float) -> None:
    seconds, runs = time.monotonic() - started, _CASES * len(_BACKENDS)
    print(f"{where}: {_CASES:,} cases on {len(_BACKENDS)} candidates, {seconds:.0f} s, {runs / seconds:.0f} runs/s")


def _time_the_report(site: Site) -> None:
    [trial] = site.get("trials/")["results"]
    for name, path in (
        ("page", f"/admin/agents_app/trial/{trial['id']}/change/"),
        ("JSON", f"/api/v1/trials/{trial['id']}/"),
    ):
        times = [site.logged_in.get(path).raise_for_status().elapsed.total_seconds() for _ in range(3)]
        print(f"  The report's {name}: {sorted(times)[1]:.1f} s")
