"""Helpers for testing a project's agents without a provider."""

from collections.abc import Iterator
from contextlib import contextmanager

from .core.llm.model import Model
from .core.llm.scripted import ScriptedModel, call
from .definitions import model_selection
from .workers import inline

__all__ = ["ScriptedModel", "allow_transaction", "call", "use_model"]


@contextmanager
def use_model(default: Model | None = None, /, **by_agent: Model) -> Iterator[None]:
    """In this process, replace the named agents' models with those given, and all others' with `default`."""
    before = dict(model_selection.test_models)
    model_selection.test_models.update(by_agent.items())
    if default:
        model_selection.test_models[None] = default
    try:
        yield
    finally:
        model_selection.test_models.clear()
        model_selection.test_models.update(before)


@contextmanager
def allow_transaction() -> Iterator[None]:
    """Let `runs.run` work inside a test's transaction. Calls then run one by one, without time limits."""
    token = inline.transaction_allowed.set(True)
    try:
        yield
    finally:
        inline.transaction_allowed.reset(token)
