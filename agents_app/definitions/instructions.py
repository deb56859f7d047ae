"""Renders instructions as Django templates. Inputs are only template values, so their text is never evaluated."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache

from django.template import Context, Engine, Origin, Template, TemplateDoesNotExist, TemplateSyntaxError, engines
from django.template.backends.django import DjangoTemplates
from django.template.loaders.base import Loader as BaseLoader

from ..core.agents import PROMPTS
from ..core.errors import ConfigurationError, shorten
from ..core.jsonvalues import JSONObject
from .bounded_templates import BoundedTemplate, OverLimit, limits


class Loader(BaseLoader):
    """Loads only templates under agents/, so that admin users cannot include the project's other templates."""

    def get_template_sources(self, template_name: str) -> Iterator[Origin]:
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
        return str(origin.loader.get_contents(origin))  # type: ignore[union-attr]


@cache
def _engine() -> Engine:
    return Engine(loaders=[f"{__name__}.Loader"], autoescape=False)


def overrides(agent_name: str) -> dict[str, str]:
    """The built-in prompts that the project replaces, for this agent or for all."""
    found = {name: template_source(agent_name, name) or _source(f"agents/{name}.txt") for name in PROMPTS}
    return {name: render(text, agent_name, {}) for name, text in found.items() if text}


def template_source(agent_name: str, prompt: str = "instructions") -> str:
    return _source(f"agents/{agent_name}/{prompt}.txt")


def _source(template_name: str) -> str:
    loader = Loader(_engine())
    for origin in loader.get_template_sources(template_name):
        try:
            return loader.get_contents(origin).removeprefix("\ufeff").strip()
        except TemplateDoesNotExist:
            continue
    return ""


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


def _parse(instructions: str, agent_name: str) -> Template:
    try:
        return BoundedTemplate(instructions, engine=_engine())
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
