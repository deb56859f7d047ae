import json
import re

import pytest

from agents_app.core.errors import ToolError
from agents_app.core.reading.answers import read_answer
from tests.support.data import SHARED, needs_shared


def shape(**types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


SIZE, NOTE = shape(size="integer"), shape(note="string")
NUMBERS = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"size": 3}\n```',
        '```JSON\r\n{"size": 3}',
        '`{"size": 3}`',
        'Here it is:\n```json\n{"size": 3}\n```\nI hope that helps!',
        'The answer is {"size": 3}, as you can see.',
        '<answer>{"size": 3}</answer>',
        '\ufeff{"size": 3}<|im_end|>',
        r'With \frac{6}{2}, \boxed{}, the set {x: x > 0}, the range [0, 5) and it\'s [1]: {"size": 3}',
        'The input was {"rows": [1, 2]}, so:\n{"size": 3}',
        'Draft: {"size": 3}\nFinal: {"size":3}',
        f'The schema is {json.dumps(SIZE)}, so {{"size": 3}}',
        'The `}` was missing :]\n```json\n{"size": 3}\n```',
        r'In \left[0, \frac{1}{2}\right): {"size": 3}',
        'Here is the JSON for the given input:\n```json\n{"size": 3}\n```',
        'It matches what the tool returned.\n{"size": 3}',
        "{'size': 3}",
        "{size: 3,}",
        '{\n"size": 3 // it\'s three }\n}',
        'Well: {/* " */ "size": 3}',
        '{"size": "3"}',
        '{"Size": 3}',
        '{"answer": {"size": 3}}',
        json.dumps('{"size": 3}'),
        '{"size": 3, "size": 3}',
        '{"size": 3}}',
    ],
)
def test_the_one_answer_in_a_reply_is_found(text):
    assert read_answer(text, SIZE)[0] == {"size": 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"size": 3', "cut off"),
        ('{"size": 3, "why": "beca', "cut off"),
        ('{"draft": {"size": 3}, "final": {"si', "cut off"),
        ('{"size": 3}\nNo, wait: {"si', "cut off"),
        ('[{"size": 3}, {"size"', "cut off"),
        ('{"size": 3}\nOr rather:\n{"size": 4}', "several"),
        ('{"size": 3}{"size": 4}', "several"),
        ('{"size": 3}\nCorrection: {"size": "unknown"}', "several"),
        ('{"size": 3}\nCorrection: {"size": 2 + 2}', "not valid"),
        ('{"size": 3, "size": 4}', "two different values"),
        ('{"size": 1,000}', "not valid"),
        ('{"size": 3 4}', "not valid"),
        ('{"size": NaN}', "not a JSON number"),
        ('{"size": 1e999}', "not a JSON number"),
        ('{"size": 3 "more": 1}', "not valid"),
        ('{"size": 3}, "status": "wrong"}', "not valid"),
        ('"draft": {"size": 3}, "final": 4', "not valid"),
        ('{\n # sizes\n "draft": {"size": 3},\n "si', "not valid"),
        ('{"size": 3, "why": "use "}" to close"}', "not valid"),
        ('{"size": 3.5}', "integer"),
        ('{"size": "3 or 4"}', "integer"),
        ('{"result": {"size": 3}}', "required"),
        ('[{"size": 3}]', "object"),
        ('The tool returned {"size": 3}, which is 36 inches.', "no JSON"),
        ("The size is 3.", 'as a JSON object with the keys "size"'),
        ("[" * 100_000, "cut off"),
        ('{"a": 1} ' * 2000, "many JSON values"),
    ],
    ids=lambda text: text[:40],
)
def test_a_reply_without_one_certain_answer_is_refused_with_the_cause(text, cause):
    with pytest.raises(ToolError, match=cause) as raised:
        read_answer(text, SIZE)
    assert raised.value.code == "invalid_result"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"one\ntwo\tthree"', "one\ntwo\tthree"),
        (r'"\$5 is \(\frac{1}{2} \times 10\).\nSo"', "\\$5 is \\(\\frac{1}{2} \\times 10\\).\nSo"),
        (r'"it\'s"', "it's"),
        (r"""'say "hi", it\'s // fine'""", 'say "hi", it\'s // fine'),
        ('"a, ] } True: ```json"', "a, ] } True: ```json"),
        (r'"\u00e9 \underline{x}"', "é \\underline{x}"),
        (r'"C:\Users\me"', "C:\\Users\\me"),
        (r'"\(2 \times \alpha\)"', r"\(2 \times \alpha\)"),
        ("18", "18"),
        ("1.10", "1.10"),
    ],
)
def test_a_string_keeps_every_character(written, meant):
    assert read_answer(f'So:\n{{"note": {written},}}', NOTE)[0] == {"note": meant}


