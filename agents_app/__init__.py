"""Durable LLM agents for Django.

The public names are those below, `tasks.start_run`, and those of `accounts`, `asgi`, `runs`, `signals`, `testing` and
`updates`. So are `Run` and `admin.RunsInline`. The rest is private.
"""

from typing import TYPE_CHECKING

from . import folder_store
from .connectors.collection import ToolCollection, synthesize_from_config
from .connectors.protocols import HttpConnector, HttpOperation, SqlConnector
from .connectors.redactors import redact_cards, redact_emails, redact_ibans, redact_phones
from .connectors.web import visit_webpage, web_search
from .core.agents import MultiStepAgent
from .core.backend import Backend
from .core.budget import Budget
from .core.code.agent import CodeAgent
from .core.delegation import delegate_to
from .core.errors import AgentsError, ConfigurationError, Conflict, InvalidRequest, OutcomeUnknown, ToolError, TooMany
from .core.guards.guard import Blocked, GuardContext, TryAgain, guard
from .core.llm.gateway import LiteLLMModel
from .core.llm.model import Model
from .core.llm.profiles import Profile
from .core.llm.sdk_models import AnthropicModel, OpenAIModel
from .core.llm.types import CallRequest, Media, Message, ModelError, Reply, Request, ToolSchema, Usage
from .core.memory import ActionStep, AgentMemory, FinalAnswerStep, PlanningStep, SummaryStep, TaskStep, ToolCall
from .core.tool_calling import ToolCallingAgent
from .core.tools.builtin import ask_user, final_answer
from .core.tools.calculator import calculate
from .core.tools.compatibility import Compatibility
from .core.tools.fluent import fluent
from .core.tools.function import define_tool, tool
from .core.tools.lazy import LazyToolResult
from .core.tools.pipeline import ToolPipeline
from .core.tools.result import ToolResult
from .core.tools.sources import Source, number_sources
from .core.tools.tool import Tool, ToolContext

if TYPE_CHECKING:
    from .models import Run as Run
else:
    # A model can be imported only once Django's apps are loaded. So `Run` is not in `__all__`, which `import *` reads.
    def __getattr__(name: str) -> type:
        if name != "Run":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .models import Run

        return Run


# Not in the app's ready(), because a host may load a saved agent before that has run.
folder_store.install()

__all__ = [
    "ActionStep",
    "AgentMemory",
    "AgentsError",
    "AnthropicModel",
    "Backend",
    "Blocked",
    "Budget",
    "CallRequest",
    "CodeAgent",
    "Compatibility",
    "ConfigurationError",
    "Conflict",
    "FinalAnswerStep",
    "GuardContext",
    "HttpConnector",
    "HttpOperation",
    "InvalidRequest",
    "LazyToolResult",
    "LiteLLMModel",
    "Media",
    "Message",
    "Model",
    "ModelError",
    "MultiStepAgent",
    "OpenAIModel",
    "OutcomeUnknown",
    "PlanningStep",
    "Profile",
    "Reply",
    "Request",
    "Source",
    "SqlConnector",
    "SummaryStep",
    "TaskStep",
    "TooMany",
    "Tool",
    "ToolCall",
    "ToolCallingAgent",
    "ToolCollection",
    "ToolContext",
    "ToolError",
    "ToolPipeline",
    "ToolResult",
    "ToolSchema",
    "TryAgain",
    "Usage",
    "ask_user",
    "calculate",
    "define_tool",
    "delegate_to",
    "final_answer",
    "fluent",
    "guard",
    "number_sources",
    "redact_cards",
    "redact_emails",
    "redact_ibans",
    "redact_phones",
    "synthesize_from_config",
    "tool",
    "visit_webpage",
    "web_search",
]
