import random
import zlib
from itertools import pairwise

import numpy as np
import pytest
from langchain_core.documents import Document
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode
from llama_index.core.utils import get_tokenizer

from langchain_pondera import PonderaCompressor, format_documents
from llama_index_pondera import PonderaPostprocessor
from pondera import ContextSelector, estimate_tokens, format_context
from pondera.trimming import excerpt, trim
from pondera.trimming.structure import parse_units

NODE_HEADER_TOKENS = 35  # the additional estimated cost of a LlamaIndex node's header and tags
FILLER = "Some other matter is set out at length here. " * 30
PLANS = """Alder Birch Cedar Damson Elder Fir Ginkgo Hazel Ivy Juniper Kapok Larch Maple Nutmeg Oak
Pine Quince Rowan Spruce Teak""".split()  # noqa: SIM905


class StubModels:
    """A scorer that rates every passage relevant, and an embedder with random vectors."""

    scale = "logit"

    def score(self, query, texts):
        return [5.0] * len(texts)

    def embed_query(self, text):
        return 1 + np.random.default_rng(zlib.crc32(text.encode())).normal(size=16)

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def render_with_core(query, texts, **options):
    return format_context(ContextSelector(**options).select(query, texts))


def render_with_langchain(query, texts, **options):
    documents = [Document(text) for text in texts]
    return format_documents(PonderaCompressor(**options).compress_documents(documents, query))


def render_with_llama_index(query, texts, **options):
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    selected = PonderaPostprocessor(**options).postprocess_nodes(nodes, query_str=query)
    return "\n\n".join(node.get_content(MetadataMode.LLM) for node in selected)


@pytest.fixture(params=[render_with_core, render_with_langchain, render_with_llama_index])
def render_prompt(request):
    def build(query, text, tokens):
        tokens += NODE_HEADER_TOKENS * (request.param is render_with_llama_index)
        options = {
            "scorer": StubModels(),
            "embedder": StubModels(),
            "max_tokens": tokens,
            "trim": True,
        }
        output = request.param(query, [text], **options)
        assert len(get_tokenizer()(output)) <= tokens
        lines = (line for line in output.splitlines() if not line.startswith("</text-"))
        return "\n".join(line.removeprefix("> ") for line in lines)

    return build


def trim_spans(query, texts, tokens, count=estimate_tokens):
    weights = [1 / rank for rank in range(1, len(texts) + 1)]
    return trim(query, texts, weights, tokens=tokens, overheads=[3] * len(texts), count=count)


def trim_text(query, text, tokens):
    return excerpt(text, trim_spans(query, [text], tokens)[0])


def make_table(row, names=PLANS):
    rows = [row.format(name, 11 + 7 * index, 3 + index) for index, name in enumerate(names)]
    return row.format("Plan", "Cost", "Seats"), rows


