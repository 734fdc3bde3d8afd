"""Splitting a question into sub-questions."""

import numpy as np
import pytest

from pondera.text.questions import PART_BOUNDARY, parse_comparison, split_clauses


@pytest.mark.parametrize(
    ("question", "parts"),
    [
        (
            "Who built the Marigold and when was it sold?",
            ["Who built the Marigold", "when was it sold? (Marigold)"],
        ),
        (
            "What is the price of Pro? What about Team?",
            ["What is the price of Pro?", "What about Team? (price)"],
        ),
        ("Tell me about:\n- refunds\n- shipping times", ["refunds", "shipping times"]),
        ("夜间渡轮是谁建造的？票价是多少？", ["夜间渡轮是谁建造的？", "票价是多少？"]),
        ("sales in Q2 and Q3", ["sales in Q2", "sales in Q3"]),
        ("pip vs uv install speed", ["pip install speed", "uv install speed"]),
        ("Compare sick leave with parental leave", ["sick leave", "parental leave"]),
        (
            "How long is sick leave, and how much of that is paid?",
            ["How long is sick leave", "how much of that is paid? (long sick leave)"],
        ),
        (
            "Where is the pier, and who owns the boat that sank?",
            ["Where is the pier", "who owns the boat that sank?"],
        ),
        (
            "What about parking? And when are salaries paid?",
            ["What about parking?", "when are salaries paid?"],
        ),
        ("ok and what about medical leave, how much of that is paid?", []),
        ("How about the pension? Who pays for this?", []),
        ("What about dental cover, how much do I pay?", []),
        ("Terms and conditions", []),
        ("Sea Spray and Rust", []),
        ("Tin and Copper make bronze.", []),
        ("How does this ferry differ from the older ones?", []),
        ("My build fails on Windows. It worked before. How do I clear the cache?", []),
        ("When I run the sync, why does it fail?", []),
        ("Who served under Lt. Col. Dunning in 1862?", []),
        ('Who hosts "Who Are You? And Why Are You Here?"', []),
        ("What does the contract between Acme and Birch allow?", []),
        ("Can you help me? How do I reset my password? Thanks!", []),
    ],
)
def test_sub_questions_are_parsed(question, parts):
    assert (split_clauses(question) or getattr(parse_comparison(question), "parts", [])) == parts


def test_boundary_is_found_after_a_long_run_of_spaces():
    assert PART_BOUNDARY.search(f"tea{' ' * 90_000}or milk").start() == len("tea")
    assert not PART_BOUNDARY.search(f"tea{' ' * 90_000}cups")


def test_random_connectives_give_no_blank_or_single_part():
    generator = np.random.default_rng(0)
    punctuation, vocabulary = (
        ',;?.:\n-`"',
        "and or (a) 1. vs than what how is the it Acme Q2 compare also",
    )
    words = [*punctuation, *vocabulary.split()]
    for _ in range(1500):
        question = " ".join(generator.choice(words, generator.integers(1, 14)))
        parts = split_clauses(question) or getattr(parse_comparison(question), "parts", [])
        assert len(parts) != 1
        assert all(part.strip() for part in parts)
