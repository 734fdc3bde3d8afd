"""Properties of any selection, input validation and prompt styles."""

import copy
import inspect
import itertools
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from pondera import (
    JKO,
    ContextSelector,
    Entry,
    GroundMetric,
    InfoMax,
    Known,
    PromptStyle,
    Settings,
    TopK,
    estimate_tokens,
    format_context,
)
from pools import get_drop_reasons, get_indices, make_model_outputs, make_random_texts

METHODS = [None, InfoMax(), JKO(), JKO(keep_groups=2), TopK()]
QUERY = "baln Tort kisk"


def select_with_outputs(texts, keywords, **options):
    return ContextSelector(**options).select(QUERY, texts, **keywords)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_limits_hold_and_the_input_order_is_irrelevant(method, seed):
    size, budget, trim = 1 + 3 * seed, [None, 250, 600][seed % 3], seed % 6 > 3
    texts, keywords = make_random_texts(size, seed), make_model_outputs(size, seed)
    before = copy.deepcopy(keywords)
    keywords["ranked"] = False
    options = {"method": method, "top_n": 1 + seed % 7, "max_tokens": budget, "trim": trim}
    context = select_with_outputs(texts, keywords, **options)
    weights = [passage.weight for passage in context.passages]
    assert all(weight > 0 for weight in weights)
    assert sum(weights) == pytest.approx(1)
    assert len(weights) <= options["top_n"]
    assert estimate_tokens(format_context(context)) <= (budget or np.inf)
    assert sorted([*get_indices(context), *get_drop_reasons(context)]) == list(range(size))
    assert all(np.array_equal(keywords[name], before[name]) for name in before)
    order = np.random.default_rng(seed).permutation(size)
    permuted = keywords | {
        "logits": keywords["logits"][order],
        "embeddings": keywords["embeddings"][order],
    }
    again = select_with_outputs([texts[index] for index in order], permuted, **options)
    assert list(order[get_indices(again)]) == get_indices(context)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [0, 1, 4])
def test_empty_single_and_identical_pools_are_accepted(method, size):
    keywords = {"logits": [1.0] * size, "embeddings": [[1, 0]] * size, "query_embedding": [1, 1]}
    context = select_with_outputs(["same text"] * size, keywords, method=method, top_n=10)
    assert len(context.passages) == (min(size, 1) if method is None else size)


def test_every_drop_has_its_reason():
    texts = ["baln Tort", " \x00", "baln Tort", "kisk " * 300, "dump", "bert", "kisk mesk"]
    keywords = make_model_outputs(7) | {"logits": [9, 0, 8, 9, -9, 1, 8]}
    context = select_with_outputs(texts, keywords, top_n=2, max_tokens=140, min_relevance=0.1)
    reasons = get_drop_reasons(context)
    assert [reasons.pop(index) for index in (1, 2, 3, 4)] == [
        "blank",
        "copy",
        "over max_tokens",
        "below min_relevance",
    ]
    assert list(reasons.values()) == ["outranked"]
    withheld = select_with_outputs(texts, keywords, min_confidence=1.0)
    assert not withheld.passages
    assert "below min_confidence" in get_drop_reasons(withheld).values()


def test_a_large_pool_builds_no_square_matrix():
    texts, keywords = [f"baln {index}" for index in range(8_000)], make_model_outputs(8_000)
    tracemalloc.start()
    try:
        select_with_outputs(texts, keywords, top_n=5)
        assert tracemalloc.get_traced_memory()[1] < 8_000**2  # one byte an entry
    finally:
        tracemalloc.stop()


def test_a_flow_past_its_limit_is_refused_before_any_model_loads():
    with pytest.raises(ValueError, match="limit is 5,000"):
        select_with_outputs(["a"] * 5_001, {}, method=JKO())


@pytest.mark.parametrize(
    ("query", "texts", "keywords", "message"),
    [
        (" ", ["a"], {}, "query is blank"),
        ("q", "abc", {}, "list of strings"),
        ("q", ["a", None], {}, r"texts\[1\]"),
        ("q", ["a", "b"], {"logits": [1, np.nan]}, "logits holds nan at position 1"),
        ("q", ["a", "b"], {"logits": [1]}, "1 entries for 2 passages"),
        ("q", ["a"], {"logit": [1]}, "keyword"),
        ("q", ["a"], {"version": 1.9}, "version must be a string"),
        ("q", ["a"], {"history": ({} for _ in range(20_010))}, "history.*limit is 20,000"),
        ("q", ["a"], {"seen": "a"}, "seen must be a list"),
        ("q", ["a"], {"follow_ups": 1}, "follow_ups does nothing"),
        ("q", ["a"] * 20_001, {}, "limit is 20,000"),
        ("q", ["a" * 1_000_001], {}, "limit is 1,000,000"),
        ("q", itertools.repeat("a"), {}, "limit is 20,000"),
        ("q", ["a" * 1_000_000] * 51, {}, "limit is 50,000,000"),
        ("q" * 100_001, ["a"], {}, "limit is 100,000"),
    ],
    ids=range(15),
)
def test_bad_input_names_its_cause(query, texts, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ContextSelector().select(query, texts, **keywords)


@pytest.mark.parametrize(
    "option",
    [
        {"top_n": -1},
        {"topn": 1},
        {"trim": True},
        {"count_tokens": len},
        {"method": JKO},
        {"min_relevance": 2},
        {"max_per_document": 0},
        {"version_key": 1},
        {"prefilter": 3},
        {"prefilter": "their/model", "scorer": None},
        {"prefilter_top_n": 0},
        {"prefilter_top_n": 8, "prefilter": None},
    ],
)
def test_an_invalid_option_is_named_in_the_error(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        ContextSelector(**option)


def test_prompt_styles_set_labels_order_and_template():
    entries = [Entry("a", 0.2), Entry("b", 0.5), Entry("c", 0.05), Entry("d", 0.25)]
    style = PromptStyle(weights="word", order="ends", template="{weight}{text}", note="")
    assert style.render(entries) == "high> b\n\nmedium> a\n\nlow> c\n\nmedium> d"
    assert PromptStyle(weights="none").render(entries[:1]) == "[1]\n> a"


@pytest.mark.parametrize("settings", [Settings(), Settings(method=JKO(metric=GroundMetric([[1]])))])
def test_settings_survive_a_file_and_a_pickle(settings, tmp_path):
    path = tmp_path / "settings.json"
    settings.save(path)
    assert pickle.loads(pickle.dumps(ContextSelector(settings=path))).settings == settings
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format_version is 99"):
        Settings.load(path)


def test_explanations_escape_passage_text():
    context = select_with_outputs(
        ["<b>x</b> [red]y \x1b[2J $^$", "z"], make_model_outputs(2), top_n=2
    )
    assert "<b>" not in context.explain()._repr_html_()
    assert "[red]y" in str(context.explain())
    assert "\x1b" not in str(context.explain())
    context.plot().draw_without_rendering()


def test_import_loads_no_large_dependency():
    modules = "{'torch', 'ot', 'langchain_core', 'llama_index', 'onnxruntime', 'scipy'}"
    code = f"import pondera, sys; print({modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["aselect", "select_many"])
def test_every_keyword_of_select_is_declared_and_documented(name):
    keywords = Known.__annotations__.keys() & inspect.signature(ContextSelector.select).parameters
    assert {"sources", "version", "query_embedding"} <= keywords
    assert keywords <= inspect.signature(getattr(ContextSelector, name)).parameters.keys()
    assert all(f" {keyword}: " in ContextSelector.select.__doc__ for keyword in keywords)
