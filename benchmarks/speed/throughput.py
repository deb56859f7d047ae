"""Requests a second with one worker and with two, what a request costs each server, and an idle worker's load."""

import re
import time
from collections import defaultdict
from statistics import mean

from ..processes import cpu_seconds
from ..rig import Rig, task
from ..systems import Ours
from . import turns

# The model answers at once, and there are more runs than slots, so a worker always has work.
_RUNS, _STEPS, _SLOTS, _ROUNDS, _IDLE_SECONDS = 128, 5, 32, 2, 5
_REQUESTS = _RUNS * (_STEPS + 1)
_POSITION = "SELECT pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
# Only transactions that write have an id. A savepoint has one of its own, but shares its transaction's time.
_COMMITS = "SELECT count(DISTINCT pg_xact_commit_timestamp(id::text::xid)) FROM generate_series(%s::int, %s::int) id"


def throughput(rig: Rig) -> None:
    sites = {"one worker": Ours(rig, _SLOTS), "two workers": Ours(rig, _SLOTS)}
    sites["two workers"].add_worker(_SLOTS)
    turns.warm_up(sites.values(), task(1, 1), runs=1, together=_SLOTS + 8)  # Too many for one worker.
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(turns.rounds(_ROUNDS)):
        for name, ours in turns.in_order(sites, number):
            with turns.awake(ours):
                for label, value in _saturate(rig, ours).items():
                    figures[label][name].append(value)
    print(f"{f'{_RUNS} runs of {_STEPS + 1} requests':<40}", *(f"{name:>12}" for name in sites))
    for label, values in figures.items():
        print(f"  {label:<38}", *(f"{mean(values[name]):12,.2f}" for name in sites), flush=True)
    _project({label: mean(values["one worker"]) for label, values in figures.items()})
    with turns.awake(sites["one worker"]):
        _idle(rig, sites["one worker"])


def _saturate(rig: Rig, ours: Ours) -> dict[str, float]:
    with ours.workers_paused():  # The web process's work of queueing the runs is left out.
        ids = [ours.start(task(_STEPS)) for _ in range(_RUNS)]
        [[wal_before, first_id]] = ours.query(_POSITION)
        cpu_before, commands_before, started = _cpu(rig, ours), _redis_commands(ours), time.time()
    seconds = ours.finish(ids) - started
    cpu = {name: used - cpu_before[name] for name, used in _cpu(rig, ours).items()}
    [[wal, next_id]] = ours.query(_POSITION)
    return {
        "Requests a second": _REQUESTS / seconds,
        "Cores busy, a worker": cpu["workers"] / len(ours.workers) / seconds,
        "Cores busy, in all": sum(cpu.values()) / seconds,
        **{f"CPU ms a request, {name}": used / _REQUESTS * 1000 for name, used in cpu.items()},
        "WAL bytes a request": float(wal - wal_before) / _REQUESTS,
        "Commits that write, a request": ours.query(_COMMITS, first_id, next_id - 1)[0][0] / _REQUESTS,
        "Redis commands a request": (_redis_commands(ours) - commands_before) / _REQUESTS,
        "Connections, with the web process's": ours.connections(),
    }


def _project(one: dict[str, float]) -> None:
    """Multiply one worker's figures. That shows the demand on the servers, and not that they could meet it."""
    rate = 100 * one["Requests a second"] / one["Cores busy, a worker"]
    postgres, redis = (rate * one[f"CPU ms a request, {name}"] / 1000 for name in ("PostgreSQL", "Redis"))
    commits, wal = rate * one["Commits that write, a request"], rate * one["WAL bytes a request"] / 1e6
    print(f"By multiplication, 100 workers with a full core each would make {rate:,.0f} requests a second, and need")
    cores = f"{postgres:.0f} cores for PostgreSQL, {redis:.1f} for Redis"
    print(f"  {cores}, {commits:,.0f} commits/s and {wal:.0f} MB/s of WAL")


def _idle(rig: Rig, ours: Ours) -> None:
    """Count statements in PostgreSQL's log. That adds to its CPU time, so the CPU is measured first."""
    before, commands_before = _cpu(rig, ours), _redis_commands(ours)
    time.sleep(_IDLE_SECONDS)
    shares = {name: (used - before[name]) / _IDLE_SECONDS for name, used in _cpu(rig, ours).items()}
    commands = (_redis_commands(ours) - commands_before) / _IDLE_SECONDS
    ours.query("ALTER SYSTEM SET log_statement = 'all'")
    ours.query("SELECT pg_reload_conf()")
    time.sleep(_IDLE_SECONDS)
    statements = len(re.findall(rb"LOG:  (statement:|execute )", (rig.postgres.folder / "log").read_bytes()))
    print(f"An idle worker: {statements / _IDLE_SECONDS:.0f} statements and {commands:.0f} Redis commands a second,")
    print(f"  {shares['workers']:.1%} of a core for itself, and {shares['PostgreSQL']:.1%} for PostgreSQL")


def _cpu(rig: Rig, ours: Ours) -> dict[str, float]:
    postmaster = int((rig.postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
    return {
        "workers": sum(cpu_seconds(worker.pid) for worker in ours.workers),
        "PostgreSQL": cpu_seconds(postmaster),
        "Redis": cpu_seconds(ours.redis.process.pid),
        "the model server": cpu_seconds(rig.model_server.pid),
    }


def _redis_commands(ours: Ours) -> int:
    return int(ours.redis.client.info("stats")["total_commands_processed"])
