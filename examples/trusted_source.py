"""A trusted source overrules a conflicting one. It needs the `torch` extra."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from pondera import ContextSelector, format_context
from pondera.generation import generate_with_weights

READER = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Which pier does the ferry leave from?"
PASSAGES = [
    "The ferry leaves from the North Pier, next to the ticket office.",
    "We went last summer. The ferry leaves from the Old Pier.",
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(READER)
    model = AutoModelForCausalLM.from_pretrained(READER, dtype="float32")
    context = ContextSelector(top_n=2).select(
        QUESTION, PASSAGES, sources=["harbour.md", "forum.md"], priors=[4, 1]
    )
    print(format_context(context), end="\n\n")
    plain = generate_with_weights(model, tokenizer, QUESTION, context, strength=0)
    print("Without the bias:", plain)
    print("With the bias:", generate_with_weights(model, tokenizer, QUESTION, context))


if __name__ == "__main__":
    main()
