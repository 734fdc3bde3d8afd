"""Measure speed and load-time memory at the sizes of current rerankers, on random weights."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling

from pondera import ContextSelector, clear_caches
from pondera.evaluation.data.beir import BeirDataset
from pondera.models.loading import DEFAULT_EMBEDDER, MULTILINGUAL_SCORER
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models

REFERENCE_SELECTOR = ContextSelector(top_n=5, device="cpu", prefilter=None)
MODERNBERT = "answerdotai/ModernBERT-base"
ETTIN_32M = {"hidden_size": 384, "num_hidden_layers": 10, "num_attention_heads": 6}
ETTIN_32M |= {"intermediate_size": 576}
BGE_M3 = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
BGE_M3 |= {"intermediate_size": 4096, "vocab_size": 250_002, "max_position_embeddings": 8194}
# Runs in a subprocess that has not imported torch. Linux only.
LOAD_SCRIPT = """
import re, sys, time
from pondera import ContextSelector
from pondera.models.protocols import ScoringRequest

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6

models, start = ContextSelector(scorer=sys.argv[1], device="cpu").config.models, time.perf_counter()
models.score([ScoringRequest("Ready?", ["Ready."])])
assert "torch" not in sys.modules
print(megabytes("VmHWM"), megabytes("VmRSS"), time.perf_counter() - start)
"""


def save_as_ettin(body: str, directory: Path) -> None:
    """Save an encoder with a randomly initialized ettin head."""
    torch.manual_seed(0)
    transformer = Transformer(body, model_kwargs={"dtype": torch.float32})
    width = transformer.get_embedding_dimension()
    head = [
        Dense(width, width, bias=False, activation_function=torch.nn.GELU()),
        LayerNorm(width),
        Dense(width, 1, activation_function=None, module_output_name="scores"),
    ]
    model = CrossEncoder(modules=[transformer, Pooling(width, "cls"), *head], device="cpu")
    model.save(str(directory), create_model_card=False)


def save_random(auto, config, tokenizer: str, directory: Path) -> None:
    torch.manual_seed(0)
    config.num_labels = 1
    auto.from_config(config).save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(directory)


def save_ettin(sizes: dict, directory: Path) -> None:
    body = directory.with_name("body")
    save_random(transformers.AutoModel, transformers.ModernBertConfig(**sizes), MODERNBERT, body)
    save_as_ettin(str(body), directory)


def save_bge(directory: Path) -> None:
    auto, config = transformers.AutoModelForSequenceClassification, transformers.XLMRobertaConfig
    save_random(auto, config(**BGE_M3), MULTILINGUAL_SCORER, directory)


# For each model: its save function, and the number of queries that take a minute on two cores.
SIZES = {
    "ettin-32m": (lambda directory: save_ettin(ETTIN_32M, directory), 6),
    "ettin-150m": (lambda directory: save_ettin({}, directory), 2),
    "bge-reranker-v2-m3": (save_bge, 1),
}


def measure_memory(directory: Path) -> None:
    checkpoint = sum(file.stat().st_size for file in directory.rglob("*.safetensors")) / 1e6
    print(f"  checkpoint in float32: {checkpoint:.0f} MB")
    for label in ("first load", "later loads"):
        output = subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT, directory], text=True)
        peak, resident, seconds = map(float, output.split())
        print(
            f"  {label}: the process peaks at {peak:.0f} MB ({peak / checkpoint:.2f}× the "
            f"checkpoint) and keeps {resident:.0f} MB; {seconds:.1f} s",
            flush=True,
        )


def measure_seconds(clock, function, *arguments) -> float:
    clear_caches()
    start = clock()
    function(*arguments)
    return clock() - start


def estimate_selection_seconds(models: Models, case, clock) -> float:
    """Estimate the time of a selection that uses `models` as its scorer.

    Which passages are scored depends on the scores, and random weights give meaningless ones. The
    selection therefore runs with the default scorer, whose time is replaced by the time that
    `models` takes for the same requests.
    """
    recorded_requests, scoring_seconds, score = [], [], Models.score

    def record_score(self, requests):
        start = clock()
        scores = score(self, requests)
        scoring_seconds.append(clock() - start)
        recorded_requests.append(requests)
        return scores

    with patch.object(Models, "score", record_score):
        total = measure_seconds(
            clock, lambda: REFERENCE_SELECTOR.select(case.query, case.texts, metadata=case.metadata)
        )
    return (
        total
        - sum(scoring_seconds)
        + measure_seconds(clock, lambda: list(map(models.score, recorded_requests)))
    )


def measure_speed(directory: Path, cases, clock) -> None:
    peer = CrossEncoder(str(directory), device="cpu")
    models = Models(directory, DEFAULT_EMBEDDER, "cpu", exact=False)
    models.warm_up()
    REFERENCE_SELECTOR.warm_up()
    peer.predict([("Ready?", "Ready.")])
    totals = Counter()
    for case in cases:
        request = ScoringRequest(case.query, case.texts)
        totals["CrossEncoder"] += measure_seconds(
            clock, peer.predict, [(case.query, t) for t in case.texts]
        )
        totals["our engine, every passage"] += measure_seconds(clock, models.score, [request])
        totals["select"] += estimate_selection_seconds(models, case, clock)
    for name, total in totals.items():
        speedup = totals["CrossEncoder"] / total
        print(f"  {name}: {total / len(cases):.2f} s a query, {speedup:.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--skip-speed", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall-clock time")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    cases = BeirDataset(arguments.data / "doc2dial", "train").precomputed(None, logits=False)
    for label in arguments.only:
        save, queries = SIZES[label]
        with tempfile.TemporaryDirectory() as root:
            os.environ["PONDERA_CACHE"] = root
            save(directory := Path(root, "model"))
            print(f"{label}, {queries} queries of 50 chunks")
            measure_memory(directory)
            if not arguments.skip_speed:
                clock = time.process_time if arguments.cpu_time else time.perf_counter
                measure_speed(directory, cases[:: len(cases) // queries][:queries], clock)


if __name__ == "__main__":
    main()
