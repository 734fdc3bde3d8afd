"""The order, scores and wire formats of the rerank endpoints."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, InfoMax, TopK
from pondera.server import create_app

pytestmark = pytest.mark.models

BODY = {"query": QUESTION, "documents": PASSAGES}


@pytest.fixture(scope="module")
def client():
    with TestClient(create_app()) as client:
        yield client


def get_results(client, path="/v1/rerank", **fields):
    response = client.post(path, json=BODY | fields)
    assert response.status_code == 200, response.text
    return response.json()["results"]


def get_column(results, name):
    return [result[name] for result in results]


def select_by_rank(top_n):
    passages = ContextSelector(top_n=top_n).select(QUESTION, PASSAGES).passages
    return sorted(passages, key=lambda passage: passage.rank)


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_top_n_returns_the_selection_with_its_weights(client, path):
    results, expected = get_results(client, path, top_n=3), select_by_rank(3)
    assert get_column(results, "index") == [passage.index for passage in expected]
    assert get_column(results, "weight") == pytest.approx([p.weight for p in expected])
    assert get_column(results, "document") == [{"text": PASSAGES[p.index]} for p in expected]


@pytest.mark.parametrize("top_n", [None, 0, len(PASSAGES) + 3, 10**30])
def test_every_index_is_returned_with_copies_and_blanks_last(client, top_n):
    best_text = PASSAGES[select_by_rank(1)[0].index]
    documents = ["", *PASSAGES, best_text, " \n"]
    results = get_results(client, documents=documents, top_n=top_n)
    indices = get_column(results, "index")
    assert sorted(indices) == list(range(len(documents)))
    assert [documents[index] for index in indices[-3:]] == [best_text, "", " \n"]
    assert sum(get_column(results, "weight")) == pytest.approx(1)


def test_pairing_by_position_and_sorting_keeps_the_selection(client):
    results = sorted(get_results(client, top_n=len(PASSAGES)), key=lambda result: result["index"])
    pairs = zip(PASSAGES, get_column(results, "relevance_score"), strict=True)
    kept = [text for text, _ in sorted(pairs, key=lambda pair: -pair[1])[:2]]
    assert kept == [PASSAGES[passage.index] for passage in select_by_rank(2)]


def test_second_hop_passage_passes_a_threshold_that_its_relevance_fails(client):
    second_hop = select_by_rank(2)[1]
    result = get_results(client, top_n=2)[1]
    assert "1887" in result["document"]["text"]
    assert second_hop.relevance < 0.2 < result["relevance_score"]


def test_off_topic_pool_fails_a_threshold(client):
    results = get_results(client, query="How do enzymes fold in liver cells?")
    assert max(get_column(results, "relevance_score")) < 0.01


@pytest.mark.parametrize("method", [None, InfoMax(), TopK()], ids=type)
def test_scores_strictly_decrease_and_bound_relevance(fake_selector, method):
    generator, words = random.Random(0), [f"word{number}" for number in range(16)]
    query, selector = " ".join(words[:8]), replace(fake_selector, method=method, top_n=4)
    client = TestClient(create_app(selector))
    for _ in range(15):
        texts = [" ".join(generator.sample(words, generator.randrange(13))) for _ in range(12)]
        documents = generator.choices(texts, k=generator.randrange(1, 20))
        results = get_results(client, query=query, documents=documents)
        scores = np.array(get_column(results, "relevance_score"), np.float32)
        assert sorted(get_column(results, "index")) == list(range(len(documents)))
        assert (np.diff(scores) < 0).all()
        assert 0 <= scores[-1] <= scores[0] <= 1

        context = selector.select(query, documents)
        candidates = [*context.passages, *(d for d in context.dropped if d.reason != "copy")]
        relevance = {candidate.index: candidate.relevance or 0 for candidate in candidates}
        assert scores[0] == pytest.approx(max(relevance.values()), abs=1e-4)
        for index, score in zip(get_column(results, "index"), scores, strict=True):
            assert score > relevance.get(index, 0) - 1e-4


def test_selector_options_neither_remove_indices_nor_edit_documents():
    selector = ContextSelector(max_tokens=60, trim=True, min_relevance=0.5)
    results = get_results(TestClient(create_app(selector)))
    assert {r["index"]: r["document"]["text"] for r in results} == dict(enumerate(PASSAGES))


def test_selectors_top_n_sets_the_number_of_weighted_documents():
    results = get_results(TestClient(create_app(ContextSelector(top_n=2))))
    assert [result["weight"] > 0 for result in results] == [True] * 2 + [False] * (len(results) - 2)


def test_unscored_documents_follow_scored_ones_in_request_order():
    documents = PASSAGES + [f"Recipe {number} needs {number} eggs." for number in range(40)]
    selector = ContextSelector(top_n=8, device="cpu")  # a GPU runs no prefilter
    context, client = selector.select(QUESTION, documents), TestClient(create_app(selector))
    unscored = [dropped.index for dropped in context.dropped if dropped.reason == "not scored"]
    copies = [dropped.index for dropped in context.dropped if dropped.reason == "copy"]
    indices = get_column(get_results(client, documents=documents), "index")
    assert len(unscored) > 20
    assert sorted(indices) == list(range(len(documents)))
    assert indices[-len(unscored + copies) :] == unscored + copies


def test_tei_format_has_the_same_ranking(client):
    body = {"query": QUESTION, "texts": PASSAGES, "truncate": True}
    expected = [
        {"index": result["index"], "score": result["relevance_score"], "weight": result["weight"]}
        for result in get_results(client)
    ]
    assert client.post("/rerank", json=body).json() == expected
    with_text = client.post("/rerank", json=body | {"return_text": True}).json()
    assert with_text == [result | {"text": PASSAGES[result["index"]]} for result in expected]


def test_object_documents_are_ranked_by_their_rank_fields(client):
    expected = get_results(client)
    assert get_results(client, documents=[{"text": text, "id": 1} for text in PASSAGES]) == expected
    objects = [dict(zip(["title", "body"], text.split("\n", 1), strict=True)) for text in PASSAGES]
    assert get_results(client, documents=objects, rank_fields=["title", "body"]) == expected


def test_return_documents_false_omits_the_text(client):
    results = get_results(client, return_documents=False, max_tokens_per_doc=None)
    assert set(results[0]) == {"index", "relevance_score", "weight"}


def test_empty_pool_returns_no_results(client):
    assert get_results(client, documents=[]) == []


def test_lone_surrogate_is_returned_unchanged(client):
    text = "The ferry \ud83d"
    content = json.dumps({"query": "ferry \udc00", "documents": [text]})
    response = client.post("/rerank", content=content, headers={"Content-Type": "application/json"})
    assert response.json()["results"][0]["document"]["text"] == text


def test_deadline_returns_every_index_and_a_warning():
    response = TestClient(create_app(ContextSelector(deadline=0))).post("/v2/rerank", json=BODY)
    assert len(response.json()["results"]) == len(PASSAGES)
    assert "deadline" in response.json()["meta"]["warnings"][0]
