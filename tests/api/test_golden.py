"""Pinned results that need no model.

To regenerate them: PYTHONPATH=tests/helpers python tests/api/test_golden.py
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from pondera import JKO, ContextSelector, InfoMax, LinkedInfoMax, TopK
from pools import make_model_outputs, make_random_texts

GOLDEN_PATH = Path(__file__).with_name("golden.json")
OPTIONS = {
    "default": {},
    "five": {"top_n": 5},
    "budget": {"max_tokens": 400, "count_tokens": lambda text: len(text) // 4},
    "min_relevance": {"top_n": 4, "min_relevance": 0.3},
    "no scorer": {"top_n": 5, "scorer": None},
    "InfoMax": {"top_n": 5, "method": InfoMax()},
    "JKO": {"top_n": 5, "method": JKO()},
    "TopK": {"top_n": 5, "method": TopK()},
}


def make_pool(seed):
    """Texts of every length, with titles that other texts name, and chunks of a few documents."""
    generator, size = np.random.default_rng(seed), 12 + 6 * seed
    names = [f"{a}{b}" for a in "BDKMRSV" for b in ("orn", "ale", "ind", "ux", "esk", "ott")]
    bodies, keywords = make_random_texts(size, seed), make_model_outputs(size, seed)
    query = f"baln kisk {names[seed]} {names[seed + 3]} demp v{seed}.1{'?' * (seed % 3 > 0)}"
    if seed % 3 == 0:
        bodies = [f"baln kisk {' '.join(body.split()[:6])}" for body in bodies]
    texts = [
        f"{names[index]}\n{body} {' '.join(generator.choice(names[:size], seed % 3 * 2))} "
        f"v{index % 7}.1"
        for index, body in enumerate(bodies)
    ]
    texts[-1], keywords["logits"][-1] = "## baln kisk", 9
    if seed % 2:
        keywords["metadata"] = [
            {"source": names[index % 5], "position": index // 5} for index in range(size)
        ]
    if seed > 3:
        keywords["ranked"] = True
    return query, texts, keywords


def compute_results(options):
    actual = []
    for seed in range(6):
        query, texts, keywords = make_pool(seed)
        if "scorer" in options:
            del keywords["logits"]
        context = ContextSelector(**options).select(query, texts, **keywords)
        actual.append(
            {
                "indices": [passage.index for passage in context.passages],
                "weights": [round(passage.weight, 5) for passage in context.passages],
                "confidence": round(context.confidence, 5),
            }
        )
    return actual


@pytest.mark.parametrize("name", OPTIONS)
def test_indices_weights_and_confidences_match_the_golden_file(name):
    expected_results = json.loads(GOLDEN_PATH.read_text())[name]
    for actual, expected in zip(compute_results(OPTIONS[name]), expected_results, strict=True):
        assert actual == {key: pytest.approx(value, abs=1e-4) for key, value in expected.items()}


@pytest.mark.parametrize(
    "signal",
    [
        name
        for name in LinkedInfoMax().ranking["scored"]
        if not re.search("follow_up|conversation", name)
    ],
)
def test_the_pinned_results_depend_on_every_signal(signal):
    ranking = LinkedInfoMax().ranking
    ranking["scored"][signal] = 0
    changed = compute_results({"top_n": 5, "method": LinkedInfoMax(ranking=ranking)})
    assert changed != compute_results({"top_n": 5})


if __name__ == "__main__":
    rows = (
        f"{json.dumps(name)}: {json.dumps(compute_results(options))}"
        for name, options in OPTIONS.items()
    )
    GOLDEN_PATH.write_text("{\n" + ",\n".join(rows) + "\n}\n")
