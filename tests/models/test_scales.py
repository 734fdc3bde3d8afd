import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pondera import JKO, ContextSelector, InfoMax, Pool, Settings, TopK
from pondera.core.scales import LinearMap
from pondera.evaluation import Case
from pondera.evaluation.data.store import StoredSelector
from pondera.models import score_scaling
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.support.arrays import sigmoid

pytestmark = pytest.mark.models

E5 = "intfloat/e5-small-v2"
STORED = Path(__file__).parents[1] / "stored"
DEFAULTS = Models(DEFAULT_SCORER, DEFAULT_EMBEDDER, None, False)
QUESTION, OFF_TOPIC = "When does the last ferry leave?", "How do I renew a passport?"
TEXTS = [
    "Rye bread is baked for fifty minutes and then left to cool.",
    "The ferry to the island runs every hour, and the last one leaves at nine.",
    "Ferry tickets are sold on the quay.",
    "Staff have twenty-eight days of paid leave a year.",
    "Mars is red because its dust holds iron oxide.",
]


def compute_logits(query, texts):
    return np.array([score.logit for score in DEFAULTS.score([ScoringRequest(query, texts)])])


class FakeRemoteScorer:
    """The default scorer's logits, compressed into probabilities far from 0 and 1."""

    scale = "probability"

    def __init__(self):
        self.calls = []

    def score(self, query, texts):
        self.calls.append(query)
        return sigmoid(compute_logits(query, texts) / 8 + 0.5)


def list_relevances(context):
    by_index = {item.index: item.relevance for item in context.passages + context.dropped}
    return [by_index[index] for index in sorted(by_index)]


def test_default_models_have_identity_scale_under_any_name():
    assert score_scaling.measure_scorer(DEFAULTS.score).logit == LinearMap()
    named = ContextSelector(scorer="ms-marco-MiniLM-L6-v2", embedder="all-MiniLM-L6-v2")
    scales = named.config.models.scales()
    assert (scales.logit, scales.cosine, scales.centre) == (LinearMap(), LinearMap(), None)
    assert (
        named.select(QUESTION, TEXTS).passages == ContextSelector().select(QUESTION, TEXTS).passages
    )


def test_remote_scorer_relevance_is_mapped_to_common_scale():
    default, hosted = (
        ContextSelector(min_relevance=0.3, **options).select(QUESTION, TEXTS)
        for options in ({}, {"scorer": FakeRemoteScorer()})
    )
    assert [p.index for p in hosted.passages] == [p.index for p in default.passages] == [1]
    assert list_relevances(hosted) == pytest.approx(list_relevances(default), abs=0.02)
    assert hosted.confidence == pytest.approx(default.confidence, abs=0.02)


class SlottedScorer:
    """Does not support weak references."""

    __slots__ = ("calls",)
    __init__, scale, score = (
        FakeRemoteScorer.__init__,
        FakeRemoteScorer.scale,
        FakeRemoteScorer.score,
    )


@pytest.mark.parametrize("kind", [FakeRemoteScorer, SlottedScorer])
def test_remote_scorer_is_measured_once_and_not_in_warm_up(kind):
    scorer = kind()
    ContextSelector(scorer=scorer).warm_up()
    assert not scorer.calls
    with ThreadPoolExecutor(4) as threads:
        list(
            threads.map(lambda _: ContextSelector(scorer=scorer).select(QUESTION, TEXTS), range(4))
        )
    assert len(scorer.calls) - scorer.calls.count(QUESTION) == 6


def test_probability_of_one_does_not_compress_lower_scores():
    class Grader:
        scale = "probability"

        def score(self, query, texts):
            return [
                0.8 if "tickets" in t else 1.0 * (compute_logits(query, [t])[0] > 5) for t in texts
            ]

    context = ContextSelector(scorer=Grader()).select(QUESTION, TEXTS)
    assert list_relevances(context)[2] == pytest.approx(0.8)


