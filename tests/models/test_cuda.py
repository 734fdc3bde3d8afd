"""Inference on a real CUDA device, compared with float32 on the CPU. Skipped without a GPU."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector
from pondera.models.architectures import ARCHITECTURES
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pools import make_random_texts
from tiny_models import save_model

pytestmark = [
    pytest.mark.models,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device"),
]

TEXTS = ["a", *(text[: 10 + 2 * index] for index, text in enumerate(make_random_texts(70)))]
parametrize_kinds = pytest.mark.parametrize("kind", ["scorer", "embedder"])


def compute_outputs(models, kind, texts):
    if kind == "embedder":
        return np.vstack(models.embed(texts, "passage"))
    return np.array([score.logit for score in models.score([ScoringRequest("ferry", texts)])])


def get_warnings(caplog):
    return [
        record.getMessage()
        for record in caplog.records
        if record.levelno >= logging.WARNING and record.name.startswith("pondera")
    ]


@parametrize_kinds
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("warm_up", [False, True], ids=["eager", "CUDA graphs"])
def test_architecture_matches_cpu_without_fallback(tmp_path, architecture, kind, warm_up, caplog):
    directory = save_model(tmp_path / "model", architecture, kind)
    scorer = directory if kind == "scorer" else None
    gpu, cpu = Models(scorer, directory, "cuda", False), Models(scorer, directory, "cpu", True)
    if warm_up:
        gpu.warm_up(embeds=kind == "embedder")
    for texts in (TEXTS[:1], TEXTS[1:8], TEXTS[8:]):
        actual, expected = (compute_outputs(models, kind, texts) for models in (gpu, cpu))
        np.testing.assert_allclose(actual, expected, atol=0.05)
    assert get_warnings(caplog) == []


@parametrize_kinds
@pytest.mark.parametrize(("exact", "tolerance"), [(False, 0.05), (True, 1e-3)])
def test_sentence_transformers_engine_matches_cpu(tmp_path, kind, exact, tolerance):
    directory = save_model(tmp_path / "model", "electra", kind)
    gpu, cpu = (
        Models(directory, directory, "cuda", exact),
        Models(directory, directory, "cpu", True),
    )
    actual, expected = (compute_outputs(models, kind, TEXTS) for models in (gpu, cpu))
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("device", [None, "cuda", "cuda:0"])
def test_concurrent_selections_match_cpu(device, caplog):
    selector = ContextSelector(top_n=2, device=device)
    selector.warm_up()
    reference = ContextSelector(top_n=2, device="cpu", exact=True)
    pools = [[*make_random_texts(5 * seed, seed), *PASSAGES] for seed in range(8)]
    with ThreadPoolExecutor(len(pools)) as executor:
        contexts = list(executor.map(lambda pool: selector.select(QUESTION, pool), pools))
    for pool, context in zip(pools, contexts, strict=True):
        actual, expected = (
            {passage.index: passage.weight for passage in result.passages}
            for result in (context, reference.select(QUESTION, pool))
        )
        assert actual == pytest.approx(expected, abs=0.02)
    assert get_warnings(caplog) == []
