"""What a step loses when the database is a millisecond away."""

import time
from dataclasses import dataclass, field
from statistics import median

from ..rig import Rig
from ..systems import Ours, Peer, System
from . import turns
from .proxy import Proxy
from .targets import Target
from .variants import Limited

_ROUNDS, _IDLE_SECONDS = 7, 2


@dataclass
class _Figures:
    """Of a step, in each run."""

    near: list[float] = field(default_factory=list)
    far: list[float] = field(default_factory=list)
    trips: list[float] = field(default_factory=list)


def distance(rig: Rig) -> list[Target]:
    """Every run goes through the proxy, by turns with its delay and without, so that its own cost cancels out."""
    proxy = Proxy(rig)
    peer = Peer(rig, "langgraph_sync", proxy.port)
    systems = {"ours": Ours(rig, port=proxy.port), "ours_limited": Limited(rig, proxy.port), "langgraph_sync": peer}
    turns.warm_up(systems.values())
    delay = proxy.delay_that_adds(0.001)
    real = proxy.really_added(delay) * 1000
    print(f"Asked for {delay * 1000:.2f} ms, the proxy adds {real:.2f} ms to a query.")
    assert real > 0, "The machine is too busy for the proxy's delay to be measured."
    if not 0.9 <= real <= 1.1:
        print("That is far from 1 ms, so the machine is probably busy. Do not rely on these figures.")
    idle = {name: _idle_trips(system, proxy, delay) for name, system in systems.items()}
    targets = []
    for count in turns.ROUNDS:
        print(f"{f'At {count} steps':<16} ms a step  delayed  added  round trips a step  of them upkeep")
        for name, each in _measure(systems, count, proxy, delay).items():
            near, far = median(each.near), median(each.far)
            # Compare each run with the one just before it, since the machine's speed drifts by more than is added.
            added = median(late - early for early, late in zip(each.near, each.far, strict=True))
            trips = f"{median(each.trips):19.1f} {idle[name] * far / 1000:15.1f}"
            print(f"  {name:<14} {near:9.1f} {far:8.1f} {added:6.1f} {trips}", flush=True)
            if name == "ours":
                # Scaled to exactly 1 ms, so that a proxy that falls short cannot meet the target for us.
                work = f"With 1 ms added to each round trip, at {count} steps"
                targets.append(Target(work, 3, added / real, "ms more a step"))
    for system in systems.values():
        with turns.awake(system):
            system.check()
    return targets


def _measure(systems: dict[str, System], count: int, proxy: Proxy, delay: float) -> dict[str, _Figures]:
    figures = {name: _Figures() for name in systems}
    for number in range(turns.rounds(_ROUNDS)):
        for name, system in turns.in_order(systems, number):
            with turns.awake(system):
                for _ in range(turns.RUNS_A_TURN[count]):
                    figures[name].near.append(turns.step_milliseconds(system, count))
                    proxy.set_delay(delay)
                    figures[name].far.append(milliseconds := turns.step_milliseconds(system, count))
                    began = system.ended_at - milliseconds * count / 1000
                    figures[name].trips.append(sum(began <= at <= system.ended_at for at in proxy.set_delay(0)) / count)
    return figures


def _idle_trips(system: System, proxy: Proxy, delay: float) -> float:
    """Return the round trips a second that the system makes with no run. They go on beside a run, and are counted."""
    with turns.awake(system):
        proxy.set_delay(delay)
        time.sleep(_IDLE_SECONDS)
        return len(proxy.set_delay(0)) / _IDLE_SECONDS
