"""Time and storage per step, and many runs at once, beside the peers."""

import threading
import time
from statistics import median

from .rig import Ours, Peer, Rig, System, task

PEERS = ("langgraph", "dbos", "pydantic_ai", "smolagents")
_ROUNDS = {10: 15, 100: 5}


def steps(rig: Rig) -> None:
    """Measure each system in turn, so that a change in the machine's load affects them all."""
    systems: dict[str, System] = {"ours": Ours(rig), **{name: Peer(rig, name) for name in PEERS}}
    for system in [*systems.values()] * 3:
        system.run(task(10))
    for count, rounds in _ROUNDS.items():
        before = {name: system.stored_bytes() for name, system in systems.items()}
        times = [{name: system.run(task(count)) for name, system in systems.items()} for _ in range(rounds)]
        for name, system in systems.items():
            each = sorted(turn[name] / count * 1000 for turn in times)
            stored = (system.stored_bytes() - before[name]) / rounds / 1000
            spread = f"{each[0]:.1f} to {each[-1]:.1f}"
            print(f"{count:>4} steps  {name:<12} {median(each):5.1f} ms a step ({spread})  {stored:.0f} kB a run")


def long_runs(rig: Rig) -> None:
    ours = Ours(rig)
    ours.run(task(10))
    for count, rounds in ((100, 5), (1000, 3)):
        before = ours.stored_bytes()
        whole = median(ours.run(task(count)) for _ in range(rounds)) / count * 1000
        last = "SELECT id FROM agents_app_run ORDER BY created_at DESC LIMIT %s"
        [[asking]] = ours.query(
            f"SELECT avg(seconds) * 1000 FROM agents_app_modelcall WHERE run_id IN ({last})", rounds
        )
        stored = (ours.stored_bytes() - before) / rounds / 1000
        own = f"{whole - asking:.1f} without the request itself"
        print(f"{count:>4} steps  {whole:.1f} ms a step, {own}  {stored:.0f} kB a run")
    [[run_id]] = ours.query(last, 1)
    print(f"The page of a run of 1,000 steps: {page_milliseconds(ours, f'/runs/{run_id}/'):.0f} ms")


def crowd(rig: Rig) -> None:
    """200 runs at once, each of five requests that take a second: four calls and the answer."""
    systems: dict[str, System] = {"ours": Ours(rig), "langgraph": Peer(rig, "langgraph")}
    for system in systems.values():
        system.run(task(4), 5)
    rounds = [{name: _watched(system) for name, system in systems.items()} for _ in range(2)]
    for name, system in systems.items():
        seconds, connections = zip(*(turn[name] for turn in rounds), strict=True)
        took = f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
        print(f"200 at once  {name:<10} {took}  {system.peak_megabytes():.0f} MB  {max(connections)} connections")


def page_milliseconds(ours: Ours, path: str) -> float:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        ours.site.logged_in.get(path).raise_for_status()
        times.append(time.perf_counter() - started)
    return median(times[1:]) * 1000


def _watched(system: System) -> tuple[float, int]:
    """Return the wall time and the peak number of connections."""
    counts, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            counts.append(system.connections())

    threading.Thread(target=watch).start()
    try:
        return system.run(task(4, 1), 200), max(counts)
    finally:
        done.set()
