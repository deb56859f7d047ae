import dataclasses
import datetime
import decimal
import ipaddress
import json
import uuid

import pytest
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st

from agents_app.core.jsonvalues import dumps, jsonable, loads

ANY_TEXT = st.text(st.characters(codec=None))
ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | ANY_TEXT | st.binary() | st.decimals() | st.datetimes(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(ANY_TEXT | st.integers() | st.none(), inner),
    max_leaves=10,
)


@given(ANYTHING)
def test_any_value_becomes_json_that_survives_utf8(value):
    stored = jsonable(value)
    assert json.loads(dumps(stored).encode()) == stored


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (decimal.Decimal("0.10"), "0.10"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (b"\xff", {"base64": "/w=="}),
        (float("nan"), "nan"),
        ("\ud83d\ude00 \ud83d", "😀 \ufffd"),
        (ipaddress.ip_network("127.0.0.0/8"), "127.0.0.0/8"),
        (gettext_lazy("Plain words"), "Plain words"),
        ({"a": 1}.values(), [1]),
        (dataclasses.make_dataclass("Point", ["x"])(1), {"x": 1}),
    ],
)
def test_values_outside_json_keep_their_meaning(value, expected):
    assert jsonable(value) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [("NaN", "NaN"), ("1e999", "1e999"), ("[" * 5000 + "]" * 5000, "deep"), ("[" * 70 + "]" * 70, "deep")],
)
def test_json_that_could_not_be_stored_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        loads(text)
