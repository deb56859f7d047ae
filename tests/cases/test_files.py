import csv
import io
import json
import random

import pytest

from agents_app import InvalidRequest
from agents_app.models import Case
from agents_app.trials.cases import files, records

CLEAN = 'task,inputs.city,expected.total\n"Add 9, and 9",Zürich,18\n"Two\nlines, ""quoted""",Oslo,2.5\n'
CASES = [
    {"task": "Add 9, and 9", "inputs": {"city": "Zürich"}, "expected": {"total": "18"}},
    {"task": 'Two\nlines, "quoted"', "inputs": {"city": "Oslo"}, "expected": {"total": "2.5"}},
]
LINES = "".join(f"{json.dumps(each)}\n" for each in CASES)


def read(content, name="cases.csv"):
    found = files.read(content if isinstance(content, bytes) else content.encode(), name)
    return [records.as_object(case) for case in found]


def saved(change=lambda rows: rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(change(list(csv.reader(io.StringIO(CLEAN)))))
    return text.getvalue()


SHEETS = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": saved(delimiter="\t").encode("utf-16"),
    "semicolons": saved(delimiter=";"),
    "sep line": f"sep=|\r\n{saved(delimiter='|')}",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header spelling": CLEAN.replace("task,inputs.city,expected.total", " Task , INPUTS.city,Expected. total "),
    "titles": f'Task,,\nOur 5" cases; March\n,,\n{CLEAN}',
    "empty rows": saved(lambda rows: [each for row in rows for each in (row, [], ["", " ", ""], ["-", "-", "-"])]),
    "empty columns": saved(lambda rows: [["", *row, "", ""] for row in rows]),
    "notes": saved(lambda rows: [[*row, note] for row, note in zip(rows, ["Notes", "Ask Kim", ""], strict=True)]),
    "joined files": saved(lambda rows: [*rows[:2], rows[0], rows[2]]),
    "from a chat": f"```csv\n{CLEAN}```\n",
    "JSON Lines by another name": LINES,
}


@pytest.mark.parametrize("form", SHEETS)
def test_a_sheet_reads_the_same_however_it_was_saved(form):
    assert read(SHEETS[form]) == CASES


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        json.dumps(CASES, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in CASES),
        LINES.replace('"task"', '"id": 1, "Task"'),
        LINES.replace('"expected": {"total": "18"}', '"expected.total": "18"'),
    ],
)
def test_json_reads_the_same_however_it_was_saved(content):
    assert read(content, "cases.jsonl") == CASES


def test_cells_stay_text_but_for_json_and_an_empty_one_expects_nothing():
    found = read('task,expected\nA,007\nB,"{""n"": 1}"\nC,\n\'Tis D,[1] says\nE,"70,000"\n')
    assert [each["expected"] for each in found] == ["007", {"n": 1}, None, "[1] says", "70,000"]
    assert found[3]["task"] == "'Tis D"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no cases"),
        ("a.csv", "task,expected\n", "has no cases"),
        ("a.csv", "question,answer\nA,1\n", 'no column "task" .* begins with: question,answer'),
        ("a.csv", "task,answer\nA,1\n", 'line 1: "answer" would be ignored. Name it "expected"'),
        ("a.csv", "task,Expected total\nA,1\n", '"Expected total" would be ignored'),
        ("a.csv", "task,expected.a,expcted.b\nA,1,2\n", '"expcted.b" would be ignored'),
        ("a.csv", "task,expected,Expected\nA,1,2\n", 'line 1: There are two columns "expected"'),
        ("a.csv", "task,expected,expected.a\nA,1,2\n", "line 2: .* both whole and by field"),
        ("a.csv", 'Title\ntask,expected\n"A\nB",1\nC,70,000\n', 'line 5: "000" is in column 3, .* Put quotes'),
        ("a.csv", 'task,expected\nA,1\n"B,2\nC,3\n', "line 3: This row cannot be read"),
        ("a.csv", "task,expected\n,1\n", 'line 2: The case has no "task"'),
        ("a.csv", "task;expected\nA;1.234\n", 'line 2: "1.234" in "expected" .* Write 1234 or 1.2340'),
        ("a.csv", 'task,expected\nA,"1,234"\nB,"2,5"\n', 'line 2: "1,234" .* decimal commas'),
        ("a.csv", "task,expected\nA,#DIV/0!\n", "line 2: #DIV/0! .* a spreadsheet's error"),
        ("a.csv", "task,expected\nA,1\nTotal,1\n", 'line 3: "Total" looks like a row of sums'),
        ("a.csv", "task,inputs\nA,Oslo\n", 'line 2: Oslo in "inputs" is not valid JSON'),
        ("a.csv", "task\nCafé\n".encode("cp1252"), "line 2 is not UTF-8 text. Save the file as UTF-8"),
        ("a.xlsx", b"PK\x03\x04", 'Save the sheet as "CSV UTF-8"'),
        ("a.jsonl", '{"task": "A"}\n\n{"task": "B",}\n', 'line 3: {"task": "B",} is not valid JSON'),
        ("a.jsonl", '{"task": "A", "expected": NaN}', "line 1: .* NaN is not a JSON number"),
        ("a.jsonl", '{"task": "A", "task": "B"}', "a key has two different values"),
        ("a.jsonl", '{"task": 7}', "The task must be text"),
        ("a.jsonl", '{"task": "A", "inputs": [1]}', "The inputs must be a JSON object"),
        ("a.jsonl", '"A"', "A case is an object"),
        pytest.param("a.jsonl", "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("a.csv", "task\n" + "A\n" * (files.MAX_CASES + 1), "more than 20,000 cases", id="many"),
        pytest.param("a.csv", "task\n" + "A" * 1_000_001, "line 2: .* 1,000,000 characters", id="long"),
    ],
)
def test_a_file_that_is_wrong_or_unclear_is_refused_with_the_place_and_the_fix(name, content, message):
    with pytest.raises(InvalidRequest, match=f"^{name}: .*{message}"):
        read(content, name)


def awkward_cases():
    texts = ["=1+1", "+x", "-2+3", "@a", "'=x", "''", "'18", "-3", "007", "1,234", "$1,50", "1.234", "18", "-", "Total"]
    texts += ["", " x ", "\tx", "a\r\nb", "a\0b", 'a;"b",c', "task", "expected", "x\ntask,inputs,expected\ny", "#N/A"]
    texts += ['{"a": 1}', "[1]", "\ufeffx", "a\u2028b", "é😀", "true", "sep=;", "```"]
    values = [*texts, None, 18, -2.5, True, [], {}, [1, "=x"]]
    pick = random.Random(1).choice

    def record():
        return {pick(["a", "B", "a.b", "", " c", "=d"]): pick(values) for _ in range(pick([0, 1, 2]))}

    made = [Case(task=pick(texts), inputs=record(), expected=pick([pick(values), record()])) for _ in range(3000)]
    return [case for case in made if case.task.strip() or case.inputs]


@pytest.mark.parametrize("name", ["cases.CSV", "cases.jsonl"])
def test_what_is_written_reads_back_unchanged(name):
    def exactly(record):
        return json.dumps(record, sort_keys=True)

    cases = awkward_cases()
    assert list(map(exactly, read(files.write(cases, name), name))) == [exactly(records.as_object(c)) for c in cases]


def test_a_written_sheet_holds_no_formula():
    text = files.write(awkward_cases(), "cases.csv").decode("utf-8-sig")
    cells = {cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row}
    assert {cell for cell in cells if cell.startswith(tuple("=+-@\t\r "))} == {"-3", "-2.5"}
