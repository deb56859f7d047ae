"""The search's verdict in words, which the command, the API and the page share."""

from .choosing import MIN_SAVING, Choice, Status
from .paired import Paired
from .search import Option

NO_BACKENDS = "There is no other backend to compare with the full model. Try two or more to look for a cascade."
HOW_TO_SCORE = "Give the cases expected answers, or choose a judge for free text."
ADD_PRICE = "Add a model profile with its prices in the admin, and run the trial again."
FREE_TEXT = (
    "No cascade was worked out, because the answers are free text, on which drafts seldom agree word for word. "
    "Give the agent an output schema with a field to agree on."
)
NEVER_ALIKE = "No two drafts ever gave the same whole output. Compare only the fields that matter."


def verdict(choice: Choice, full: Option, margin: float, measure: str) -> str:
    option, paired, allowed = choice.option, choice.paired, f"the margin of {points(margin)}"
    if option is None or paired is None:
        return f"Keep {full.name}: nothing else is at least {MIN_SAVING:.0%} cheaper, counting audits."
    if choice.status == Status.TOO_FEW_CASES:
        return (
            f"There are too few cases to tell whether anything cheaper than {full.name} is within {allowed}. "
            f"This trial scored {paired.cases:,}, and it may take about {choice.cases_needed:,} different ones."
        )
    if choice.status == Status.NONE_AS_GOOD:
        return (
            f"Keep {full.name}: nothing cheaper was shown to be within {allowed}. "
            f"The closest is {option.name}, whose {measure} on {paired.cases:,} cases is {_against(paired)}."
        )
    share = (option.cost_with_audits or 0) / (full.cost or 1)
    said = [
        f"Recommended: {option.name}, at {share:.2g} of the cost of {full.name}"
        + (", counting audits." if option.first else "."),
        f"On the {paired.cases:,} held-out cases its {measure} is {_against(paired)}.",
    ]
    if choice.is_proven:
        said.append(f"That whole interval is within {allowed}.")
    elif choice.struck_out:
        said.append(
            f"That fits {allowed}, but does not prove it, because the same cases first ruled out something cheaper."
        )
    else:
        more = f" At these rates, about {choice.cases_needed:,} in all would." if choice.cases_needed else ""
        said.append(f"That fits {allowed}, but these are too few cases to prove it.{more}")
    return " ".join(said)


def points(share: float) -> str:
    amount = f"{round(share * 100, 2):g}"
    return f"{amount} point{'' if amount == '1' else 's'}"


def _against(paired: Paired) -> str:
    low, high = (f"{each * 100:+.1f}" for each in paired.interval)
    direction = "higher" if paired.difference > 0 else "lower"
    gap = f"{abs(paired.difference) * 100:.1f} points {direction}" if paired.difference else "the same"
    return f"{gap} (95% interval {low} to {high})"
