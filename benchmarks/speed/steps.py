"""Time and storage of a tool step, beside the peers and the floor."""

from dataclasses import dataclass, field
from statistics import median

from ..processes import cpu_seconds
from ..rig import Rig
from ..systems import Ours, Peer, System
from . import turns
from .targets import Target
from .variants import Limited, Traced

# No target refers to these, and they are slow. They sit out two rounds in three.
_OTHERS = ("dbos", "pydantic_ai", "smolagents")


@dataclass
class _Figures:
    times: list[float] = field(default_factory=list)
    """The milliseconds of a step, in each run."""
    cpu_seconds: float = 0


def steps(rig: Rig) -> list[Target]:
    peers = {name: Peer(rig, name) for name in ("langgraph_sync", "langgraph", "floor", *_OTHERS)}
    systems: dict[str, System] = {"ours": Ours(rig), "ours_limited": Limited(rig), "ours_traced": Traced(rig), **peers}
    turns.warm_up(systems.values())
    short = _measure(systems, 10)
    before = _stored_bytes(systems)
    long = _measure(systems, 100)
    stored = {name: (size - before[name]) / len(long[name].times) for name, size in _stored_bytes(systems).items()}
    print("Stored at 100 steps:", ", ".join(f"{name} {size / 1000:,.0f} kB" for name, size in stored.items() if size))
    for system in systems.values():
        with turns.awake(system):
            system.check()
    limited = "with a budget and an account limit"
    return [
        Target("A step, at 10 steps", 0.8, _ratio(short, "ours", "langgraph_sync"), "of LangGraph's time"),
        Target("A step, at 100 steps", 0.5, _ratio(long, "ours", "langgraph_sync"), "of LangGraph's time"),
        Target(f"A step {limited}, at 10", 1.2, _ratio(short, "ours_limited", "ours"), "of our plain step"),
        Target(f"A step {limited}, at 100", 1.2, _ratio(long, "ours_limited", "ours"), "of our plain step"),
        Target("Storage, at 100 steps", 0.1, stored["ours"] / stored["langgraph_sync"], "of LangGraph's"),
    ]


def _measure(systems: dict[str, System], count: int) -> dict[str, _Figures]:
    figures = {name: _Figures() for name in systems}
    for number in range(turns.rounds(turns.ROUNDS[count])):
        for name, system in turns.in_order(systems, number):
            if name in _OTHERS and number % 3:
                continue
            with turns.awake(system):
                before = cpu_seconds(system.process.pid)
                figures[name].times += [turns.step_milliseconds(system, count) for _ in range(turns.RUNS_A_TURN[count])]
                figures[name].cpu_seconds += cpu_seconds(system.process.pid) - before
    print(f"{f'At {count} steps':<16} runs  ms a step  {'range':<14} of langgraph_sync  of ours  own CPU ms a step")
    for name, each in figures.items():
        spread, cpu = f"{min(each.times):.1f} to {max(each.times):.1f}", each.cpu_seconds / len(each.times) / count
        ratios = f"{_ratio(figures, name, 'langgraph_sync'):17.2f} {_ratio(figures, name, 'ours'):8.2f}"
        times = f"{len(each.times):4} {median(each.times):10.1f}  {spread:<14}"
        print(f"  {name:<14} {times} {ratios} {cpu * 1000:18.1f}", flush=True)
    return figures


def _ratio(figures: dict[str, _Figures], name: str, other: str) -> float:
    return median(figures[name].times) / median(figures[other].times)


def _stored_bytes(systems: dict[str, System]) -> dict[str, int]:
    sizes = {}
    for name, system in systems.items():
        with turns.awake(system):  # A frozen one could hold a lock that the vacuum needs.
            sizes[name] = system.stored_bytes()
    return sizes
