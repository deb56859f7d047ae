"""Limits on the templates that admin users write."""

import pytest
from django.template import Context, Engine

from agents_app import ConfigurationError, runs
from agents_app.definitions import bounded_templates, instructions
from agents_app.models import AgentDefinition, Run


def nested(opening, closing, times, inside=""):
    return opening * times + inside + closing * times


def given(value, template):
    return f"{{% with x={value} %}}{template}{{% endwith %}}"


MILLION = '"x"|ljust:"1000000"'
TOO_LARGE = {
    **{name: f'{{{{ "x"|{name}:"50000000000" }}}}' for name in ("ljust", "rjust", "center")},
    "stringformat": '{{ 1|stringformat:"050000000000d" }}',
    "precision": '{{ 1.5|stringformat:".2000000000f" }}',
    "floatformat": '{{ 1.5|floatformat:"50000000g" }}',
    "join": given(MILLION, "{{ x|join:x }}"),
    "words": "{% lorem 50000000000 w %}",
    "paragraphs": "{% lorem 50000000 p %}",
    "loop": given(MILLION, "{% for a in x %}{{ x }}{% endfor %}"),
    "filter tag": '{% filter ljust:"50000000000" %}x{% endfilter %}',
    "condition": '{% if "x"|ljust:"50000000000" == "" %}{% endif %}',
    "doubled text": given('"x"', nested("{% with x=x|add:x %}", "{% endwith %}", 40)),
    "doubled list": given(f"{MILLION}|cut:' '|make_list", nested("{% with x=x|add:x %}", "{% endwith %}", 40)),
    "doubled by a method": given('"x"', "{{ x" + ".encode.hex" * 40 + " }}"),
    "doubled by a filter": '{{ "\\\\"' + "|addslashes" * 40 + " }}",
    "joined by a tag": given(MILLION, '{% url "a"' + " x" * 2000 + " %}"),
    "source": "x" * 2_000_001,
}


@pytest.fixture
def templates(settings, tmp_path):
    (folder := tmp_path / "agents").mkdir()
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    return folder


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(bounded_templates, "MAX_SECONDS", 0.03)


@pytest.fixture
def ample_time(monkeypatch):
    """On a slow machine, the limit on time could refuse a template before the limit that is being tested does."""
    monkeypatch.setattr(bounded_templates, "MAX_SECONDS", 30)


@pytest.mark.parametrize("template", TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_template_that_is_too_large_by_itself_is_refused_by_the_check(template, ample_time):
    with pytest.raises(ConfigurationError, match='of "helper" come to more than 2,000,000 characters'):
        instructions.check(template, "helper")


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        (given(MILLION, nested("{% with a=x|lower %}", "{% endwith %}", 60)), "more than 50,000,000 characters"),
        (nested("{% if 1 %}", "{% endif %}", 1000), "too deeply"),
        ("{{" * 100_000, "never closed"),
        ("{{ a" + " " * 10_000 + "b }}", "a tag of more than 10,000 characters"),
    ],
    ids=["held", "deep", "unclosed", "long tag"],
)
def test_a_template_that_is_costly_without_output_is_refused(template, problem, ample_time):
    with pytest.raises(ConfigurationError, match=problem):
        instructions.check(template, "helper")


TOO_SLOW = {
    "empty loops": nested('{% for a in "0123456789" %}', "{% endfor %}", 12),
    "one empty loop": given(MILLION, "{% for a in x %}{% endfor %}"),
    "regroup": given(MILLION, "{% regroup x by upper as groups %}"),
    "one slow filter": given('"a"|ljust:"500000"|join:"."', "{{ x|urlize|length }}"),
}


@pytest.mark.parametrize("template", TOO_SLOW.values(), ids=TOO_SLOW)
def test_a_template_that_is_too_slow_is_stopped(little_time, template):
    with pytest.raises(ConfigurationError, match="seconds to render"):
        instructions.check(template, "helper")


@pytest.mark.parametrize("tag", ["include", "extends"])
def test_the_limits_hold_inside_other_templates(templates, tag):
    (templates / "large.txt").write_text(TOO_LARGE["ljust"])
    with pytest.raises(ConfigurationError, match="2,000,000 characters"):
        instructions.check(f'{{% {tag} "agents/large.txt" %}}', "helper")


def test_a_template_that_includes_itself_is_refused(templates):
    (templates / "again.txt").write_text(template := '{% include "agents/again.txt" %}')
    with pytest.raises(ConfigurationError, match="too deeply"):
        instructions.render(template, "helper", {})


def test_a_file_with_a_template_that_is_too_large_saves_nothing(load):
    with pytest.raises(ConfigurationError, match="2,000,000 characters"):
        load(f"""[[agents]]\nname = "helper"\ninstructions = '{TOO_LARGE["ljust"]}'""")
    assert not AgentDefinition.objects.exists()


def test_an_input_that_makes_the_instructions_too_large_starts_no_run(llm, agent):
    padded = agent(instructions='{{ "x"|ljust:width }}')
    with pytest.raises(ConfigurationError, match="2,000,000 characters"):
        runs.start(padded, "Go", inputs={"width": 50_000_000})
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    "template",
    [
        '{{ name|ljust:"8" }}|{{ name|center:"9"|upper }}|{{ 2.5|floatformat:"2g" }}|{{ 7|stringformat:"03d" }}',
        '{{ doc|stringformat:"(title)s, order 20240101" }} {{ 1|floatformat:"x" }} {{ 5|join:"," }}',
        "{{ name.upper.split.0 }} {{ doc.title.title }}{{ doc.hex }}{{ doc.count|default:name.lower }} {{ no.title }}",
        '{% for row in rows|dictsort:"n" %}{% cycle "a" "b" %}{{ row.n|add:1 }}{% empty %}None{% endfor %}',
        "{% regroup rows by n as groups %}{% for group in groups %}{% endfor %}{{ groups|length }} {% lorem 3 w %}",
        "{% autoescape on %}{{ html }}{{ html|safe|lower }}{{ html|linebreaksbr }}{% endautoescape %}",
        "{% filter upper %}{% verbatim %}{{ a }}{% endverbatim %}{% endfilter %}{{ long|truncatewords:2 }}",
        "{{ name|ljust:2000000 }}",
    ],
)
def test_a_template_within_the_limits_renders_as_django_renders_it(template):
    inputs = {"name": "Ann Lee", "doc": {"title": "a b", "hex": "#fff"}, "rows": [{"n": 2}, {"n": 1}], "html": "<B>\n"}
    inputs["long"] = "word " * 10_000
    expected = Engine().from_string(template).render(Context(inputs, autoescape=False, use_l10n=False))
    assert instructions.render(template, "helper", inputs) == expected
