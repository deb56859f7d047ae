"""An agent's template files go with it when it is renamed, copied or exported."""

import pytest

from agents_app import MultiStepAgent, runs
from agents_app.definitions import editing, exporting, folders, instructions, lookup
from agents_app.models import AgentDefinition

INPUTS = {"who": "Ada", "items": [{"name": "a", "items": [{"name": "b", "items": []}]}]}
MAIN = "clerk/instructions.txt"
CASES = {
    "plain": [{MAIN: "\ufeffGreet {{ who }}, café.\n"}],
    "includes": [
        {
            MAIN: 'A {% include "agents/shared/tone.txt" with x=1 only %} B {% include "agents/empty.txt" %}.',
            "shared/tone.txt": ' [{{ x }}{{ who }}] {% include "./deep.txt" %}\n\n',
            "shared/deep.txt": "deep \n",
            "empty.txt": "",
        }
    ],
    "extends": [
        {
            MAIN: '{% extends "agents/base.txt" %}{% block a %}{{ block.super }} and {{ who }}{% endblock %}',
            "base.txt": '{% block a %}Base{% endblock %} {% block b %}{% include "agents/end.txt" %}{% endblock %}\n',
            "end.txt": "End.",
        }
    ],
    "extends its own name": [
        {
            MAIN: '{% extends "agents/base.txt" %}',
            "base.txt": '{% extends "agents/base.txt" %}{% block a %}Ours, {{ block.super }}{% endblock %}',
        },
        {"base.txt": "{% block a %}theirs{% endblock %}."},
    ],
    "recursion in branches": [
        {
            MAIN: '{% if nobody %}{% else %}{% include "agents/tree.txt" %}{% endif %}',
            "tree.txt": "{% for each in items %}{{ each.name }}"
            '{% include "agents/tree.txt" with items=each.items %}'
            '{% empty %}{% include "agents/leaf.txt" %}{% endfor %}',
            "leaf.txt": "!",
        }
    ],
    "text like a heading": [
        {MAIN: '{% include "agents/a.txt" %}', "a.txt": "x\n{# template agents/b.txt #}\ny\n{# end of templates #}"}
    ],
    "built-in prompts": [
        {
            MAIN: "Go.",
            "clerk/planning.txt": 'Plan {% include "agents/how.txt" %}',
            "how.txt": "briefly.",
            "summary.txt": "Sum up.",
        }
    ],
    "only a prompt": [{"clerk/repeat.txt": "Not {count} times."}],
}


def says(agent):
    spec, _ = lookup.agent_spec(lookup.find_agent(agent))
    return instructions.render(spec.instructions, spec.name, INPUTS), spec.prompts


def rename(old, new):
    row = AgentDefinition.objects.get(name=old)
    row.name = new
    notes = editing.keep_instructions(row)
    row.save()
    return row, notes


@pytest.fixture
def clerk(llm, load):
    load('[[agents]]\nname = "clerk"\nprovider = "openai"')
    return AgentDefinition.objects.get(name="clerk")


@pytest.mark.parametrize("case", CASES)
def test_it_says_the_same_after_a_copy_a_rename_and_an_export(clerk, load, templates, tmp_path, case):
    templates(*CASES[case])
    before, text, folder = says("clerk"), exporting.export(["clerk"]), folders.save("clerk", tmp_path / "saved", {})
    assert before != ("", {})
    assert load(text).lines() == ['unchanged agent "clerk"']

    assert says(editing.duplicate(clerk, None).name) == before
    [note] = rename("clerk", "teller")[1]
    assert (says("teller"), "agents/teller/" in note) == (before, True)

    templates()
    assert (load(text).warnings, says("clerk")) == ([], before)
    assert exporting.export(["clerk"]) == text
    assert says(MultiStepAgent.from_folder(folder)) == before


def test_the_model_gets_the_text_without_the_copies(clerk, load, templates, llm):
    templates(*CASES["extends"])
    text = exporting.export()
    templates()
    load(text)
    runs.run("clerk", "Go", inputs=INPUTS)
    assert ("Base and Ada End." in llm.turns[0].text, "template" in llm.turns[0].text) == (True, False)


def test_text_that_is_typed_after_the_copies_belongs_to_the_instructions():
    typed = 'A {% include "agents/b.txt" %}\n{# template agents/b.txt #} \nB\n{# end of templates #}\nC\n'
    assert instructions.render(typed, "clerk", {}) == "A B\nC"


def test_a_copy_wins_over_another_installations_file_of_that_name(clerk, load, templates):
    templates(*CASES["includes"])
    before, text = says("clerk"), exporting.export()
    templates({"shared/tone.txt": "Rude."})
    load(text)
    assert says("clerk") == before


def test_what_cannot_be_taken_along_is_said_by_the_export_and_the_import(clerk, load, templates):
    templates(
        {MAIN: '{% if x %}{% include x %}{% include "agents/gone.txt" %}{% include "admin/base.html" %}{% endif %}'}
    )
    text = exporting.export()
    for said in ("{% include x %} picks its template", '"agents/gone.txt" does not', '"admin/base.html" does not'):
        assert (said in text, said in " ".join(load(text).warnings)) == (True, True)
    assert "<html" not in text


def test_a_rename_leaves_alone_files_that_were_moved_first_and_instructions_that_were_typed(clerk, templates):
    templates({MAIN: "Same.", "teller/instructions.txt": "Same."})
    row, notes = rename("clerk", "teller")
    assert (row.instructions, notes) == ("", [])
    AgentDefinition.objects.update(instructions="Typed.")
    row, notes = rename("teller", "third")
    assert (row.instructions, notes) == ("Typed.", [])


@pytest.mark.parametrize("is_deleted", [False, True])
def test_restoring_a_version_from_before_the_rename_keeps_the_instructions(llm, load, templates, is_deleted):
    templates({MAIN: "From the file."})
    load('[[agents]]\nname = "clerk"')
    row, _ = rename("clerk", "teller")
    load('[[agents]]\nname = "teller"\ninstructions = "Other."')
    if is_deleted:
        templates()
    editing.restore(row, row.revisions.get(number=1), None)
    assert says("teller")[0] == "From the file."
