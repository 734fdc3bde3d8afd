from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, TopK, clear_caches
from pondera.models.checkpoint import read_checkpoint
from pondera.models.engines.onnx import OnnxEngine
from pondera.models.engines.torch_gpu import CudaEngine
from pondera.models.hub import find_files
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER, FITTED_REVISIONS
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.models.tokenization import NativeTokenizer
from pondera.models.window_pruning import WindowPruner
from pools import get_indices, make_random_texts

pytestmark = pytest.mark.models

SELECTOR = ContextSelector(top_n=2)
FAST = Models(DEFAULT_SCORER, DEFAULT_EMBEDDER, "cpu", False)
EXACT = Models(DEFAULT_SCORER, DEFAULT_EMBEDDER, "cpu", True)
FILLER = "Rye bread keeps well in a cool cellar over winter. "


def load_checkpoint(name, kind):
    return read_checkpoint(find_files(name, kind, FITTED_REVISIONS), kind)


class RecordingScorer:
    scale = "logit"

    def __init__(self, in_rounds=False):
        self.in_rounds, self.calls = in_rounds, []

    def score(self, query, texts):
        self.calls.append(texts)
        return np.zeros(len(texts))


def test_default_selects_linked_passage_and_top_k_selects_duplicate():
    first, second = SELECTOR.select(QUESTION, PASSAGES).passages
    assert first.index in (0, 2)
    assert (second.index, second.follows) == (1, first.index)
    assert set(get_indices(ContextSelector(top_n=2, method=TopK()).select(QUESTION, PASSAGES))) == {
        0,
        2,
    }


def test_native_engine_matches_reference_for_any_batch():
    pairs = [(QUESTION, text) for text in PASSAGES]
    scores = FAST.score([ScoringRequest(QUESTION, PASSAGES)])
    assert scores == [FAST.score([ScoringRequest(QUESTION, [text])])[0] for text in PASSAGES]
    expected = CrossEncoder(DEFAULT_SCORER).predict(pairs)
    np.testing.assert_allclose([score.logit for score in scores], expected, atol=0.5)
    exact = EXACT.score([ScoringRequest(QUESTION, PASSAGES)])
    np.testing.assert_allclose([score.logit for score in exact], expected, atol=1e-3)
    vectors = SentenceTransformer(DEFAULT_EMBEDDER).encode(PASSAGES)
    assert (np.vstack(FAST.embed(PASSAGES, "passage")) * vectors).sum(axis=1).min() > 0.98
    np.testing.assert_allclose(np.vstack(EXACT.embed(PASSAGES, "passage")), vectors, atol=1e-3)


def test_exact_mode_scores_every_window_like_model_objects():
    objects = Models(
        CrossEncoder(DEFAULT_SCORER), SentenceTransformer(DEFAULT_EMBEDDER), "cpu", False
    )
    # Every word is one token, so a window tokenizes identically as a separate string.
    long = "the old bread keeps well in a cool room. " * 60 + "the door code is red."
    (windows,) = EXACT.embed([long], "passage")
    assert len(windows) == 3
    np.testing.assert_allclose(windows, objects.embed([long], "passage")[0], atol=1e-3)
    misleading = np.array([1.0, 0.0, 0.0])
    requests = [
        ScoringRequest("room code", [long, "red"], [misleading, None]),
        ScoringRequest(long, ["red"]),
    ]
    actual, expected = EXACT.score(requests), objects.score(requests)
    assert [score.split for score in actual] == [True, False, False]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_warm_up_loads_local_models_and_skips_remote_models(monkeypatch):
    scorer, embedder = RecordingScorer(), Mock(spec=["embed_query", "embed_documents"])
    hosted = Models(scorer, embedder, "cpu", False)
    hosted.warm_up()
    assert (scorer.calls, embedder.mock_calls) == ([], [])
    assert (hosted.has_local_embedder, hosted.fingerprint("scorer")) == (False, None)
    Models(None, "/no/such/directory", "cpu", False).warm_up(embeds=False)
    FAST.warm_up()
    monkeypatch.delattr("pondera.models.loading.load")
    assert FAST.score([ScoringRequest(QUESTION, PASSAGES[:1])])
    assert FAST.embed(["Nothing is left to load."], "query")[0].shape == (1, 384)


@pytest.mark.parametrize(
    "text",
    [
        " ".join(make_random_texts(200)),
        "well-" + "\n" * 32_000 + "known",
        "# Heading" + " " * 30_000 + "end",
        "a" + "\u0301\u0316" * 20_000,
        "." * 50_000,
    ],
    ids=["prose", "newlines", "spaces", "marks", "dots"],
)
def test_chunked_tokenization_is_bounded_and_lossless(text):
    tokenizer = NativeTokenizer(load_checkpoint(DEFAULT_EMBEDDER, "embedder"), parallel=False)
    expected = tokenizer._encode_one(text).ids
    tokenizer._encode_one = encode = Mock(wraps=tokenizer._encode_one)
    for cleared in (1, 2):
        clear_caches()
        assert [ids.tolist() for ids in tokenizer.encode([text, text], use_cache=True)] == [
            expected
        ] * 2
        lengths = [len(call.args[0]) for call in encode.call_args_list]
        assert max(lengths) < 10_000
        assert sum(lengths) == pytest.approx(cleared * len(text), rel=0.01)


def test_selection_matches_full_scoring():
    texts = [*make_random_texts(40), *PASSAGES]
    context = SELECTOR.select(QUESTION, texts)
    logits = [score.logit for score in FAST.score([ScoringRequest(QUESTION, texts)])]
    assert get_indices(context) == get_indices(SELECTOR.select(QUESTION, texts, logits=logits))


