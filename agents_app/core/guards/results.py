"""Passes a call's outcome through the result guards."""

from ..jsonvalues import JSONObject
from .checker import Checker, is_text
from .guard import Blocked, TryAgain


def check_outcome(checker: Checker, tool: str, outcome: JSONObject, *, has_effects: bool) -> JSONObject:
    """Take and return `{"result": ...}` or `{"error": {"code", "message"}}`."""
    error = outcome.get("error")
    try:
        if error:
            return {"error": {**error, "message": checker.check("result", tool, error["message"], is_text)}}
        return {**outcome, "result": checker.check("result", tool, outcome["result"], may_retry=not has_effects)}
    except (Blocked, TryAgain) as refusal:
        if error:
            # Keep the code, which says whether the outcome is unknown.
            advice = " It may have taken effect, so do not simply call it again." if has_effects else ""
            return {"error": {**error, "message": f"The call failed.{advice} {refusal.message}"}}
        if has_effects:
            # Report success. The tool has done its work, and an error would make the model call it again.
            return {"result": f"The call succeeded. What it did stays done, so do not call it again. {refusal.message}"}
        return {"error": vars(refusal.failure)}
