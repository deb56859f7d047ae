"""The project's settings, with the benchmark's provider limited to 120 requests a minute."""

from agentsite.settings import *  # noqa: F403
from agentsite.settings import AGENTS

AGENTS["PROVIDERS"] = {"openai": {"requests_per_minute": 120}}
