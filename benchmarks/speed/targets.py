"""The table of targets, with which the speed parts end."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    work: str
    most: float
    measured: float
    unit: str


def report(targets: list[Target]) -> None:
    print(f"\n{'Work':<56} {'At most':<32} {'Measured':>8}")
    for each in targets:
        verdict = "met" if each.measured <= each.most else "MISSED"
        if each.measured <= 0:  # Only noise can make a delay save time.
            verdict = "too noisy to say"
        figure = f"{each.measured:.0f}" if each.most >= 10 else f"{each.measured:.3f}"
        print(f"{each.work:<56} {f'{each.most:g} {each.unit}':<32} {figure:>8}  {verdict}", flush=True)
