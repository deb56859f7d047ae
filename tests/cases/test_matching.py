import pytest

from agents_app.models import Case
from agents_app.trials.cases.making import typed_inputs
from agents_app.trials.cases.matching import matches


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        *(("18", each) for each in (18, 18.0, "18.00", "$18", " 18 ", "18 €", "18 dollars", "18 hours", "18%")),
        *((70000, each) for each in ("70,000", "$70,000.00", "70 000", "70\u202f000", "70.000,00", "7E+4")),
        *((-3.5, each) for each in ("-$3.50", "\u22123.5", "(3.50)", "3.5-", "-3,5")),
        ("18,5", 18.5),
        ("\uff11\uff18", 18),
        ("2 kg", "2 kilograms"),
        ("0.1", 0.1),
        *(("2.50", each) for each in (2.5, "$2.5")),
        ("2.0", "2.00"),
        ("(1.234,50)", -1234.5),
        ({"answer": "18"}, '```json\n{"answer": 18}\n```\n'),
        ("TRUE", True),
        (False, "false"),
        ("Refund", " refund\n"),
        ("Café", "Cafe\u0301"),
        *((each, "2024-03-15") for each in ("15.03.2024", "3/15/2024", "15-Mar-2024", "March 15, 2024")),
        ("2024-03-15 00:00:00", "2024-03-15"),
        ("01/02/2024", "01/02/2024"),
        ('["a", 2]', ["A", "2"]),
        ({"answer": "18"}, {"reasoning": "9 + 9", "answer": 18}),
        ({"answer": "18"}, '{"answer": 18}'),
        ({"Order ID": "7"}, {"order_id": 7}),
        ({"to": {"city": "Oslo"}}, {"to": {"city": "oslo", "zip": "0150"}}),
        ({"to": {"city": "Oslo"}}, {"to.city": "Oslo"}),
        ({"owner": None}, {"owner": None, "open": True}),
    ],
)
def test_another_spelling_of_the_answer_is_right(expected, answer):
    assert matches(expected, answer)


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        *(("20", each) for each in ("20 thousand", "20k", "20m", "20 dozen", "20 or 21", "not 20", "-20", "(20)", "")),
        *(("20", each) for each in ("20.01", "2,0,0", "20th", "$20 hours", "--20", None, [20], {"answer": 20})),
        ("007", "7"),
        ("007", 7),
        ("12e3", 12000),
        ("1,234", 1.234),
        ("1.234", 1234),
        ("1,2", "1,20"),
        ("1,2", 12),
        ("3.10", "3.1"),
        ({"python": "3.1"}, {"python": "3.10"}),
        ("(1,0)", -1),
        ("$18", "€18"),
        ("2 hours", "2 minutes"),
        (0.5, "0.5%"),
        ("50%", 0.5),
        ("12345678901234567890", "12345678901234567891"),
        (1, True),
        ("yes", True),
        ("Maße", "Masse"),
        ("01/02/2024", "2024-01-02"),
        ("01/02/2024", "2024-02-01"),
        ("2024-03-15", "2024-03-15 10:30"),
        (["a", "b"], ["b", "a"]),
        (["a"], ["a", "b"]),
        ({}, {"answer": 1}),
        ({"answer": 1}, 1),
        ({"answer": None}, {}),
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}),
        ({"ID": 1}, {"id": 1, "Id": 2}),
    ],
)
def test_a_different_or_unclear_answer_is_wrong(expected, answer):
    assert not matches(expected, answer)


def test_cells_take_the_names_and_types_of_the_input_schema():
    types = {"order_id": "integer", "zip": "string", "total": "number", "paid": "boolean", "tags": "array"}
    properties = {name: {"type": kind} for name, kind in types.items()} | {"due": {"type": "string", "format": "date"}}
    schema = {"type": "object", "properties": properties}
    cells = {"Order ID": "7", "zip": "0150", "total": "1.234,50", "paid": "TRUE", "tags": '["a"]', "due": "15.03.2024"}

    typed = typed_inputs(Case(inputs=cells), schema)

    assert typed == {"order_id": 7, "zip": "0150", "total": 1234.5, "paid": True, "tags": ["a"], "due": "2024-03-15"}
    assert typed_inputs(Case(inputs={"total": "many"}), schema) == {"total": "many"}
    assert typed_inputs(Case(inputs=cells), None) == cells
