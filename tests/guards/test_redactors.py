import pytest

from agents_app import ConfigurationError, redact_cards, redact_emails, redact_ibans, redact_phones

TYPED = {
    (redact_cards, "[card number]"): [
        *(gap.join(["4111", "1111", "1111", "1111"]) for gap in ("", " ", "-", ".", "\xa0", "\u202f", " - ", "\u2013")),
        "3782 822463 10005",
        "378282246310005",
        "5555 5555 5555 4444",
        "2223 0031 2200 3222",
        "3056 9309 0259 04",
        "6011111111111117",
        "4222222222222",
        "41111111 11111111",
        "4111/1111/1111/1111",
        "41 11 11 11 11 11 11 11",
        "\uff14" + "\uff11" * 15,
    ],
    (redact_ibans, "[IBAN]"): [
        "DE89370400440532013000",
        "de89 3704 0044 0532 0130 00",
        "DE89\xa03704\xa00044\xa00532\xa00130\xa000",
        "GB82-WEST-1234-5698-7654-32",
        "FR14.2004.1010.0505.0001.3M02.606",
        "NO93 8601 1117 947",
        "be68 5390 0754 7034",
    ],
    (redact_emails, "[email address]"): [
        "ann@example.com",
        "Ann.O'Neil+shop@mail.example.co.uk",
        "jürgen@müller.de",
        "ann (at) example.com",
        "ann%40example.com",
        "ann\\@163.com",
        "jose\u0301@example.com",
        "राम@उदाहरण.भारत",
    ],
    (redact_phones, "[phone number]"): [
        "+1 415 555 2671",
        "+14155552671",
        "+1 (555) 123-4567",
        "+44 (0)20 7946 0958",
        "+44 7700 900123",
        "+49\xa030\xa0901820",
        "+33 6.12.34.56.78",
        "0049 30 901820",
        "00 44 20 7946 0958",
        "004420 7946 0958",
        "00447911 123456",
        "(415) 555-2671",
        "415.555.2671",
        "1-800-555-0199",
        "020 7946 0958",
        "(020) 7946 0958",
        "06 12 34 56 78",
        "06.12.34.56.78",
        "0151/23456789",
        "+55 (11) 91234-5678",
        "+1.4155552671",
        "(415) 5552671",
        "07911123456",
        "0612345678",
        "00447911123456",
    ],
}
ALL = [redact_cards, redact_ibans, redact_emails, redact_phones]


@pytest.mark.parametrize(("redact", "label"), TYPED, ids=[label for _, label in TYPED])
@pytest.mark.parametrize("around", ["{}", "It is {}.", "use '{}' then", "{} 12/27", "x:{},\n2 more", "是{}です"])
def test_it_is_found_however_it_is_typed(redact, label, around):
    left = [typed for typed in TYPED[redact, label] if redact(around.format(typed)) != around.format(label)]
    assert left == []


def test_numbers_beside_one_another_are_told_apart():
    assert redact_cards("7 4111 1111 1111 1111 1227 123") == "7 [card number] 1227 123"
    assert redact_cards("4111111111111111 5555555555554444") == "[card number] [card number]"
    assert redact_phones("415-555-2671 415-555-2672 +44 20 7946 0958") == " ".join(["[phone number]"] * 3)
    assert redact_phones("020 7946 0958 020 7946 0959") == "[phone number] [phone number]"
    assert redact_phones("Call me on 4155552671, tel 07911123456") == "Call me on [phone number], tel [phone number]"


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111112, order 1234567890123452, order 402-1234567-1234567",
        "Order 4155552671, #0207946095, ORD-2024-001234, ORD-415-555-2671, invoice 2024-001234, order 0012345678",
        "2026-12-29, 01.02.2026 10:30, 03/04/2026 05/06/2026, 2026-01-02T03:04:05+01:00, 30.01.2024 31.01.2024",
        "41111111-1111-1111-8111-111111111111 and 00000000-0000-4111-1111-111111111111",
        "0.4111111111111111, 1,234,567.89, 1767027415000, 192.168.100.200, 02134-1234, v1.2.3, ISBN 0-306-40615-2",
        "At +40.712776 -74.005974 or +48.8583701, +2.2944813 with +4915123456.78 for 06/2026-08/2026",
        "I called about 2125551234, iPhone order 2125551234, call id 4155552671, invoice 0123-456789",
        "Invoice 00447911123456, 0012125551234, 00442079460958, 00447911123457, 00447911123456-1, 00000012345678",
        "Paid 12.00 44 20 7946 0958, part 00441234-5678, bytes 00 44 00 61 00 74 00 65 0a",
        "pkg@1.2.3-beta.rc, 10 items @ 3.50.Thanks",
        "DE89 3704 0044 0532 0130 01, logo@2x.png, react@18.2.0, @ann, meet @ noon. Thanks",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert [redact(text) for redact in ALL] == [text] * len(ALL)


def test_a_part_of_an_iban_is_not_taken_for_a_card_or_a_phone():
    iban = "DE95 4111 1111 1111 1111 00"
    assert redact_ibans(redact_phones(redact_cards(iban))) == "[IBAN]"


def test_nested_values_keys_and_numbers_are_covered():
    value = {"a@example.com": [{"to": "b@example.com"}], "c@example.com": (1, None, True, 2.5)}
    assert redact_emails(value) == {
        "[email address]": [{"to": "[email address]"}],
        "[email address] 2": [1, None, True, 2.5],
    }
    assert redact_cards({"card": 4111111111111111, "id": 7}) == {"card": "[card number]", "id": 7}


@pytest.mark.parametrize("words", ["My number is ", "Tél. ", "Telefonnummer: ", "Handy "])
@pytest.mark.parametrize("number", ["4155552671", "415-5552671", "0034912345678"])
def test_a_word_announces_a_phone_number(words, number):
    assert redact_phones(f"{words}{number}") == f"{words}[phone number]"


def test_a_key_announces_a_phone_number():
    found = {"phone": "4155552671", "homePhone": 4155552671, "phone_numbers": ["02079460958"], "tel": "4155552671 x2"}
    label = "[phone number]"
    assert list(redact_phones(found).values()) == [label, label, [label], f"{label} x2"]
    others = {"phone_verified_at": 1767027415, "hotel": "4155552671", "phone": {"id": 4155552671}, "mobile": "none"}
    assert redact_phones(others) == others


def test_it_is_found_in_json_and_in_a_query_that_come_as_text():
    for (redact, label), typed in TYPED.items():
        assert redact(rf'"Ann\n{typed[0]}\n"') == rf'"Ann\n{label}\n"'
    assert redact_cards("?q=my+card+4111+1111+1111+1111") == "?q=my+card+[card number]"


def test_the_setting_says_whose_national_numbers_count(settings):
    assert redact_phones("612 34 56 78") == "612 34 56 78"
    settings.AGENTS = {"PHONE_REGIONS": ["ES", "IT"]}
    assert redact_phones("612 34 56 78 or 02 1234 5678") == "[phone number] or [phone number]"
    settings.AGENTS = {"PHONE_REGIONS": ["UK"]}
    with pytest.raises(ConfigurationError, match='"UK" is not the code of a country'):
        redact_phones("")


def test_many_near_misses_do_not_make_the_search_give_up():
    noise = "a" * 20_000 + " " + "a." * 10_000 + " 1" * 10_000 + ", +1 000 000" * 1000 + ", "
    for (redact, label), typed in TYPED.items():
        assert redact(noise + typed[0]) == noise + label
