import asyncio
import json
import logging
import time
from unittest.mock import Mock

import numpy as np
import pytest

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera import ContextSelector, InfoMax, ModelError, Settings, TopK
from pondera.core.request import parse_request
from pondera.evaluation import load_cases
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.stress import without_gold
from pondera.models import loading, registry, retry
from pondera.models.loading import (
    DEFAULT_EMBEDDER,
    DEFAULT_SCORER,
    MULTILINGUAL_EMBEDDER,
    MULTILINGUAL_SCORER,
)
from samples import SAMPLES

ENGLISH, MULTILINGUAL = (
    (DEFAULT_SCORER, DEFAULT_EMBEDDER),
    (MULTILINGUAL_SCORER, MULTILINGUAL_EMBEDDER),
)
FERRY = "When does the last ferry leave?"
PROSE = [
    "Rye bread is baked for fifty minutes and then left to cool.",
    "The ferry to the island runs every hour, and the last one leaves at nine.",
    "Staff have twenty-eight days of paid leave a year.",
    "Mars is red because its dust holds iron oxide.",
]
QUESTIONS, TEXTS = list(SAMPLES["Russian"]), list(SAMPLES["Russian"].values())


def route_models(query, texts, known=None, **options):
    models = ContextSelector(**options).config.models.route_by_language(
        parse_request(query, texts, known or {})
    )
    return models.scorer, models.embedder


def get_top_index(context):
    return min(context.passages, key=lambda passage: passage.rank).index


@pytest.mark.parametrize(
    "query",
    [
        "KX-1037-B price",
        "café crème opening hours",
        "Los Angeles El Niño rainfall",
        "Ludwig van der Waals, Simone de Beauvoir",
        "Who wrote Война и мир?",
        "What does 改善 mean?",
        'translate "Wer nicht wagt, der nicht gewinnt"',
        "α β γ decay rates",
        "東京 hotels",
        "ls -la /var/log | du -sh",
        "MIT license?",
        "12345",
        "avocado oil",
        "was wolfgang amadeus mozart an austrian",
        "5'-nucleotidase metabolizes 6MP.",
        "legionella pneumophila cause pneumonia",
        "tiramisu panna cotta recipe",
        "Is quinoa risotto al dente?",
        "kubectl nginx ingress timeout?",
        "Giuseppe Verdi, La Traviata libretto",
        "trainig bugdet aproval?",
    ],
)
def test_names_quotations_keywords_and_codes_route_to_english(query):
    assert route_models(query, PROSE) == ENGLISH


@pytest.mark.parametrize(
    "text",
    [
        "for el in els:\n    de = el.de\n    il, la = de.il, de.la\n    del de",
        "2024-03-01T10:00:02Z ERROR conn=17 lang=de retry=3 upstream timeout",
        "| sku | item | price |\n| KX-1037-B | hinge | 19.50 |\n| KX-1038-C | latch | 4.20 |",
        "locales: de, el, en, es, et, da, fr, it, ja, la, nl, pl, sv, tr, zh",
        "Müller, Jürgen; de la Cruz, José; van der Berg, Åsa; von Trapp, Zoë",
        "Tolstoy (Лев Толстой) wrote the novel between 1863 and 1869.",
        "He ended the speech with the words „Ich bin ein Berliner“, and the crowd cheered.",
        "σ = √(Σ (x − μ)² / n), α = 0.05, β = 0.2",
    ],
)
def test_code_logs_tables_and_names_route_to_english(text):
    assert route_models(FERRY, [text] * 5) == ENGLISH


def test_single_foreign_passage_or_shared_term_routes_to_english():
    assert route_models(FERRY, [*PROSE, TEXTS[0]]) == ENGLISH
    assert route_models(FERRY, [*PROSE, *TEXTS[:2]]) == MULTILINGUAL
    assert route_models("改善", [*PROSE, "Kaizen (改善) is the habit of small steps."]) == ENGLISH
    assert route_models("改善", PROSE) == MULTILINGUAL


@pytest.mark.parametrize(
    "query",
    [
        *(next(iter(pairs)) for pairs in SAMPLES.values()),
        "Quand part le dernier ferry ?",
        "¿Cuándo sale el último ferry?",
        "Posso portare il cane in ufficio?",
        "¿Puedo trabajar desde casa?",
        "Was kostet das Mittagessen?",
        "Saako koiran tuoda töihin?",
        "orari di apertura della mensa",
        "Kiedy odpływa ostatni prom?",
        "Hoe laat vertrekt de laatste veerboot?",
        "Son feribot saat kaçta kalkıyor ve bilet nerede satılır?",
        "마지막 배는 언제 떠나나요?",
        "如何在 Kubernetes 中配置 ingress controller",
    ],
)
def test_non_english_query_routes_to_multilingual(query):
    assert route_models(query, PROSE) == MULTILINGUAL


def test_words_that_english_passages_use_are_not_foreign():
    query = "spaghetti aglio olio peperoncino?"
    assert route_models(query, PROSE) == MULTILINGUAL
    assert route_models(query, [*PROSE, "The spaghetti with aglio and olio is mild."]) == ENGLISH


@pytest.mark.parametrize("language", SAMPLES)
@pytest.mark.models
def test_answer_ranks_first_and_off_topic_pool_has_low_confidence(language):
    selector, texts = ContextSelector(), list(SAMPLES[language].values())
    for index, question in enumerate(SAMPLES[language]):
        context = selector.select(question, texts)
        assert (get_top_index(context), context.notices) == (index, ())
        assert context.confidence > 0.5
        assert selector.select(question, texts[:index] + texts[index + 1 :]).confidence < 0.3
    assert get_top_index(selector.select("Why is Mars red?", texts)) == 3