@pytest.mark.parametrize(
    "written",
    [
        *(r'"C:\data\new"', r'"C:\Users\tOM"', r'"\bcat\s+\b"', r'"copy \\server\share"', r"'a\xa0b'"),
        *('"she is 64" tall"', '"the song "Jingle Bells" is"', '"a" + "b"', '"write "//" for comments"\n'),
    ],
)
def test_a_string_with_two_readings_is_refused(written):
    with pytest.raises(ToolError, match="not valid"):
        read_answer(f'{{"note": {written}}}', NOTE)


def test_a_list_is_an_answer_only_where_it_stands_alone():
    assert read_answer("As [a], x[1], - [ ] and (0, 5] show, they are:\n[2, 3]\n", NUMBERS)[0] == [2, 3]
    with pytest.raises(ToolError, match="no JSON"):
        read_answer("I do not know, but see [1].", NUMBERS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Given the list: [3, 1, 2]\nThe sorted list is [1, 2, 3]", "several"),
        ("The primes are 2, 3, 5.\nSource: [1]", "no JSON"),
        ("Input:\n[3, 1, 2]\nSorted: 1, 2, 3", "no JSON"),
        ("Candidates:\n[3, 1, 2]\nNone is over 5, so the answer is [].", "several"),
        ("Result:\n[1, 2],\n[3, 4]", "several"),
        ("Here:\n[\n // the first group\n [1, 2]\n", "not valid"),
    ],
)
def test_one_list_is_not_picked_from_among_others(text, cause):
    with pytest.raises(ToolError, match=cause):
        read_answer(text, NUMBERS)


def test_an_object_in_prose_is_not_the_answer_merely_because_no_key_is_required():
    with pytest.raises(ToolError, match="no JSON"):
        read_answer('The tool said {"error": "down"} and f() {} failed.', {**SIZE, "required": []})


@pytest.mark.parametrize(
    ("text", "schema", "answer"),
    [
        ("42", {"type": "integer"}, 42),
        ("```\nTrue\n```", {"type": "boolean"}, True),
        ("Billing", {"enum": ["billing", "other"]}, "billing"),
        ('{"size": 3}', {"type": "string"}, '{"size": 3}'),
    ],
)
def test_an_answer_need_not_be_an_object(text, schema, answer):
    assert read_answer(text, schema)[0] == answer


@needs_shared
def test_real_replies_are_read_as_the_answers_that_they_hold():
    lines = (SHARED / "model-answers/gsm8k.jsonl").read_text().splitlines()
    replies = [reply for line in lines for reply in json.loads(line)["replies"].values()]
    refused = 0
    for reply in replies:
        try:
            answer, _ = read_answer(reply.strip(), shape(reasoning="string", answer="string"))
        except ToolError:
            refused += 1
            continue
        [written] = set(re.findall(r'"answer":\s*("(?:[^"\\]|\\.)*"|[-\d.]+)', reply))
        assert answer["answer"] == (json.loads(written, strict=False) if written[0] == '"' else written)
    assert (len(replies), refused) == (5276, 3)