@pytest.mark.parametrize("fault", ["fails", "is flat"])
def test_unmeasurable_scale_is_unchanged_and_logged(fault, caplog):
    class UnmeasurableScorer(FakeRemoteScorer):
        def score(self, query, texts):
            self.calls.append(query)
            if query != QUESTION and fault == "fails":
                raise OSError("too many requests")
            return [0.6] * len(texts)

    selector = ContextSelector(scorer=UnmeasurableScorer())
    with caplog.at_level(logging.WARNING, "pondera"):
        contexts = [selector.select(QUESTION, TEXTS) for _ in range(2)]
    assert list_relevances(contexts[1]) == pytest.approx([0.6] * 5)
    assert caplog.text.count("taken as they are") == (2 if fault == "fails" else 1)


def test_e5_cosines_are_mapped_to_common_scale():
    selector = ContextSelector(scorer=None, embedder=E5, min_relevance=0.3)
    assert selector.select(QUESTION, TEXTS).passages[0].index == 1
    assert not selector.select(OFF_TOPIC, TEXTS).passages
    assert ContextSelector(embedder=E5).select(OFF_TOPIC, TEXTS).confidence < 0.3
    models = selector.config.models
    raw_vectors = np.vstack(models.embed(TEXTS, "passage"))
    common = np.array([models.scales().map_vector(item) for item in raw_vectors])
    pairs = np.triu_indices(len(TEXTS), 1)
    assert (raw_vectors @ raw_vectors.T)[pairs].mean() > 0.7
    assert (common @ common.T)[pairs].mean() < 0.3


def test_supplied_outputs_are_scaled_like_computed_outputs(output_store):
    selector = ContextSelector(scorer=FakeRemoteScorer(), embedder=E5, top_n=3)
    case = Case(query=QUESTION, texts=TEXTS, ids=list("abcde"), labels={"b": 1})
    case = StoredSelector.from_selector(selector).complete(case)
    computed = selector.select(QUESTION, TEXTS)
    by_cosine = ContextSelector(scorer=None, embedder=E5).select(QUESTION, TEXTS)
    for context in replace(case, scales=None).context(selector), case.context(ContextSelector()):
        assert context.passages[0].similarity == pytest.approx(
            by_cosine.passages[0].similarity, abs=0.02
        )
        assert list_relevances(context) == pytest.approx(list_relevances(computed), abs=1e-3)


@pytest.mark.parametrize("method", [InfoMax(), JKO(), TopK()])
def test_published_methods_use_raw_model_outputs(method):
    scorer = FakeRemoteScorer()
    selector = ContextSelector(scorer=scorer, embedder=E5, method=method, top_n=3)
    context, models = selector.select(QUESTION, TEXTS), selector.config.models
    assert scorer.calls == [QUESTION]
    pool = Pool(
        logits=compute_logits(QUESTION, TEXTS) / 8 + 0.5,
        embeddings=np.vstack(models.embed(TEXTS, "passage")),
        query_embedding=models.embed([QUESTION], "query")[0][0],
    )
    published = method.select(pool, top_n=3)
    weights = dict(zip(published.indices.tolist(), published.weights, strict=True))
    assert {p.index: p.weight for p in context.passages} == pytest.approx(weights, abs=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_settings_tuned_without_common_scale_use_raw_outputs(version, tmp_path):
    file = tmp_path / "tuned.json"
    Settings().save(file)
    data = json.loads((STORED / "default-1.json" if version == 1 else file).read_text())
    data.pop("common_scale", None)
    data["calibration"]["coefficients"]["scored"]["bias"] -= 1
    file.write_text(json.dumps(data))
    Settings.load(file).save(file)
    context = ContextSelector(settings=file, scorer=FakeRemoteScorer()).select(QUESTION, TEXTS)
    assert list_relevances(context) == pytest.approx(
        FakeRemoteScorer().score(QUESTION, TEXTS), abs=1e-4
    )
