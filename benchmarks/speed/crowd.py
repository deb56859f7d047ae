"""200 runs at once in one process, each of five requests that take a second: four calls and the answer."""

import threading
from collections import defaultdict
from statistics import median

from ..processes import cpu_seconds, peak_megabytes, pin_to_one_core
from ..rig import Rig, task
from ..systems import Ours, Peer, System
from . import turns
from .targets import Target

_RUNS, _ROUNDS = 200, 3


def crowd(rig: Rig) -> list[Target]:
    peers = {name: Peer(rig, name) for name in ("langgraph_sync", "langgraph", "floor")}
    ours = Ours(rig, slots=_RUNS)
    systems: dict[str, System] = {"ours": ours, **peers}
    turns.warm_up(systems.values(), task(4), runs=1, together=5)
    seconds, cpu, connections = defaultdict(list), defaultdict(list), dict.fromkeys(systems, 0)
    for number in range(turns.rounds(_ROUNDS)):
        for name, system in turns.in_order(systems, number):
            if name in ("langgraph", "floor") and number:  # No target refers to these, so one round is enough.
                continue
            with turns.awake(system):
                before = cpu_seconds(system.process.pid)
                took, most = _watched(system)
                seconds[name].append(took)
                cpu[name].append(cpu_seconds(system.process.pid) - before)
                connections[name] = max(connections[name], most)
    print(f"{f'{_RUNS} at once':<16} seconds  {'range':<14} own CPU seconds  peak MB  connections")
    for name, system in systems.items():
        spread = f"{min(seconds[name]):.1f} to {max(seconds[name]):.1f}"
        used = f"{median(cpu[name]):15.1f} {system.peak_megabytes():8.0f} {connections[name]:12}"
        print(f"  {name:<14} {median(seconds[name]):7.1f}  {spread:<14} {used}")
    print(f"Our connections include the web process's. Its {peak_megabytes(ours.web.pid):.0f} MB are not included.")
    memory = ours.peak_megabytes()
    _pinned({name: systems[name] for name in ("ours", "langgraph_sync")})
    work, ratio = f"{_RUNS} runs at once", median(seconds["ours"]) / median(seconds["langgraph_sync"])
    return [
        Target(f"{work}: time", 0.6, ratio, "of LangGraph's time"),
        Target(f"{work}: the worker's memory", 300, memory, "MB"),
        Target(f"{work}: database connections", 20, connections["ours"], "connections"),
    ]


def _pinned(systems: dict[str, System]) -> None:
    """On one core, threads hand the GIL to each other less often. No target refers to this."""
    seconds = defaultdict(list)
    for number in range(turns.rounds(_ROUNDS)):
        for name, system in turns.in_order(systems, number):
            pin_to_one_core(system.process.pid)
            with turns.awake(system):
                seconds[name].append(system.run(task(4, 1), _RUNS))
    print("Pinned to one core:", ", ".join(f"{name} {median(each):.1f} s" for name, each in seconds.items()))


def _watched(system: System) -> tuple[float, int]:
    """Return the wall time and the peak number of connections."""
    counts, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            counts.append(system.connections())

    threading.Thread(target=watch).start()
    try:
        return system.run(task(4, 1), _RUNS), max(counts)
    finally:
        done.set()