TABLES = {
    "markdown": ("| {} | {} | {} |", "|---|---|---|\n"),
    "markdown without edges": ("{} | {} | {}", "--- | --- | ---\n"),
    "csv": ("{},{},{}", ""),
    "csv with spaces": ("{}, {}, {}", ""),
    "semicolons": ("{};{};{}", ""),
    "tsv": ("{}\t{}\t{}", ""),
    "aligned": ("{:<10}{:>6}{:>8}", ""),
    "single spaces": ("{} {} {}", ""),
    "double spaced": ("{} {} {}\n", ""),
    "long rows": ("{} costs {} with {} and the usual support during office hours", ""),
    "notes with single spaces": ("{} {} Comes with {} at most.", ""),
    "notes": ("| {} | {} | Comes with {}. Ask us. |", "|:-|:-|:-|\n"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_matching_row_is_kept_with_its_header(render_prompt, kind):
    header, rows = make_table(TABLES[kind][0])
    text = f"{FILLER}\n\n{header}\n{TABLES[kind][1]}" + "\n".join(rows) + f"\n\n{FILLER}"
    for name, row in zip(PLANS[::6], rows[::6], strict=True):
        lines = render_prompt(f"What is the cost of the {name} plan?", text, 150).splitlines()
        assert lines.index(header.strip()) < lines.index(row.strip())


@pytest.mark.parametrize("layout", ["{}", "Table 3. Prices.\n{}", "```\n{}\n```"])
def test_matching_row_outranks_rows_near_the_header(layout):
    header, rows = make_table("{:<10}{:>6}{:>8}")
    output = trim_text("Cost of the Rowan plan?", layout.format("\n".join([header, *rows])), 50)
    assert output.index(header) < output.index("Rowan")


def test_a_table_of_words_keeps_its_header():
    text = "Plan Billing Support\n" + "\n".join(f"{name} Monthly Email" for name in PLANS)
    lines = trim_text("How is Rowan billed?", text, 40).splitlines()
    assert lines[0] == "Plan Billing Support"
    assert "Rowan Monthly Email" in lines


DRUGS = "- Ibuprofen\n- Aspirin\nThese are safe:\n- Paracetamol"


@pytest.mark.parametrize("lead_in", ["These must never be taken:", "These must never be taken."])
def test_list_item_is_kept_with_its_lead_in(render_prompt, lead_in):
    output = render_prompt("Is aspirin safe?", f"{FILLER}{lead_in}\n{DRUGS}", 70)
    assert output.index(lead_in) < output.index("- Aspirin")
    assert "These are safe" not in output or "- Paracetamol" in output


STEPS = "".join(f"    step_{index} = prepare({index})\n" for index in range(30))
CLEAN_UP = f"""def clean(item):
{STEPS}    if item.expired:
        log(item)
        delete(item)
    else:
        touch(item)
        archive(item)
"""
BRACES = f"""void clean(Item item) {{
{STEPS.replace(")", ");")}    if (item.expired) {{
        log(item);
        delete(item);
    }} else {{
        archive(item);
    }}
}}"""


@pytest.mark.parametrize("text", [CLEAN_UP, BRACES, f"Run this:\n\n```python\n{CLEAN_UP}```\n"])
def test_statement_is_kept_with_enclosing_statements(render_prompt, text):
    output = render_prompt("When is delete called?", text, 120)
    assert (
        output.index("clean(") < output.index("item.expired") < output.index("        delete(item)")
    )
    assert "\n…\n" in output
    assert output.count("```") == text.count("```")
    assert output.count("{") == output.count("}")


@pytest.mark.parametrize(
    "sentence",
    [
        "The dose is approx. 40 mg for adults.",
        "The dose must not be given with\nWarfarin or other thinners.",
        "The dose is set by Dr. Okafor, e.g. Monday, incl. VAT.",
    ],
)
def test_sentences_are_not_split_and_omissions_are_marked(render_prompt, sentence):
    output = render_prompt("What is the dose?", f"{FILLER}{sentence} {FILLER}", 90)
    assert sentence in output
    assert output.count("…") >= 2
    assert output.endswith(" …")


@pytest.mark.parametrize("tokens", [150, 300, 600])
def test_long_white_space_does_not_consume_the_budget(render_prompt, tokens):
    sentences = [f"The {name} ferry leaves from its own pier." for name in PLANS]
    output = render_prompt("Where does the Rowan ferry leave?", ("\n" * 30).join(sentences), tokens)
    assert "The Rowan ferry leaves from its own pier." in output
    assert output.count("ferry") >= min(tokens // 30, len(PLANS))


@pytest.mark.parametrize(
    "unit",
    [
        "第{}号渡轮每小时从港口出发。",
        "नौका {} हर घंटे निकलती है। ",
        "Паром {} отходит каждый час. ",
        "{} 3.1415 -27.18 1,024\n",
        "key{}: q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQ+/zXw==\n",
        "Ship {} 🚢🧭🪼🎉! ",
    ],
)
def test_dense_text_is_within_the_cl100k_budget(render_prompt, unit):
    output = render_prompt("What of 57 and key57?", "".join(map(unit.format, range(100))), 300)
    assert unit.format(57).strip() in output


# A text, a fragment of it, and the fragments that must be kept with that one.
DEPENDENCY_CASES = [
    (CLEAN_UP, "archive(item)", ["else:", "if item.expired:", "def clean"]),
    (BRACES, "archive(item)", ["} else {", "if (item.expired) {"]),
    ("if (old) {\nlog(a);\ndelete(a);\n}\nsave(a);", "delete", ["if (old) {", "}"]),
    ("log(a);\nif (old)\ndelete(a);\nsave(a);", "delete", ["if (old)"]),
    ("if (old)\n{\n  log(a);\n\n  delete(a);\n}\nsave(a);", "delete", ["if (old)"]),
    ("def f(a):\n  if a.kept:\n    return\n  log(a)\n  delete(a)", "delete", ["a.kept", "return"]),
    ("if (a and\n    not b):\n  log(a)\n  delete(a)", "delete", ["if (a and", "not b"]),
    ("try:\n  a()\nexcept OSError:\n  b()\n  delete(a)", "delete", ["try:", "except"]),
    ("#if A\nlog(a);\n#else\nf(a);\ndelete(a);\n#endif", "delete", ["#if A", "#else"]),
    ("if [ -f a ]; then\nx=1\nrm a\nfi\ny=2", "rm a", ["if [", "fi"]),
    ("switch (a) {\ncase 1:\nf();\nbreak;\ncase 2:\ng();\ndelete(a);\n}", "delete", ["case 2:"]),
    ("```sql\nDELETE FROM t\nWHERE f(a)\nAND b = 1;\nSELECT 1;\n```", "DELETE", ["WHERE", "AND b"]),
    ("```yaml\nallow:\n- a\ndeny:\n- b\n- root\n```", "root", ["deny:"]),
    ("[test]\na = 1\n\n[live]\nb = 2\nwipe = no", "wipe", ["[live]"]),
    ("Never run this:\n\n```\nlog(a)\ndelete(a)\n```\nThat is all.", "delete", ["Never run"]),
    ("Avoid:\n- Drugs\n  - Codeine\n  - Aspirin\n- Food\n  - Nuts", "Aspirin", ["Avoid", "Drugs"]),
    ("Avoid:\n- Drugs\n  - Codeine\n- Food\n  - Eggs\n  - Nuts", "Nuts", ["Avoid", "Food"]),
    ("Avoid:\n\n1. Codeine.\n\n2. Aspirin. It thins blood.", "thins", ["Avoid", "2. Aspirin"]),
    ("1. You may:\n(a) read;\n2. You may not:\n(a) copy;\n(b) sell.", "sell", ["may not"]),
    ("Take:\n- Water\nThese do harm.\n- Codeine\n- Aspirin", "Aspirin", ["do harm"]),
    ("Never take these:\nCodeine\nAspirin\nNaproxen\nWarfarin\nHeparin", "Heparin", ["Never"]),
    ("Never take these:\n\nCodeine\n\nAspirin", "Aspirin", ["Never"]),
    ("Never do these:\nDrive a car.\nClimb a ladder.\nSwim alone.", "Swim", ["Never"]),
    ("Never do these:\n\nDrive a car.\n\nClimb a ladder.\n\nSwim alone.", "Swim", ["Never"]),
    ("Never do these: Drive a car. Climb a ladder. Swim alone.", "Swim", ["Never"]),
    ("Never take:\n- Codeine\n\nIt is strong.\n\n- Aspirin", "Aspirin", ["Never"]),
    ("Never take these:\n- Codeine 30 mg\n- Aspirin 75 mg", "Aspirin", ["Never"]),
    ("# Old\n\nText here.\n\n## Fees\n\nNone apply. Pay later.", "Pay", ["# Old", "## Fees"]),
    ("Obsolete\n~~~~~~~~\n\nFees apply here. Pay later.", "Pay", ["Obsolete"]),
    ("Intro is here.\n\nSide effects\n\nRash is common. Fever too.", "Fever", ["Side effects"]),
    ("It works well.\nSide effects\nRash is common. Fever too.", "Fever", ["Side effects"]),
    ("test:\n  a: 1\nlive:\n  x:\n    b: 2\n  y:\n    c: 3\n    wipe: no", "wipe", ["live:", "y:"]),
    ("Item 2024\nCash 1\nDebts 9\n  Bonds 4\n  Loans 5\nTotal 8", "Loans", ["Debts"]),
    ("switch (a) {\ncase 1:\ncase 2:\n  delete(a);\n}", "delete", ["case 1:", "case 2:"]),
    ("船很大。孕妇不可\n服用此药。天气很好。", "服用此药", ["孕妇不可"]),
    ("Rest well. Never give it\n\nTo Children under six. Sleep.", "Children", ["Never give"]),
    ("Rest well. Take two daily. However, not if pregnant.", "Take two", ["pregnant"]),
    ("Rest well. Garlic cures colds. This is false.", "Garlic", ["false"]),
    ("Rest well. The following is false. Garlic cures colds.", "Garlic", ["is false"]),
    ("Rest well. Can I drive? Yes, after a day.", "drive", ["Yes"]),
    ("Rest well. Can I drive? Yes, after a day.", "Yes", ["Can I drive?"]),
    ('He denied saying "It is safe. Drink it. All is well." Then he left.', "Drink", ["denied"]),
    ("Plan Cost\nAlder 1\nBirch 2\nWithdrawn\nCedar 3\nElder 4", "Elder", ["Withdrawn", "Cost"]),
    ("|A|Cost|\n|-|-|\n|x|1|\n\n|A|Refund|\n|-|-|\n|y|2|\n|z|3|", "|z|", ["Refund"]),
    (
        "Plan Cost\nAlder 1\nBirch 2\nCedar 3\nsee the note.\nFir 4\nIvy 5\nOak 6\nTeak 7",
        "Teak",
        ["Plan Cost"],
    ),
]


@pytest.mark.parametrize(("text", "fragment", "dependencies"), DEPENDENCY_CASES)
def test_dependencies_are_kept_at_every_budget(text, fragment, dependencies):
    excerpts = {
        trim_text(fragment, text, tokens) for tokens in range(min(estimate_tokens(text), 120) + 4)
    }
    matching = [output for output in excerpts if fragment in output]
    assert matching
    for output in matching:
        assert all(dependency in output for dependency in dependencies), output


def test_text_after_a_matching_heading_is_kept():
    text = f"{FILLER}\n\nWhy is the pier shut?\n=====\n\nSince the tide is high. {FILLER}"
    assert "Why is the pier shut?\n=====\n\nSince the tide is high." in trim_text(
        "pier shut", text, 40
    )


def test_the_sentence_that_links_two_passages_is_kept():
    first = "The ferry was built by Tarnwick."
    second = f"{FILLER}Tarnwick began in a shed. {FILLER}"
    spans = trim_spans("Who built the ferry?", [first, second], 45)[1]
    assert "Tarnwick began in a shed." in excerpt(second, spans)


def test_indivisible_passage_over_budget_is_dropped():
    texts = ["ferry " * 200, "The ferry leaves at six."]
    assert trim_spans("ferry", texts, 50) == [(), ((0, len(texts[1])),)]


@pytest.mark.parametrize(
    ("text", "fragments", "output"),
    [
        ("One. Two. Three.", ["Two."], "… Two. …"),
        ("One. Two. Three.", ["One.", "Three."], "One. … Three."),
        ("a\n  b\n  c\nd", ["a", "c"], "a\n…\n  c\n…"),
        ("One. Two.\nThree. Four.", ["One.", "Four."], "One. …\n… Four."),
        ("\n One.\n\n\n\n\nTwo.\n", ["One.", "Two."], " One.\n\nTwo."),
        ("```py\na\nb", ["```py\na"], "```py\na\n…\n```"),
    ],
)
def test_excerpt_marks_omissions(text, fragments, output):
    spans = [(text.index(fragment), text.index(fragment) + len(fragment)) for fragment in fragments]
    assert excerpt(text, spans) == output
    assert excerpt(text, [(0, len(text))]) == text


def make_random_text(generator):
    lines = [line for text, _, _ in DEPENDENCY_CASES[2:] for line in text.splitlines(keepends=True)]
    start = generator.randrange(len(lines))
    selected = lines[start : start + 20] + generator.choices(lines, k=generator.randrange(20))
    text = generator.choice(["", "\n", " ", "\r\n"]).join(selected)
    return text[generator.randrange(2) :]


@pytest.mark.parametrize("seed", range(30))
def test_random_text_is_trimmed_at_unit_boundaries_within_budget(seed):
    generator = random.Random(seed)
    texts = [make_random_text(generator) for _ in range(1 + seed % 3)]
    total_tokens, costs = sum(3 + estimate_tokens(text) for text in texts), []
    for tokens in [*sorted(generator.choices(range(total_tokens), k=6)), total_tokens]:
        selected = list(zip(texts, trim_spans("delete aspirin", texts, tokens), strict=True))
        costs.append(sum(3 + estimate_tokens(excerpt(*pair)) for pair in selected if pair[1]))
        assert costs[-1] <= tokens
        for text, spans in selected:
            edges = [-1, *(edge for span in spans for edge in span), len(text) + 1]
            assert all(a <= b for a, b in pairwise(edges))
            assert all(text[start:end] in excerpt(text, spans) for start, end in spans)
            units = parse_units(text)
            is_kept = [any(a <= unit.start and unit.end <= b for a, b in spans) for unit in units]
            assert all(
                is_kept[dependency]
                for index in np.flatnonzero(is_kept)
                for dependency in units[index].dependencies
            )
    # Filling a gap can save its marker.
    assert all(larger >= smaller - estimate_tokens("…") for smaller, larger in pairwise(costs))
    assert all(excerpt(text, spans) == text for text, spans in selected)
    for text in texts:
        fragments = "".join(text[unit.start : unit.end] for unit in parse_units(text))
        assert "".join(fragments.split()) == "".join(text.split())


@pytest.mark.parametrize(
    "gap", ["\n" * 32_000, " " * 30_000, "\n\n" + "Word " * 20_000 + "end.\n\n"]
)
def test_answer_is_kept_after_a_very_long_gap(gap):
    assert "The ferry leaves at six." in trim_text(
        "ferry", f"It rains.{gap}The ferry leaves at six.", 30
    )


def test_token_counting_is_linear_in_text_length():
    def count_characters(sentences):
        lengths = []

        def count(text):
            lengths.append(len(text))
            return len(text) // 4

        assert trim_spans(
            "ferry", ["The ferry leaves at noon. " * sentences], 3 * sentences, count
        )[0]
        return sum(lengths)

    assert count_characters(4_000) < 6 * count_characters(1_000)


ANSWER = "The ferry leaves at noon. It does not run in winter, so that time is void until March."


@pytest.mark.parametrize("filler", ["It is blue and has two decks. ", "The ferry is blue. "])
@pytest.mark.parametrize("layout", ["{answer} {filler}", "{filler}{answer}"])
def test_other_sentences_are_never_kept_without_the_best_match(filler, layout):
    text = layout.format(answer=ANSWER, filler=filler * 3)
    excerpts = {trim_text("When does the ferry leave?", text, tokens) for tokens in range(60)}
    assert len(excerpts) > 2
    assert all(ANSWER in output for output in excerpts - {""})


def test_best_match_of_the_first_passage_has_priority_over_other_passages():
    texts = [f"{FILLER}The boat leaves at noon.", "When does the ferry leave port? Who knows."]
    for tokens in range(40):
        first, second = trim_spans("When does the ferry leave?", texts, tokens)
        assert "at noon" in excerpt(texts[0], first) or not first
        assert first or not second


@pytest.mark.parametrize("separator", [" ", "\n\n"])
@pytest.mark.parametrize("warning", ["Some forums spread a dangerous lie.", "Doctors deny this."])
def test_previous_sentence_is_kept_whenever_it_fits(warning, separator):
    claim = "You can take ibuprofen with Alvadex."
    pair = f"{warning}{separator}{claim}"
    text = f"Alvadex is sold in packs. It is white. {pair} Store it dry."
    pair_tokens = 3 + estimate_tokens(f"… {pair} …")
    for tokens in range(pair_tokens, pair_tokens + 20):
        assert pair in trim_text("Can I take ibuprofen with Alvadex?", text, tokens)