def test_only_unspecified_models_are_routed():
    def entry_point(known=None, **options):
        return route_models(QUESTIONS[0], TEXTS, known, **options)

    assert entry_point(scorer=DEFAULT_SCORER) == (DEFAULT_SCORER, MULTILINGUAL_EMBEDDER)
    assert entry_point(embedder=DEFAULT_EMBEDDER) == (MULTILINGUAL_SCORER, DEFAULT_EMBEDDER)
    assert entry_point(scorer=None) == (None, MULTILINGUAL_EMBEDDER)
    assert entry_point(settings=Settings()) == MULTILINGUAL
    assert entry_point(settings=Settings(scorer="their/scorer")) == (
        "their/scorer",
        DEFAULT_EMBEDDER,
    )
    assert entry_point({"logits": [0] * 4}) == (DEFAULT_SCORER, MULTILINGUAL_EMBEDDER)


@pytest.mark.parametrize("method", [None, InfoMax()])
@pytest.mark.models
def test_languages_can_share_a_batch(method):
    selector = ContextSelector(method=method, top_n=2)
    queries, pools = [FERRY, QUESTIONS[1], FERRY], [PROSE, TEXTS, TEXTS]
    individual_contexts = [
        asyncio.run(selector.aselect(*item)) for item in zip(queries, pools, strict=True)
    ]
    assert list(map(get_top_index, individual_contexts)) == [1, 1, 0]
    for one, other in zip(individual_contexts, selector.select_many(queries, pools), strict=True):
        assert one.confidence == pytest.approx(other.confidence, abs=0.02)


@pytest.mark.models
def test_english_and_multilingual_vectors_are_not_mixed():
    selector = ContextSelector(scorer=None)  # so that every passage is embedded
    english = selector.config.models
    vectors = np.vstack(english.embed(TEXTS, "passage"))

    def similarity(**known):
        return selector.select(QUESTIONS[0], TEXTS, **known).passages[0].similarity

    assert similarity(stored_embeddings=vectors) == similarity()
    own = english.embed(QUESTIONS[:1], "query")[0][0] @ vectors[0]
    assert similarity(embeddings=vectors) == pytest.approx(own, abs=1e-5)


@pytest.fixture
def load_attempts(monkeypatch):
    """Make loading the multilingual models fail, and return a list of the attempted names."""
    attempted_names, load = [], loading.load

    def load_or_fail(name, *rest):
        if name not in MULTILINGUAL:
            return load(name, *rest)
        attempted_names.append(name)
        raise ModelError("There is no network.")

    others = {key: item for key, item in registry._loaded.items() if key[0] not in MULTILINGUAL}
    monkeypatch.setattr(registry, "_loaded", others)
    monkeypatch.setattr(loading, "load", load_or_fail)
    retry._get_attempt.cache_clear()
    yield attempted_names
    retry._get_attempt.cache_clear()


@pytest.mark.parametrize("method", [None, TopK(), InfoMax()])
@pytest.mark.models
def test_unavailable_models_fall_back_to_term_overlap_with_notice(
    method, load_attempts, caplog, monkeypatch
):
    selector = ContextSelector(method=method)
    with caplog.at_level(logging.WARNING, "pondera"):
        contexts = [selector.select(question, TEXTS) for question in QUESTIONS]
    assert list(map(get_top_index, contexts)) == [0, 1, 2, 3]
    assert {(item.confidence, item.timed_out) for item in contexts} == {(0, False)}
    assert "words and the retriever's order" in contexts[0].notices[0]
    assert "There is no network." in caplog.text
    assert "Паром" not in caplog.text
    assert sorted(load_attempts) == sorted(MULTILINGUAL)
    monkeypatch.setattr(retry, "time", Mock(monotonic=lambda: time.monotonic() + 601))
    assert get_top_index(selector.select(QUESTIONS[1], TEXTS)) == 1
    assert len(load_attempts) == 4


@pytest.mark.models
def test_supplied_logits_are_used_when_embedder_is_unavailable(load_attempts):
    context = ContextSelector().select(QUESTIONS[0], TEXTS, logits=[-9, -9, 8, -9])
    assert (get_top_index(context), load_attempts) == (2, [MULTILINGUAL_EMBEDDER])
    assert context.confidence > 0
    assert MULTILINGUAL_SCORER not in context.notices[0]


@pytest.mark.parametrize("kind", [ContextSelector, PonderaCompressor, PonderaPostprocessor])
@pytest.mark.models
def test_warm_up_loads_multilingual_models_only_on_request(kind, load_attempts):
    kind().warm_up()
    ContextSelector().select(FERRY, PROSE)
    assert not load_attempts
    with pytest.raises(ModelError, match="no network"):
        kind().warm_up(multilingual=True)


@pytest.mark.models
def test_evaluation_retrieves_and_scores_with_the_languages_models(tmp_path, output_store):
    for name, texts in (("corpus", TEXTS), ("queries", QUESTIONS)):
        records = (
            json.dumps({"_id": f"{name}{index}", "text": t}) for index, t in enumerate(texts)
        )
        (tmp_path / f"{name}.jsonl").write_text("\n".join(records))
    (tmp_path / "qrels").mkdir()
    labels = "".join(f"queries{index}\tcorpus{index}\t1\n" for index in range(4))
    (tmp_path / "qrels" / "test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{labels}")
    selector, cases = ContextSelector(), load_cases(tmp_path)
    for case in cases:
        live = selector.select(case.query, case.texts)
        assert case.context(selector).confidence == pytest.approx(live.confidence, abs=0.02)
    unanswerable_cases = [StoredSelector().complete(without_gold(case)) for case in cases]
    assert max(case.context(selector).confidence for case in unanswerable_cases) < 0.3
