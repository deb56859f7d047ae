"""Takes an agent's template files along when it gets another name or goes to another installation."""

from ...core.agents import PROMPTS
from ...core.errors import ConfigurationError
from . import references, sources, template_name_for, template_source
from .bundles import Bundle


def under_name(instructions: str, old: str, new: str) -> str:
    """Return the instructions with which an agent named `new` says what it did as `old`, on this installation."""
    own = instructions or _source(old)
    bundle = Bundle.read(own)
    for prompt in PROMPTS:
        if (source := _source(old, prompt)) and source != _source(new, prompt):
            bundle.copies.setdefault(f"{prompt}.txt", [source])
    if bundle == Bundle.read(own):
        return instructions if own == _source(new) else own
    return bundle.write()


def without_files(instructions: str, agent_name: str) -> tuple[str, list[str]]:
    """Return instructions that say the same with no template files, and notes on what could not be taken along."""
    own = instructions or _source(agent_name)
    bundle, notes = Bundle.read(own), []
    for prompt in PROMPTS:
        if source := _source(agent_name, prompt) or _source("", prompt):
            bundle.copies.setdefault(f"{prompt}.txt", [source])
    waiting = [("", bundle.text), *((name, each) for name, found in bundle.copies.items() for each in found)]
    while waiting:
        for used in references(*waiting.pop(0), agent_name):
            if used.name is None:
                notes.append(f"{{% {used.tag} %}} picks its template when it runs. Copy those templates separately.")
            elif used.name not in bundle.copies:
                try:
                    bundle.copies[used.name] = _in_use(used.name, agent_name)
                    waiting += [(used.name, each) for each in bundle.copies[used.name]]
                except ConfigurationError as error:
                    notes.append(error.message)
    return own if bundle == Bundle.read(own) else bundle.write(), notes


def _source(agent_name: str, prompt: str = "instructions") -> str:
    """Return the file's text. If it cannot be read, refer to it, so that the agent does not run without it."""
    try:
        return template_source(agent_name, prompt)
    except ConfigurationError:
        return f'{{% include "{template_name_for(agent_name, prompt)}" %}}'


def _in_use(name: str, agent_name: str) -> list[str]:
    """The first template of a name hides the others, unless it extends one."""
    if not (found := sources(name)):
        raise ConfigurationError(f'The template "{name}" does not exist.')
    extends = any(used.tag.startswith("extends") for used in references(name, found[0], agent_name))
    return found if extends else found[:1]
