"""The project's settings, with every user in one account."""

from agentsite.settings import *  # noqa: F403
from agentsite.settings import AGENTS

AGENTS["ACCOUNT_HOOK"] = lambda user: "org:1"  # type: ignore[assignment]
