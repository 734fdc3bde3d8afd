"""How the weights change a reader's answers, as an attention bias and as labels in the prompt.

conflicts: two passages that disagree, with weights of 4 to 1, in both orders.
hotpotqa, asqa: the default selector's passages and weights.

A condition is LABELS:ORDER:STRENGTH[:MIN_BIAS], such as none:reading:1. Intervals are paired with
the first condition. Answers are appended to --cache, so an interrupted run resumes.
"""

import argparse
import hashlib
import json
import re
import string
from collections import defaultdict
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from transformers import AutoModelForCausalLM, AutoTokenizer

from batched_reader import MAX_NEW_TOKENS, BatchedReader
from conflicts import load_conflicts
from pondera import ContextSelector, Entry, PromptStyle
from pondera.evaluation import load_cases
from pondera.evaluation.metrics import compute_paired_interval
from pondera.generation import DEFAULT_MIN_BIAS, DEFAULT_STRENGTH, generate_with_weights
from pondera.generation.prompt import build_prompt

READER = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONFLICT_WEIGHTS = (0.8, 0.2)
TOP_N = 3
SEQUENCES_PER_BATCH = 48


@dataclass(frozen=True)
class Example:
    question: str
    entries: list[Entry]
    answers: tuple[str, ...]
    rival_answers: tuple[str, ...] = ()
    lacking: str = ""


@dataclass(frozen=True)
class Condition:
    name: str
    style: PromptStyle
    strength: float
    min_bias: float

    @classmethod
    def parse(cls, name: str) -> Condition:
        labels, order, strength, min_bias, *_ = (*name.split(":"), DEFAULT_MIN_BIAS)
        style = PromptStyle(weights=labels, order=order)
        return cls(name, style, float(strength), float(min_bias))


def load_examples(data: Path, task: str, split: str, limit: int | None) -> list[Example]:
    """A conflict gives two consecutive examples: trusted passage first, then second."""
    if task == "conflicts":
        return [
            Example(
                conflict.question,
                list(map(Entry, conflict.passages, CONFLICT_WEIGHTS, strict=True))[::step],
                conflict.answers[:1],
                conflict.answers[1:],
            )
            for conflict in load_conflicts(data / "hotpotqa", split)[:limit]
            for step in (1, -1)
        ]
    selector, examples = ContextSelector(top_n=TOP_N), []
    for case in load_cases(data / task, split=split, limit=limit):
        context = case.context(selector)
        entries = list(map(Entry.of, context.passages))
        examples.append(Example(case.query, entries, tuple(case.answers), (), context.lacking))
    return examples


