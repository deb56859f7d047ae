"""Records a release's fixtures, by running its own code: `python -m tests.upgrade.record CHECKOUT`.

Record each release once, with the libraries that it pinned, and never edit the result.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.loopback import until
from tests.support.model_server import ModelServer
from tests.support.services import Postgres
from tests.support.site import Site

from . import public_names, scenario

_ADD_WEBHOOK = (
    "Webhook.objects.create(name='hook', url='${AGENTS_SECRET_HOOK_URL}', secret='${AGENTS_SECRET_HOOK_KEY}')"
)
# The worker's row holds the name of the machine.
_AFTER_THE_CRASH = """
from agents_app import runs
runs.start("keeper", "queued", user=User.objects.get())
Worker.objects.all().delete()
"""


def main(checkout):
    commit = subprocess.check_output(["git", "-C", checkout, "rev-parse", "--short=7", "HEAD"], text=True).strip()
    for database in ("sqlite", "postgres"):
        (target := scenario.RELEASES / commit / database).mkdir(parents=True)
        with ExitStack() as stack:
            site = stack.enter_context(closing(Site(stack.enter_context(TemporaryDirectory()))))
            site.manager, site.environment["PYTHONPATH"] = checkout / "manage.py", str(checkout)
            llm = stack.enter_context(closing(ModelServer()))
            shop = stack.enter_context(closing(scenario.Shop(recording=True)))
            scenario.configure(site, llm, shop)
            if database == "postgres":
                postgres = stack.enter_context(closing(Postgres()))
                site.environment["DATABASE_URL"] = postgres.url(postgres.new_database())
            _leave_runs_in_flight(site, shop)
            dump = _dump_postgres(site, postgres) if database == "postgres" else _dump_sqlite(site)
            (target / "dump.sql").write_text(dump, encoding="utf-8")
            (target / "api.json").write_text(json.dumps(scenario.read_api(site)) + "\n")
            shutil.copytree(site.folder / "data" / "uploads", target / "uploads")
            if database == "sqlite":
                _record_files(site, target.parent)


def _leave_runs_in_flight(site, shop):
    site.set_up()
    site.load(scenario.DEFINITIONS)
    site.manage("shell", "-c", _ADD_WEBHOOK)
    server = site.serve()

    site.wait(site.start("counter", "succeeded"))
    trial = site.api.post("trials/", json={"agent": "counter", "backends": ["anthropic:counter"]}).json()
    until(lambda: site.get(f"trials/{trial['id']}/")["status"] == "finished")
    site.wait(site.start("counter", "failed", budget={"max_tokens": 1}))

    site.start("coder", "in a code block")
    [first] = site.approvals()
    site.api.post(f"approvals/{first['id']}/", json={"decision": "approve"}).raise_for_status()
    site.approvals()
    site.start("boss", "child awaits approval", inputs={"customer": "a guest"})
    form = {"agent": "chat", "task": "turn 1", "thread": "lid"}
    site.wait(site.api.post("runs/", data=form, files={"files": scenario.PHOTO}).json()["id"])
    site.start("chat", "turn 2", thread="lid")
    site.approvals(3)
    site.wait(site.start("chat", "turn 3", thread="lid"), ["waiting"])

    site.start("cashier", "killed inside a tool")
    until(lambda: shop.writes["/charge"])
    site.signal(server)
    site.manage("shell", "-c", _AFTER_THE_CRASH)


def _dump_sqlite(site):
    with closing(sqlite3.connect(site.folder / "data" / "agents.sqlite3")) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def _dump_postgres(site, postgres):
    command = [postgres.bin / "pg_dump", "--rows-per-insert=1000", "--no-owner", site.environment["DATABASE_URL"]]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines(keepends=True)
    # Lines that begin with a backslash are for psql, and the test loads the dump through psycopg.
    return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))


def _record_files(site, target):
    (target / "definitions.toml").write_text(site.manage("agents_export").stdout, encoding="utf-8")
    site.manage("agents_export", "keeper", "--folder", target / "saved_agent")
    site.environment["DJANGO_SETTINGS_MODULE"] = "agentsite.settings"
    names = subprocess.check_output([site.python, public_names.__file__], env=site.environment, cwd=site.folder)
    (target / "public_names.txt").write_bytes(names)


if __name__ == "__main__":
    os.environ.pop("REDIS_URL", None)
    os.environ.pop("DATABASE_URL", None)
    main(Path(sys.argv[1]).resolve())
