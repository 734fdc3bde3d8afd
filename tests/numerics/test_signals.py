"""Each signal, on a small pool in which one passage must have the higher value."""

import numpy as np
import pytest

from pondera.core.candidate_set import CandidateSet
from pondera.core.question import QuestionState
from pondera.core.request import parse_request
from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.methods.linked.signals.table import SIGNALS

QUERY = "When was the builder of the night ferry founded?"
FERRY = "The Marigold is the night ferry, built by the Aldous Yard."
YARD, BREAD = "Aldous Yard\nThis builder was founded in 1887.", "Rye bread keeps for a week."
# By signal: a query, a pool whose first passage is selected, and the index with the higher value.
CASES = {
    "logit": (QUERY, [FERRY, YARD, BREAD], 1),
    "place": (QUERY, [FERRY, YARD, BREAD], 1),
    "cosine": (QUERY, [FERRY, YARD, BREAD], 1),
    "conversation": ("And its builder?", [FERRY, YARD, BREAD], 1),
    "statement_cosine": ("The ferry's builder is old.", [FERRY, YARD, BREAD], 1),
    "order": (QUERY, [FERRY, YARD, BREAD], 1),
    "bm25": (QUERY, [FERRY, BREAD, YARD], 2),
    "identifier": ("What is E-41?", [BREAD, "E-14 is a leak.", "E-41 is a jam."], 2),
    "label": ("What does birch_2024 say?", [BREAD, YARD, FERRY], 2),
    "named_document": ("What does Birch pay?", [BREAD, YARD, FERRY], 2),
    "signpost": (QUERY, [FERRY, YARD, "## The night ferry"], 2),
    "subject_asked": ("Is Tolm older than Vesk?", ["Tolm\nA town.", BREAD, "Vesk\nA city."], 2),
    **dict.fromkeys(
        (
            "uncovered",
            "subject_named",
            "shared_name",
            "name_bridge",
            "term_bridge",
            "phrase_bridge",
        ),
        (QUERY, [FERRY, BREAD, YARD], 2),
    ),
    **dict.fromkeys(("follow_up", "named_follow_up"), (QUERY, [FERRY, BREAD, YARD], 2)),
}


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
def test_a_signal_is_higher_for_the_expected_passage(signal):
    query, texts, expected_index = CASES[signal.name]
    sources = ["birch_2024.pdf", "ash_2023.pdf", "birch_2024.pdf"]
    keywords = {
        "logits": [0, -3, -6],
        "embeddings": [[1, 0], [1, 0.1], [0.1, 1]],
        "query_embedding": [1, 0],
        "sources": sources if signal.name in ("label", "named_document") else None,
    }
    if signal.name == "conversation":
        keywords |= {
            "history": [{"role": "user", "content": QUERY}],
            "conversation_embedding": [1, 0],
        }
    candidates = CandidateSet(parse_request(query, texts, keywords))
    question = QuestionState.create_main_question(candidates, has_scorer=True, scales=None)
    question.record_search(np.array([3, 1, 0]), "bridge entity")
    inputs = SignalInputs(question, question.logits)
    inputs.embedded_mask = np.ones(3, dtype=bool)
    inputs.set_selected_indices([0])
    values = signal.compute(inputs)
    assert values[expected_index] > values[3 - expected_index]
