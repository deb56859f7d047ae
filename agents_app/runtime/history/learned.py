"""The self-corrections that a run's next request starts from."""

from ...core.llm import corrections
from ...core.llm.model import Model
from ...core.llm.types import Decision
from ...core.memory import ReplyStep, Step, SummaryStep


def corrections_after(last: Step, model: Model) -> tuple[Decision, ...]:
    """Return the last step's corrections, if this model wrote it. Each step repeats those that are still in force."""
    if not isinstance(last, ReplyStep):
        return ()
    same = last.issuer.startswith(f"{model.provider.name}/") and last.issuer.endswith(f"/{model.model_id}")
    return corrections.among(last.decisions, summarised=isinstance(last, SummaryStep)) if same else ()
