"""Renders instructions as Django templates. Inputs are only template values, so their text is never evaluated."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.template import Context, Engine, Origin, Template, TemplateDoesNotExist, TemplateSyntaxError, engines
from django.template.backends.django import DjangoTemplates
from django.template.loader_tags import ExtendsNode, IncludeNode
from django.template.loaders.base import Loader as BaseLoader

from ...core.agents import PROMPTS
from ...core.errors import ConfigurationError, shorten
from ...core.jsonvalues import JSONObject
from ..bounded_templates import BoundedTemplate, OverLimit, limits
from .bundles import Bundle


class _Copy(Origin):
    source: str


class Loader(BaseLoader):
    """Loads a bundle's copies, and otherwise only templates under agents/.

    Admin users then cannot include the project's other templates.
    """

    def __init__(self, engine: Engine, copies: dict[str, list[str]] | None = None) -> None:
        super().__init__(engine)
        self.copies = copies or {}

    def get_template_sources(self, template_name: str) -> Iterator[Origin]:
        for number, source in enumerate(self.copies.get(template_name, ())):
            copy = _Copy(f"{template_name} {number}", template_name, self)
            copy.source = source
            yield copy
        if not template_name.startswith("agents/") or ".." in template_name:
            return
        for backend in engines.all():
            if isinstance(backend, DjangoTemplates):
                for loader in backend.engine.template_loaders:
                    yield from loader.get_template_sources(template_name)

    def get_template(self, template_name: str, skip: list[Origin] | None = None) -> Template:
        found = super().get_template(template_name, skip)
        return BoundedTemplate(found.source, found.origin, found.name, self.engine)

    def get_contents(self, origin: Origin) -> str:
        if isinstance(origin, _Copy):
            return origin.source
        return str(origin.loader.get_contents(origin))  # type: ignore[union-attr]


@cache
def _engine() -> Engine:
    return _engine_with({})


def _engine_with(copies: dict[str, list[str]]) -> Engine:
    loaders: Any = [(f"{__name__}.Loader", copies)]
    return Engine(loaders=loaders, autoescape=False)


def overrides(agent_name: str, instructions: str = "") -> dict[str, str]:
    """The built-in prompts that the instructions replace, or that the project does, for this agent or for all."""
    copies, found = Bundle.read(instructions).copies, {}
    for name in PROMPTS:
        text, *_ = copies.get(f"{name}.txt") or [template_source(agent_name, name) or template_source("", name)]
        if text:
            found[name] = render(Bundle(text, copies).write(), agent_name, {})
    return found


def template_name_for(agent_name: str, prompt: str) -> str:
    return f"agents/{agent_name}/{prompt}.txt" if agent_name else f"agents/{prompt}.txt"


def template_source(agent_name: str, prompt: str = "instructions") -> str:
    """Return the text of an agent's template file, or "". Without a name, return the file that is for all agents."""
    found = sources(template_name_for(agent_name, prompt))
    return found[0].removeprefix("\ufeff").strip() if found else ""


def sources(template_name: str) -> list[str]:
    """Return the text of every template file with this name, in the order in which they are looked for.

    Raise if the first one, which hides the others, cannot be read.
    """
    loader, found = Loader(_engine()), []
    for origin in loader.get_template_sources(template_name):
        try:
            found.append(loader.get_contents(origin))
        except TemplateDoesNotExist:
            continue
        except (OSError, ValueError) as error:
            if not found:
                cause = error.strerror if isinstance(error, OSError) else error
                raise ConfigurationError(
                    f'The template "{shorten(template_name, 200)}" cannot be read: {cause}. It must be a UTF-8 file.'
                ) from None
    return found


@dataclass(frozen=True)
class Reference:
    tag: str
    name: str | None
    """None if the name is worked out while rendering."""


def references(template_name: str, source: str, agent_name: str) -> list[Reference]:
    """Return the templates that this one includes or extends. Nothing for a template that is invalid."""
    origin = Origin(template_name, template_name) if template_name else None
    try:
        with _limits(agent_name):
            nodelist = _parse(source, agent_name, origin=origin).nodelist
    except ConfigurationError:
        return []
    nodes: Any = [*nodelist.get_nodes_by_type(ExtendsNode), *nodelist.get_nodes_by_type(IncludeNode)]
    found = []
    for node in nodes:
        named: Any = node.parent_name if isinstance(node, ExtendsNode) else node.template
        is_literal = isinstance(named.var, str) and not named.filters
        found.append(Reference(shorten(node.token.contents), named.var if is_literal else None))
    return found


def check(instructions: str, agent_name: str) -> None:
    """Refuse a template that is invalid, or that is over a limit even without inputs."""
    with _limits(agent_name):
        template = _parse(instructions, agent_name)
        with suppress(Exception):  # Any other failure may be for lack of inputs.
            template.render(_context({}))


def render(instructions: str, agent_name: str, inputs: JSONObject) -> str:
    # Copy the inputs, because a template can call methods that change them, such as a list's pop.
    context = _context(deepcopy(inputs))
    with _limits(agent_name):
        template = _parse(instructions, agent_name)
        try:
            return template.render(context)
        except RecursionError:
            raise OverLimit("nest tags or include templates too deeply") from None
        except Exception as error:
            problem = f"{type(error).__name__}: {shorten(str(error), 500)}"
            raise ConfigurationError(f'The instructions of "{agent_name}" cannot be rendered: {problem}') from None


def _context(inputs: JSONObject) -> Context:
    return Context(inputs, autoescape=False, use_l10n=False)


def _parse(instructions: str, agent_name: str, origin: Origin | None = None) -> Template:
    bundle = Bundle.read(instructions)
    try:
        return BoundedTemplate(bundle.text, origin, engine=_engine_with(bundle.copies) if bundle.copies else _engine())
    except RecursionError:
        raise OverLimit("nest tags too deeply") from None
    except TemplateSyntaxError as error:
        raise ConfigurationError(
            f'The instructions of "{agent_name}" are not a valid template: {shorten(str(error), 500)}. '
            "Put literal braces between {% verbatim %} and {% endverbatim %}."
        ) from None


@contextmanager
def _limits(agent_name: str) -> Iterator[None]:
    try:
        with limits():
            yield
    except OverLimit as error:
        raise ConfigurationError(
            f'The instructions of "{agent_name}" {error}. Simplify the template, or give it smaller inputs.'
        ) from None
