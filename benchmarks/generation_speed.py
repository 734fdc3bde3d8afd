"""The time of `generate_with_weights`, as a ratio to tokenizing and calling plain `generate`."""

import argparse
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from answers import READER
from pondera import ContextSelector, PromptStyle, format_context
from pondera.evaluation import load_cases
from pondera.generation import generate_with_weights
from pondera.generation.prompt import DEFAULT_INSTRUCTION


def generate_plain(model, tokenizer, question, context, **options) -> str:
    passages = format_context(context, PromptStyle(weights="none"))
    content = f"{DEFAULT_INSTRUCTION}\n\n{passages}\n\nQuestion: {question}"
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**inputs, **options)
    return tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--reader", default=READER)
    parser.add_argument("--limit", type=int, default=4)
    parser.add_argument("--top-n", type=int, nargs="+", default=[3])
    parser.add_argument("--new-tokens", type=int, default=24)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.reader)
    model = AutoModelForCausalLM.from_pretrained(arguments.reader, dtype=torch.float32)
    cases = load_cases(arguments.data / "hotpotqa", limit=arguments.limit)
    options = dict.fromkeys(["min_new_tokens", "max_new_tokens"], arguments.new_tokens)
    functions = [generate_plain, generate_with_weights]
    warm_up_context = cases[0].context(ContextSelector(top_n=2))
    for function in functions:
        function(model, tokenizer, cases[0].query, warm_up_context, max_new_tokens=2)
    for top_n in arguments.top_n:
        seconds = dict.fromkeys(functions, 0.0)
        for case in cases:
            context = case.context(ContextSelector(top_n=top_n))
            functions.reverse()
            for function in functions:
                start = time.perf_counter()
                function(model, tokenizer, case.query, context, **options)
                seconds[function] += (time.perf_counter() - start) / len(cases)
        plain, weighted = seconds[generate_plain], seconds[generate_with_weights]
        print(
            f"{top_n} passages: plain {plain:.2f} s, weighted {weighted:.2f} s, "
            f"ratio {weighted / plain:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
