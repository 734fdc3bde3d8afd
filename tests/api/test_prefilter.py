"""A prefilter scores every passage, and the scorer reads a shortlist."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

from handbook import HANDBOOK, POLICIES
from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, InfoMax, ModelError, TopK, clear_caches
from pools import get_drop_reasons, get_indices, make_random_texts, parametrize_methods
from remote_scorers import FakeRemoteScorer

pytestmark = pytest.mark.models

PREFILTER = "cross-encoder/ms-marco-TinyBERT-L2-v2"
DOG_QUERY, DOG_ANSWER = "May my puppy come aboard the ferry?", PASSAGES[9]
FILLERS = [text[:40] for text in make_random_texts(49)]
POOL = [*FILLERS, DOG_ANSWER]
HANDBOOK_POOL = [*FILLERS[:28], *HANDBOOK]


def create_selector(**options):
    return ContextSelector(device="cpu", **options)  # "auto" uses no prefilter on a GPU


def get_texts(context):
    return [passage.text for passage in context.passages]


@pytest.mark.parametrize("position", [0, 38, 49])
def test_the_answer_is_found_anywhere_in_the_pool_and_few_passages_are_scored(position):
    texts = [*FILLERS[:position], DOG_ANSWER, *FILLERS[position:]]
    clear_caches()
    context = create_selector().select(DOG_QUERY, texts)
    assert get_indices(context)[0] == position
    assert context.passes["prefilter"] == 50
    assert context.passes["scorer"] <= 30
    assert context.passes["embedder"] <= 11
    unscored = [dropped for dropped in context.dropped if dropped.relevance is None]
    assert [dropped.reason for dropped in unscored] == ["not scored"] * (
        50 - context.passes["scorer"]
    )


@pytest.mark.parametrize(
    ("options", "pool_size"),
    [
        ({"prefilter": None}, 50),
        ({}, 12),
        ({"method": TopK()}, 50),
        ({"scorer": FakeRemoteScorer()}, 50),
    ],
)
def test_the_scorer_reads_everything_where_no_prefilter_applies(options, pool_size):
    context = create_selector(**options).select(DOG_QUERY, POOL[-pool_size:])
    assert (context.passes["prefilter"], context.passes["scorer"]) == (0, pool_size)


def test_prefilter_top_n_sets_the_shortlist_which_is_at_least_twice_top_n():
    def count_scored(**options):
        selector = create_selector(method=TopK(), prefilter=PREFILTER, **options)
        return selector.select(DOG_QUERY, POOL).passes["scorer"]

    assert count_scored(prefilter_top_n=7, top_n=2) == 7
    assert count_scored(prefilter_top_n=7, top_n=10) == 20


@parametrize_methods
def test_a_named_prefilter_cuts_a_hosted_scorers_bill(method):
    scorer = FakeRemoteScorer().calibrate(device="cpu")
    selector = create_selector(
        method=method, scorer=scorer, prefilter=PREFILTER, prefilter_top_n=10
    )
    context = selector.select(DOG_QUERY, POOL)
    assert context.passages[0].text == DOG_ANSWER
    assert len(scorer.calls) == 1
    assert len(scorer.billed_pairs) == context.passes["scorer"] <= 20


def test_a_prefilter_object_gets_no_metadata():
    prefilter = FakeRemoteScorer()
    metadata = [{"title": "Ferry", "puppy_owner": f"user{index}"} for index in range(50)]
    context = create_selector(prefilter=prefilter).select(DOG_QUERY, POOL, metadata=metadata)
    assert context.passages[0].text == DOG_ANSWER
    assert prefilter.calls[-1] == (DOG_QUERY, POOL)


def test_a_link_brings_its_passage_into_the_shortlist():
    decoys = [f"The ferry to port {number} leaves at night." for number in range(30)]
    default, top_k = (
        create_selector(method=method, top_n=2, prefilter=PREFILTER, prefilter_top_n=4).select(
            QUESTION, [PASSAGES[0], *decoys, PASSAGES[1]]
        )
        for method in (None, TopK())
    )
    assert get_drop_reasons(top_k)[31] == "not scored"
    assert get_texts(default) == PASSAGES[:2]


@pytest.mark.parametrize("is_named", [False, True])
def test_each_part_has_its_own_shortlist(is_named):
    parts = ["When are salaries paid?", "How much does pet insurance cost?"]
    context = create_selector(top_n=2).select(
        " ".join(parts), HANDBOOK_POOL, parts=parts if is_named else None
    )
    assert get_texts(context) == [POLICIES["pay"], POLICIES["pets"]]
    assert context.passes["scorer"] < 2 * len(HANDBOOK_POOL)


def test_the_history_counts_for_the_shortlist():
    answer = "Contractors bring their own laptop, which must have an encrypted disk."
    decoys = [f"Contractors use gate {number}." for number in range(30)]
    history = [{"role": "user", "content": "Do employees get a laptop?"}]
    context = create_selector().select("And for contractors?", [*decoys, answer], history=history)
    assert context.passes["prefilter"] == 31
    assert answer in get_texts(context)


def test_seen_passages_and_copies_do_not_use_up_the_shortlist():
    seen = [f"Dogs may come aboard ferry {number}." for number in range(20)]
    texts = [*seen, *["A puppy may come aboard the ferry."] * 20, *POOL]
    context = create_selector(top_n=2, prefilter_top_n=4).select(DOG_QUERY, texts, seen=seen)
    assert set(get_texts(context)) == {texts[20], DOG_ANSWER}


def test_the_shortlist_grows_to_fill_a_budget_and_skips_what_cannot_fit():
    selector = create_selector(method=TopK(), prefilter=PREFILTER, max_tokens=1_500)
    assert len(selector.select(DOG_QUERY, POOL).passages) > 25
    long_texts = [f"{DOG_QUERY} Yes, says rule {number}. " * 12 for number in range(30)]
    context = create_selector(max_tokens=110).select(DOG_QUERY, [*long_texts, DOG_ANSWER])
    assert get_texts(context) == [DOG_ANSWER]


def test_search_results_are_prefiltered_too():
    results = [*make_random_texts(20, seed=1), PASSAGES[1]]
    context = create_selector(top_n=2).select(
        QUESTION, [PASSAGES[0], *FILLERS], search=lambda query: results
    )
    assert get_texts(context) == PASSAGES[:2]
    assert context.passes["prefilter"] == 50 + len(results)


def test_a_named_prefilter_that_cannot_be_loaded_is_an_error(tmp_path):
    with pytest.raises(ModelError, match=tmp_path.name):
        create_selector(prefilter=tmp_path).select(DOG_QUERY, POOL)


def test_offline_without_the_prefilter_the_scorer_reads_everything(tmp_path):
    create_selector().warm_up()
    for directory in Path(constants.HF_HUB_CACHE).glob("models--*MiniLM-L6-v2"):
        (tmp_path / directory.name).symlink_to(directory)
    script = f"""
from pondera import ContextSelector
context = ContextSelector(device="cpu").select({DOG_QUERY!r}, {POOL!r})
print(context.passages[0].index, context.passes["prefilter"], context.passes["scorer"])
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["49", "0", "50"]


def test_only_the_shortlist_is_embedded():
    clear_caches()
    selector = create_selector(method=InfoMax(), prefilter=PREFILTER, prefilter_top_n=6)
    passes = selector.select(DOG_QUERY, POOL).passes
    assert (passes["scorer"], passes["embedder"]) == (6, 7)  # and the query