@pytest.mark.parametrize(
    ("query", "answer", "exact"),
    [
        ("What is the vault code?", "The vault code is 4471.", False),
        ("What is the vault code?", "The vault code is 4471.", True),
        ("Where can my sick puppy see a doctor?", "The veterinarian treats ill dogs.", False),
    ],
    ids=["same words", "exact", "other words"],
)
def test_answer_at_end_of_long_passage_is_selected(query, answer, exact):
    long = FILLER * 200 + answer
    texts = [*PASSAGES[:9], *make_random_texts(30), FILLER * 90, long]
    (passage,) = ContextSelector(top_n=1, exact=exact).select(query, texts).passages
    assert (passage.text, passage.split) == (long, True)


def test_stored_first_window_vector_does_not_hide_later_windows():
    texts = [PASSAGES[0], FILLER * 200 + "The vault code is 4471."]
    stored = [windows[0] for windows in FAST.embed(texts, "passage")]
    selector = ContextSelector(top_n=2, device="cpu")
    query = "What is the vault code?"
    with_stored_vectors, without_stored_vectors = (
        selector.select(query, texts, stored_embeddings=item) for item in (stored, None)
    )
    assert get_indices(with_stored_vectors) == get_indices(without_stored_vectors) == [1, 0]
    assert (
        with_stored_vectors.passages[0].similarity == without_stored_vectors.passages[0].similarity
    )


def test_window_pruning_accepts_smaller_embedder_windows():
    tokenizer = NativeTokenizer(load_checkpoint(DEFAULT_SCORER, "scorer"), parallel=False)
    query, *windows = tokenizer.encode(["puppy", "bread", "ferry", "dog"])
    select_windows = WindowPruner(tokenizer).select_windows
    assert select_windows(query, windows, np.array([0, 0, 0, 0, 0.1, 0.9, 0])) == windows[2:]
    assert select_windows(query, windows, np.array([0, 0.9])) == windows


def test_condense_keeps_whole_words_and_other_scripts():
    tokenizer = NativeTokenizer(load_checkpoint(DEFAULT_EMBEDDER, "embedder"), parallel=False)
    for text, kept in [
        ("The Tolm ferry, and the Tolms' ferry: no cars.", "Tolm ferry Tolms no cars"),
        ("大学大人", "大学大人"),
        ("of the", "of the"),
    ]:
        whole, expected = tokenizer.encode([text, kept])
        assert WindowPruner(tokenizer).condense(whole).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "kind"), [(DEFAULT_SCORER, "scorer"), (DEFAULT_EMBEDDER, "embedder")]
)
def test_gpu_engine_matches_cpu_engine(name, kind):
    """Without a GPU, the engine runs its float16 batches on the CPU."""
    checkpoint = load_checkpoint(name, kind)
    tokenizer = NativeTokenizer(checkpoint, parallel=False)
    query, *passages = tokenizer.encode([QUESTION, *PASSAGES[:4]])
    prefix = ("pair", query) if kind == "scorer" else ("passage",)
    inputs = [tokenizer.build_input(*prefix, ids) for ids in passages]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batched, single = (
        CudaEngine(checkpoint, tokenizer, device),
        OnnxEngine(checkpoint, tokenizer, exact=False),
    )
    tolerance = 0.5 if kind == "scorer" else 0.12
    np.testing.assert_allclose(batched.run(inputs), single.run(inputs), atol=tolerance)


def test_cross_encoder_activation_does_not_change_relevance():
    relevances = [
        ContextSelector(scorer=CrossEncoder(DEFAULT_SCORER, activation_fn=activation))
        .select(QUESTION, PASSAGES[:1])
        .passages[0]
        .relevance
        for activation in (torch.nn.Identity(), torch.nn.Sigmoid())
    ]
    assert relevances[0] == relevances[1]


def test_custom_scorer_gets_one_call_per_pool_or_bounded_batches():
    whole, cheap = RecordingScorer(), RecordingScorer(in_rounds=True)
    ContextSelector(scorer=whole).select_many(["q", "q"], [["a", "b"], ["c"]])
    assert whole.calls[6:] == [["a", "b"], ["c"]]  # The first six calls measure the scale.
    vectors = {"embeddings": np.ones((300, 2)), "query_embedding": [1, 0]}
    ContextSelector(scorer=cheap, method=TopK()).select("q", make_random_texts(300), **vectors)
    assert list(map(len, cheap.calls)) == [256, 44]


def test_unusual_text_and_long_query_are_accepted():
    texts = ["night \ud800ferry\x00\x0c", "| a | b |\n|---|", "夜行フェリー", "[SEP]", "?!"]
    texts += ["def ferry(x):\n    return {x}\n" * 80, "", "\u200b\ufeff"]
    context = ContextSelector(top_n=9).select("ferry " * 900, texts)
    assert {passage.text for passage in context.passages} == set(texts[:-2])


def test_modes_without_a_cross_encoder():
    selector = ContextSelector(top_n=1, scorer=None)
    assert get_indices(selector.select("Can I bring my dog?", PASSAGES)) == [9]
    close = ["Boats leave at noon.", "Ships depart at midday."]
    for best, scores in enumerate([[900, 100], [100, 900]]):
        context = ContextSelector(top_n=1, method=TopK()).select(
            "?", close, retriever_scores=scores
        )
        assert get_indices(context) == [best]


def test_vectors_from_another_embedder_are_rejected_or_ignored():
    foreign = np.random.default_rng(0).normal(size=(len(PASSAGES), 384))
    with pytest.raises(ValueError, match="did not come from the default embedder"):
        SELECTOR.select(QUESTION, PASSAGES, embeddings=foreign)
    stored = SELECTOR.select(QUESTION, PASSAGES, stored_embeddings=foreign)
    assert stored == SELECTOR.select(QUESTION, PASSAGES)
