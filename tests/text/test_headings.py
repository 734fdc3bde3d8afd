import pytest

from pondera.text.headings import (
    count_heading_words,
    get_entry_name,
    is_only_headings,
    may_be_title,
    parse_underlined_heading,
)
from pondera.text.names import find_proper_names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Leave\n\n## Sick leave\n", True),
        ("Sick leave\n==========", True),
        ("## Sick leave\nTell your manager by nine.", False),
        ("# retry twice, then give up.", False),
        ("Sick leave", False),
        (" \n", False),
    ],
)
def test_is_only_headings_requires_every_line_to_be_marked(text, expected):
    assert is_only_headings(text) is expected


def test_short_phrase_may_be_a_title():
    assert may_be_title("Travel & Expenses\n")
    assert not may_be_title("27 days")
    assert not may_be_title("It is paid.")


def test_underlines_and_overlines():
    assert parse_underlined_heading(["Pay", "~~~", "Monthly."]) == ("Pay", "~", False)
    assert parse_underlined_heading(["=====", " Pay", "====="]) == ("Pay", "=", True)
    assert parse_underlined_heading(["    x = 1", "-----"]) is None
    assert parse_underlined_heading(["Pay"]) is None


def test_short_first_line_is_the_heading():
    assert count_heading_words("Aldous Yard (shipyard)\nFounded in 1887.") == 2
    assert count_heading_words("Aldous Yard") == 0
    assert get_entry_name("Firms > Aldous Yard\nAldous Yard was founded in 1887.") == "Aldous Yard"
    assert get_entry_name("Opening Hours\nWe open at nine.") is None


def test_sentence_initial_capital_is_not_a_name():
    names = find_proper_names("Ships came from Leith. Bank of England notes paid for them.")
    assert [name[0] for name in names] == ["Leith", "Bank of England"]
