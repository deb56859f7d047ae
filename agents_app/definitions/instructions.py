"""Renders instructions as Django templates. Inputs are only template values, so their text is never evaluated."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cache

from django.template import Context, Engine, Origin, Template, TemplateDoesNotExist, TemplateSyntaxError, engines
from django.template.backends.django import DjangoTemplates
from django.template.loaders.base import Loader as BaseLoader

from ..core.agents import PROMPTS
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject


class Loader(BaseLoader):
    """Loads only templates under agents/, so that admin users cannot include the project's other templates."""

    def get_template_sources(self, template_name: str) -> Iterator[Origin]:
        if not template_name.startswith("agents/") or ".." in template_name:
            return
        for backend in engines.all():
            if isinstance(backend, DjangoTemplates):
                for loader in backend.engine.template_loaders:
                    yield from loader.get_template_sources(template_name)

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


def check(instructions: str, agent_name: str) -> Template:
    try:
        return _engine().from_string(instructions)
    except TemplateSyntaxError as error:
        raise ConfigurationError(
            f'The instructions of "{agent_name}" are not a valid template: {error}. '
            "Put literal braces between {% verbatim %} and {% endverbatim %}."
        ) from None


def render(instructions: str, agent_name: str, inputs: JSONObject) -> str:
    template = check(instructions, agent_name)
    try:
        # Copy the inputs, because a template can call methods that change them, such as a list's pop.
        return template.render(Context(deepcopy(inputs), autoescape=False, use_l10n=False))
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ConfigurationError(f'The instructions of "{agent_name}" cannot be rendered: {problem}') from None