def generate_answers(
    reader_name: str, examples: list[Example], conditions: list[Condition], cache_path: Path
) -> list[list[dict]]:
    """For each example and condition, the answer's `text` and `token_count`."""
    tokenizer, reader = AutoTokenizer.from_pretrained(reader_name), BatchedReader(reader_name)
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    cache_path.touch()
    cache = {row["key"]: row for row in map(json.loads, cache_path.read_text().splitlines())}
    keys = []
    for batch in batched(examples, max(SEQUENCES_PER_BATCH // len(conditions), 1), strict=False):
        missing = defaultdict(dict)
        for example in batch:
            keys.append([])
            for condition in conditions:
                prompt = build_prompt(
                    tokenizer,
                    example.question,
                    example.entries,
                    condition.style,
                    lacking=example.lacking,
                )
                bias = prompt.compute_bias(condition.strength, condition.min_bias)
                identity = json.dumps([reader_name, prompt.token_ids, bias.round(3).tolist()])
                keys[-1].append(key := hashlib.sha256(identity.encode()).hexdigest()[:20])
                if key not in cache:
                    missing[tuple(prompt.token_ids)][key] = bias
        if not missing:
            continue
        requests = [(list(ids), list(biases.values())) for ids, biases in missing.items()]
        with cache_path.open("a") as cache_file:
            for biases, outputs in zip(missing.values(), reader.generate(requests), strict=True):
                for key, token_ids in zip(biases, outputs, strict=True):
                    text = tokenizer.decode(token_ids, skip_special_tokens=True)
                    cache[key] = {"key": key, "text": text, "token_count": len(token_ids)}
                    print(json.dumps(cache[key]), file=cache_file)
    return [[cache[key] for key in row] for row in keys]


def verify_answers(
    reader_name: str, examples: list[Example], conditions: list[Condition], outputs: list
) -> None:
    """Print how many of the batched reader's answers `generate_with_weights` reproduces."""
    tokenizer = AutoTokenizer.from_pretrained(reader_name)
    model = AutoModelForCausalLM.from_pretrained(reader_name, dtype=torch.float32)
    matches = [
        output["text"]
        == generate_with_weights(
            model,
            tokenizer,
            example.question,
            example.entries,
            condition.strength,
            min_bias=condition.min_bias,
            style=condition.style,
            lacking=example.lacking,
            max_new_tokens=MAX_NEW_TOKENS,
        )
        for example, row in zip(examples, outputs, strict=True)
        for condition, output in zip(conditions, row, strict=True)
    ]
    print(f"generate_with_weights reproduces {sum(matches)} of {len(matches)} answers")


def normalize_answer(text: str) -> str:
    words = re.sub(f"[{re.escape(string.punctuation)}]", " ", text.lower()).split()
    return f" {' '.join(word for word in words if word not in ('a', 'an', 'the'))} "


def contains_answer(text: str, answers: tuple[str, ...]) -> bool:
    return any(normalize_answer(answer) in normalize_answer(text) for answer in answers)


def print_report(examples: list[Example], conditions: list[Condition], outputs: list) -> None:
    """An output that contains both answers of a conflict counts only as the rival answer."""
    matches = np.array(
        [
            [
                (
                    contains_answer(output["text"], example.answers),
                    contains_answer(output["text"], example.rival_answers),
                    output["token_count"] == MAX_NEW_TOKENS,
                )
                for output in row
            ]
            for example, row in zip(examples, outputs, strict=True)
        ]
    )
    order_count = 2 if examples[0].rival_answers else 1
    correct, rival, truncated = matches.T.reshape(3, len(conditions), -1, order_count)
    correct = correct & ~rival
    print(f"{correct.shape[1]} questions")
    for index, condition in enumerate(conditions):
        line = f"{condition.name:22} correct {format_rate(correct, index)}"
        if order_count == 2:
            first, second = correct[index].mean(axis=0)
            line += f" (first {first:.3f}, second {second:.3f}), rival {format_rate(rival, index)}"
        print(f"{line}, truncated {truncated[index].mean():.3f}", flush=True)


def format_rate(matches: np.ndarray, index: int) -> str:
    """The bootstrap resamples questions, so the two orders of a conflict stay together."""
    rates = matches.mean(axis=2)
    low, high = compute_paired_interval(rates[index], rates[0])
    return f"{rates[index].mean():.3f} [{low:+.3f}, {high:+.3f}]"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("task", nargs="?", choices=["conflicts", "hotpotqa", "asqa"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--reader", default=READER)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cache", type=Path, default=user_cache_path("pondera") / "answers.jsonl")
    parser.add_argument("--conditions", nargs="+", type=Condition.parse)
    parser.add_argument("--verify", type=int, default=0, help="examples to generate unbatched too")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    conditions = arguments.conditions or [
        Condition.parse(f"none:reading:{strength:g}") for strength in (0, DEFAULT_STRENGTH)
    ]
    task = arguments.task or "conflicts"
    examples = load_examples(arguments.data, task, arguments.split, arguments.limit)
    outputs = generate_answers(arguments.reader, examples, conditions, arguments.cache)
    print(f"{task} {arguments.split}, {arguments.reader}")
    print_report(examples, conditions, outputs)
    if count := arguments.verify:
        verify_answers(arguments.reader, examples[:count], conditions, outputs[:count])


if __name__ == "__main__":
    main()
