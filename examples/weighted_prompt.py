"""Weighted-context prompting with no framework. A small local model gives the answer."""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, format_context

context = ContextSelector(top_n=2).select(QUESTION, PASSAGES)
print(context.explain())
prompt = f"{format_context(context)}\n\nQuestion: {QUESTION}\nAnswer:"
print(prompt, end=" ")

tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
reader = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
answer = reader.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=16)[0]
print(tokenizer.decode(answer, skip_special_tokens=True))
