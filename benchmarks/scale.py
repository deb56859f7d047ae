"""Pages, usage figures, the sweep and the claim, with 100,000 runs."""

from .long_runs import page_milliseconds
from .rig import Rig, task
from .systems import Ours

_PAGES = ("/runs/", "/runs/?status=failed", "/runs/inbox/", "/api/v1/runs/", "/api/v1/runs/?status=cancelled")
_PAGES_OF_THE_ADMIN = ("run/", "run/?status__exact=failed")
_SWEEP = (
    "import timeit; from agents_app.workers import sweeper; print(sorted(timeit.repeat(sweeper.sweep, number=1))[2])"
)
# The runs are spread over 20 agents and 30 days. One in 20 has failed.
_RUN = {
    "id": "copy.id",
    "root_id": "copy.id",
    "thread": "copy.id",
    "agent": "'agent' || n % 20",
    "status": "CASE WHEN n % 20 = 7 THEN 'failed' ELSE 'succeeded' END",
    "created_at": "created_at - n * interval '25 s'",
    "finished_at": "finished_at - n * interval '25 s'",
}
_QUEUED = {"status": "'queued'", "finished_at": "NULL", "due_at": "now()", "lane": "(n % {users})::text"}
_QUEUED["priority"] = "CASE WHEN n % 10 = 0 THEN 'normal' ELSE 'bulk' END"
_CLAIM = """
import statistics, timeit
from agents_app.runtime.state import run_queue
from agents_app.runtime.infra import worker_health
def claim():
    assert run_queue.claim_next(run_queue.Slots("bench", 200))
print(*(statistics.median(timeit.repeat(each, number=1, repeat=51)) * 1000 for each in (claim, worker_health.report)))
"""


# Half a year, 30 agents, 6 models, 4 saved backends and 2,000 owners, all independent of each other. One run in 20 has
# failed, for one of 5 reasons. Each made 8 requests, and one in 10 fell back to another model on the way.
_DRAW = "abs(hashint4(n * 8 + {})::bigint)".format
_SPREAD = _RUN | {
    "agent": f"'agent' || {_DRAW(0)} % 30",
    "model": f"'model' || {_DRAW(1)} % 6",
    "backend_name": f"CASE WHEN {_DRAW(2)} % 5 = 0 THEN 'backend' || {_DRAW(1)} % 6 % 4 ELSE '' END",
    "owner_id": f"(SELECT max(id) FROM auth_user) - {_DRAW(3)} % 2000",
    "error_code": f"CASE WHEN n % 20 = 7 THEN 'reason' || {_DRAW(4)} % 5 ELSE '' END",
    "created_at": "created_at - n * interval '155 s'",
    "finished_at": "finished_at - n * interval '155 s'",
}
_REQUEST = {
    "id": "gen_random_uuid()",
    "run_id": "copy.id",
    "step_id": "NULL",
    "model": f"'model' || ({_DRAW(1)} + (n % 10 = 0 AND real.id < '80000000-0000-0000-0000-000000000000')::int) % 6",
    "cost": "0.0012345",
    "started_at": "started_at - n * interval '155 s'",
}
_OWNERS = """
from django.contrib.auth.models import User
User.objects.bulk_create(User(username=f"owner{n}") for n in range(2000))
"""
_FILL = """
import importlib, time
from django.apps import apps
from django.db import connection
from agents_app.models import LedgerLine
from agents_app.runtime.control import ledger_totals
LedgerLine.objects.all().delete()
started = time.perf_counter()
importlib.import_module("agents_app.migrations.0011_ledger").fill(apps, connection.schema_editor())
filled = time.perf_counter() - started
connection.cursor().execute("ANALYZE")
def add_entries(count):
    latest = LedgerLine.objects.filter(level="owner").order_by("-day").values(*LedgerLine.KEY)[:count]
    LedgerLine.objects.bulk_create(LedgerLine(requests=1, **key) for key in latest)
add_entries(ledger_totals.FOLD_FROM)
started = time.perf_counter()
count = ledger_totals.fold()
print(filled, count, time.perf_counter() - started)
add_entries(ledger_totals.FOLD_FROM - 1)  # As many as can wait to be folded.
"""


