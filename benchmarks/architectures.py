"""Measure how closely each architecture matches sentence-transformers, at its real size."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer

from model_sizes import ETTIN_32M, MODERNBERT, save_as_ettin, save_bge, save_random
from pondera.evaluation.data.beir import BeirDataset
from pondera.models import loading
from pondera.models.engines.weight_limits import detect_weight_limits
from pondera.models.prompts import read_prompts
from pondera.models.protocols import ScoringRequest
from pondera.support.arrays import normalize_l2

# Fits the smallest maximum length. The two libraries handle longer texts differently.
MAX_CHARACTERS = 380
IN_FLOAT32 = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
GRANITE = "ibm-granite/granite-embedding-small-english-r2"


def find_model(name: str, kind: str, _: Path):
    return loading.find_files(name, kind, loading.FITTED_REVISIONS), kind


def save_and_find(save, directory: Path):
    save(directory)
    return find_model(str(directory), "scorer", directory)


def create_random_scorer(config, tokenizer: str):
    auto = transformers.AutoModelForSequenceClassification
    return partial(save_and_find, partial(save_random, auto, config, tokenizer))


MODELS = {
    "bert-scorer": partial(find_model, loading.DEFAULT_SCORER, "scorer"),
    "bert-embedder": partial(find_model, loading.DEFAULT_EMBEDDER, "embedder"),
    "e5": partial(find_model, "intfloat/e5-small-v2", "embedder"),
    "multilingual-embedder": partial(find_model, loading.MULTILINGUAL_EMBEDDER, "embedder"),
    "xlm-roberta": partial(find_model, loading.MULTILINGUAL_SCORER, "scorer"),
    "mpnet": partial(find_model, "sentence-transformers/all-mpnet-base-v2", "embedder"),
    "roberta": partial(find_model, "FacebookAI/roberta-base", "embedder"),
    "distilbert": partial(find_model, "distilbert/distilbert-base-uncased", "embedder"),
    "deberta": partial(find_model, "mixedbread-ai/mxbai-rerank-xsmall-v1", "scorer"),
    "granite": partial(find_model, GRANITE, "embedder"),
    "ettin-head-on-granite": partial(save_and_find, partial(save_as_ettin, GRANITE)),
    "ettin-head-on-modernbert": partial(save_and_find, partial(save_as_ettin, MODERNBERT)),
    "silu-random": create_random_scorer(
        transformers.ModernBertConfig(
            **ETTIN_32M, hidden_activation="silu", classifier_activation="silu"
        ),
        MODERNBERT,
    ),
    "gte-random": create_random_scorer(transformers.GteConfig(), loading.MULTILINGUAL_SCORER),
    "bge-random": partial(save_and_find, save_bge),
}


def compute_reference(files, kind: str, pools) -> list[np.ndarray]:
    """Return each pool's logits, or its query vector followed by its passage vectors."""
    if kind == "scorer":
        model = CrossEncoder(str(files.directory), activation_fn=torch.nn.Identity(), **IN_FLOAT32)
        return [model.predict([(query, t) for t in texts], batch_size=4) for query, texts in pools]
    model, prompts = (
        SentenceTransformer(str(files.directory), **IN_FLOAT32),
        read_prompts(files, kind),
    )
    inputs = ([prompts["query"] + q, *(prompts["passage"] + t for t in ts)] for q, ts in pools)
    return [normalize_l2(model.encode(texts, batch_size=4)) for texts in inputs]


def compute_outputs(files, kind: str, pools, exact: bool) -> list[np.ndarray]:
    name = files.name if files.commit else str(files.directory)
    model = loading.load(name, kind, "cpu", exact).model
    if kind == "scorer":
        return [np.array([s.logit for s in model.score([ScoringRequest(*pool)])]) for pool in pools]
    embedded = (
        model.embed_windows([query], "query") + model.embed_windows(texts, "passage")
        for query, texts in pools
    )
    return [normalize_l2(np.array([windows[0] for windows in vectors])) for vectors in embedded]


def to_scores(outputs: np.ndarray) -> np.ndarray:
    return outputs if outputs.ndim == 1 else outputs[1:] @ outputs[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--queries", type=int, default=3)
    arguments = parser.parse_args()
    cases = BeirDataset(arguments.data / "hotpotqa", "dev").precomputed(None, logits=False)
    pools = [(case.query, [text[:MAX_CHARACTERS] for text in case.texts]) for case in cases]
    pools = pools[: arguments.queries]
    print(detect_weight_limits())
    del loading.load_library_model  # A fallback would be compared with itself.
    for label in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["PONDERA_CACHE"] = directory
            files, kind = MODELS[label](Path(directory, label))
            expected = compute_reference(files, kind, pools)
            exact, fast = (compute_outputs(files, kind, pools, exact) for exact in (True, False))
        error = np.abs(np.concatenate(exact) - np.concatenate(expected)).max()
        ranks = [spearmanr(*map(to_scores, pair))[0] for pair in zip(fast, expected, strict=True)]
        print(
            f"{label}: full precision within {error:.1e}; rank correlation in int8 "
            f"{np.mean(ranks):.4f}, in the worst pool {min(ranks):.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