def usage(rig: Rig) -> None:
    ours = Ours(rig)
    ours.run(task(7))
    ours.site.signal(ours.process)  # Its sweep would fold the entries that are added below.
    ours.site.manage("shell", "-c", _OWNERS)
    ours.query("CREATE TABLE copy AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, 99999) n")
    _multiply(ours, "run", _SPREAD)
    _multiply(ours, "modelcall", _REQUEST)
    ours.query("VACUUM ANALYZE")
    filled, entries, folded = ours.site.manage("shell", "-v0", "-c", _FILL).stdout.split()
    ours.query("VACUUM ANALYZE")
    [[requests]] = ours.query("SELECT count(*) FROM agents_app_modelcall")
    [[lines]] = ours.query("SELECT count(*) FROM agents_app_ledgerline")
    runs = sum(row["runs"] for row in ours.site.get("usage/")["results"])
    print(f"With {runs:,} runs and {requests:,} requests, in {lines:,} lines of the ledger:")
    groupings = ("agent", "model", "backend", "day")
    paths = [f"/admin/agents_app/usage/?days={days}&by={by}" for days in (30, 180) for by in groupings]
    paths.append("/admin/agents_app/usage/?days=180&agent=agent1")
    for path in (*paths, *(f"/api/v1/usage/?by={by}" for by in groupings)):
        print(f"  {path:<48} {page_milliseconds(ours, path):4.0f} ms")
    print(f"  {f'Folding {entries} entries':<48} {float(folded) * 1000:4.0f} ms")
    print(f"  {'Filling the ledger, as the migration does':<48} {float(filled):4.0f} s")


def scale(rig: Rig) -> None:
    ours = Ours(rig)
    ours.run(task(7))
    ours.query("CREATE TABLE copy AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, 99999) n")
    _multiply(ours, "run", _RUN)
    _multiply(ours, "step", {"id": "gen_random_uuid()", "run_id": "copy.id"})
    ours.query("VACUUM ANALYZE")
    [[runs, steps]] = ours.query("SELECT (SELECT count(*) FROM agents_app_run), count(*) FROM agents_app_step")
    print(f"With {runs:,} runs and {steps:,} steps:")
    for path in (*_PAGES, "/api/v1/threads/", *(f"/admin/agents_app/{each}" for each in _PAGES_OF_THE_ADMIN)):
        print(f"  {path:<48} {page_milliseconds(ours, path):4.0f} ms")
    print(f"  {'The sweep':<48} {float(ours.site.manage('shell', '-v0', '-c', _SWEEP).stdout) * 1000:4.0f} ms")


def claims(rig: Rig) -> None:
    for count, users in ((1000, 1), (100_000, 1), (100_000, 1000)):
        ours = Ours(rig)
        ours.run(task(0))
        ours.site.signal(ours.process)
        ours.query(f"CREATE TABLE copy AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {count}) n")
        _multiply(ours, "run", _RUN | {name: value.format(users=users) for name, value in _QUEUED.items()})
        ours.query("VACUUM ANALYZE")
        claim, health = map(float, ours.site.manage("shell", "-v0", "-c", _CLAIM).stdout.split())
        print(f"{count:>7,} queued, of {users:>5,} users: a claim takes {claim:.0f} ms, and /healthz {health:.0f} ms")


def _multiply(ours: Ours, table: str, changes: dict[str, str]) -> None:
    """Copy the one real run's rows for each row of `copy`."""
    found = ours.query(
        "SELECT column_name FROM information_schema.columns WHERE table_name = %s", f"agents_app_{table}"
    )
    values = {name: changes.get(name, f'real."{name}"') for [name] in found}
    names = ", ".join(f'"{name}"' for name in values)
    table = f"agents_app_{table}"
    ours.query(f"INSERT INTO {table} ({names}) SELECT {', '.join(values.values())} FROM {table} real, copy")
