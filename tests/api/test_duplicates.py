"""Only equal texts are duplicates. A near-duplicate is an ordinary candidate with a low gain."""

import random
import re
import string
import textwrap

import numpy as np
import pytest

from entry_points import parametrize_entry_points
from handbook import HANDBOOK
from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, Settings, format_context
from pools import get_drop_reasons, get_heaviest, get_indices, get_weights, make_model_outputs

pytestmark = pytest.mark.models

DISTRACTORS = PASSAGES[6:]
DOGS_QUESTION, DOGS_RULE = "Are dogs allowed in the office?", "Dogs may enter the office."
BOARD = (
    "The board met in Leeds on Monday and approved a budget of 40 million pounds. Spending on "
    "repairs will increase, and the old depot is closing. Staff were told the following morning."
)
POLICY = (
    "You may return any item within 30 days for a full refund. Keep the receipt. Bring the item "
    "to any of our shops. Staff will check its condition. The money goes back to your card. That "
    "takes up to five working days."
)
CHINESE = "董事会星期一在北京开会，批准了四千万元的预算。维修支出将会增加，旧仓库即将关闭。"
LOOP = "for row in rows:\n    save(row)\n{}commit()"
CONFLICTS = [
    ("Which argument holds the name?", "Read the name from args[{}] before you start.", "12"),
    (
        "What is the price?",
        "Price\n{} crowns\nThe plan is billed at the start of every month.",
        ["30", "40"],
    ),
    ("Does offline mode work on Android?", "Offline mode on Android: {}", ["✅", "❌"]),
    ("Which status is selected?", "WHERE status {} 'paid'", ["=", "!="]),
    ("How do width and height combine?", "width {} height", ["*", "/"]),
    ("What is the condition on x?", "if ({})", ["x", "!x"]),
    ("Is the back up done?", "- {} Back up", ["[x]", "[ ]"]),
    ("How many mg should I give?", "Give {} mg", ["5", ".5"]),
    ("What was net income?", "Net income was {}", ["420", "(420)", "-420"]),
    ("How many cells are there?", "There are {} cells.", ["10⁶", "106"]),
    ("What is the power output?", "The power output is 5 {}.", ["mW", "MW"]),
    ("What is the tool written in?", "The tool is written in {}", ["C", "C#"]),
    (
        "What is the timeout?",
        "<add {}/>",
        ['host="staging" timeout="30"', 'host="production" timeout="900"'],
    ),
    ("When is commit called?", LOOP, ["    ", ""]),
    ("Who is the chief executive?", "Ann Roe is {} chief executive.", ["the", "the former"]),
    ("When is payment due?", "Payment is due {}days after delivery.", ["", "fifteen "]),
    ("Do the pumps start?", "The pumps {}start in cold weather.", ["", "fail to "]),
    ("Kommt das Brot mit Zucker?", "Das Brot wird {}Zucker geliefert.", ["", "ohne "]),
    ("Who pays the fee?", "The {} the fee.", ["buyer pays the seller", "seller pays the buyer"]),
    ("What budget was approved?", BOARD.replace("40", "{}"), ["40", "41", "-40"]),
    ("Is the depot closing?", BOARD.replace("is closing", "is {}closing"), ["", "not "]),
    ("维修支出会增加吗？", CHINESE.replace("将会", "将{}会"), ["", "不"]),
    (
        "When is the deadline?",
        "Apply in writing to the harbour office. The deadline is:\n{}",
        ["3 March 2021", "4 March 2021"],
    ),
    (
        "What is the baggage limit?",
        "The baggage limit depends on the ticket that you hold.\nEconomy: {} kg",
        ["23", "32"],
    ),
]
NEAR_DUPLICATE_FORMATS = [
    "Handbook | Chapter {0}\n{1}",
    "[Page {0}] {1}",
    "{1}\n- {0} -",
    "{1} Printed on {0} March 2021.",
    "{1} https://mirror{0}.example.org/copy",
]


@pytest.mark.parametrize(("query", "template", "values"), CONFLICTS, ids=range(len(CONFLICTS)))
def test_every_conflicting_answer_is_returned(query, template, values):
    selector = ContextSelector(scorer=Settings().scorer, embedder=Settings().embedder)
    context = selector.select(query, [*map(template.format, values), *DISTRACTORS])
    assert set(range(len(values))) <= set(get_indices(context))


@pytest.mark.parametrize("top_n", [None, 6])
def test_similar_rows_are_all_returned_with_their_metadata(top_n):
    rows = range(101, 107)
    texts = [
        f"Order {row} was shipped to the Leeds depot and is delayed by customs." for row in rows
    ]
    metadata = [{"source": "orders.csv", "row": row} for row in rows]
    context = ContextSelector(top_n=top_n).select(
        "Which orders are delayed?", texts, metadata=metadata
    )
    assert len(context.passages) == (top_n or 5)
    assert all(passage.metadata == metadata[passage.index] for passage in context.passages)


@pytest.mark.parametrize("top_n", [None, 3])
def test_equal_texts_with_different_metadata_are_all_returned(top_n):
    metadata = [{"source": "invoices.csv", "customer": name} for name in ("Acme", "Birch", "Cole")]
    context = ContextSelector(top_n=top_n).select(
        "Which customers have an overdue invoice?",
        ["The invoice is overdue by 30 days."] * 3,
        metadata=metadata,
    )
    assert sorted(get_indices(context)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("query", "texts", "sources"),
    [
        (DOGS_QUESTION, ["No dogs may enter the office.", "dogs may enter the office."], None),
        (DOGS_QUESTION, ["It is false that\ndogs may enter.", "dogs may enter."], None),
        (
            "What must I do with the contract?",
            ["You must re-\nsign the contract.", "You must resign the contract."],
            ["a", "b"],
        ),
    ],
)
def test_part_of_a_sentence_or_a_respelling_is_not_a_copy(query, texts, sources):
    context = ContextSelector().select(query, texts, sources=sources)
    assert sorted(get_indices(context)) == [0, 1]
    assert all(len(passage.sources) <= 1 for passage in context.passages)


@pytest.mark.parametrize(
    ("longer_text", "keywords"),
    [
        (
            f"Myth: {DOGS_RULE} That is false, and security will send you home.",
            {"priors": [0.1, 1]},
        ),
        (f"{DOGS_RULE} That is false, and security will send you home.", {"priors": [0.1, 1]}),
        (
            f"{DOGS_RULE} They must wear a muzzle, and the owner pays a deposit of 200 euros at "
            "reception.",
            {"metadata": [{"source": "rules.md", "version": version} for version in (1, 2)]},
        ),
    ],
)
def test_a_longer_text_does_not_replace_a_more_trusted_or_newer_one(longer_text, keywords):
    context = ContextSelector().select(DOGS_QUESTION, [longer_text, DOGS_RULE], **keywords)
    assert get_heaviest(context).index == 1


@pytest.mark.parametrize(
    "keywords",
    [
        {"priors": [1, 3, 1]},
        {"metadata": [{"source": "rules.md", "version": version} for version in (1, 3, 2)]},
    ],
)
def test_the_most_trusted_or_newest_copy_is_returned(keywords):
    context = ContextSelector().select(DOGS_QUESTION, [DOGS_RULE] * 3, **keywords)
    assert get_indices(context) == [1]
    assert [dropped.copy_of for dropped in context.dropped] == [1, 1]


def test_the_header_lists_a_bounded_number_of_sources():
    sources = [f"mail/{number}.eml" for number in range(500)]
    context = ContextSelector().select(
        "When does the ferry leave?", ["The ferry leaves at noon."] * 500, sources=sources
    )
    assert list(context.passages[0].sources) == sources
    assert "and 495 more" in format_context(context)
    assert len(format_context(context)) < 300


def test_passages_with_identical_vectors_share_one_weight():
    texts = ["Alpha beta gamma.", "Delta epsilon zeta.", "Eta theta iota."]
    outputs = {"embeddings": np.eye(3)[[0, 0, 1]], "query_embedding": [1, 1, 0]}
    context = ContextSelector(top_n=3).select("Which?", texts, logits=[3, 3, 3], **outputs)
    weights = get_weights(context)
    assert weights[0] + weights[1] == pytest.approx(weights[2], abs=0.2)


@pytest.mark.parametrize("template", NEAR_DUPLICATE_FORMATS[:2])
def test_near_duplicates_barely_raise_their_total_weight(template):
    rival = "Refunds are given for 14 days after a purchase, as store credit only."
    texts = [POLICY, rival, *(template.format(number, POLICY) for number in range(4))]
    alone, repeated = (
        get_weights(ContextSelector(top_n=len(pool)).select("Can I get a refund?", pool))
        for pool in (texts[:2], texts)
    )
    assert repeated[1] > alone[1] - 0.15


@parametrize_entry_points
@pytest.mark.parametrize("top_n", [None, 1])
@pytest.mark.parametrize("template", ["{} Electronics are excluded.", "OBSOLETE, do not use. {}"])
def test_a_passage_with_all_sentences_of_another_replaces_it(entry_point, template, top_n):
    texts = [POLICY, POLICY, template.format(POLICY), *DISTRACTORS]
    prompt = entry_point("How long do I have to return an item?", texts, top_n=top_n).prompt
    assert template.format("").strip() in prompt
    assert prompt.count("within 30 days") == 1


@pytest.mark.parametrize("top_n", [None, 5])
def test_a_mail_thread_is_shown_once_with_its_correction(top_n):
    mails = ["The summer party is on 12 June, in the garden.\nBring a dish to share.\nAda"]
    replies = ["Sounds good.", "I will bring a salad.", "New plan: it moves to 19 June.", "Noted."]
    for name, reply in zip(("Bo", "Cleo", "Ada", "Dev"), replies, strict=True):
        mails.append(f"{reply}\n{name}\n\n{textwrap.indent(mails[-1], '> ', lambda _: True)}")
    context = ContextSelector(top_n=top_n).select("When is the summer party?", mails + HANDBOOK)
    prompt = format_context(context)
    assert (prompt.count("on 12 June"), prompt.count("moves to 19 June")) == (1, 1)


def test_with_a_slot_for_every_window_no_sentence_is_missing():
    sentences = re.split(r"(?<=\.) ", f"{BOARD} {POLICY}")
    for radius in (2, 3, 5):
        windows = [
            " ".join(sentences[max(index - radius, 0) : index + radius])
            for index in range(len(sentences))
        ]
        outputs = make_model_outputs(len(windows))
        context = ContextSelector(top_n=len(windows)).select("board budget", windows, **outputs)
        assert all(sentence in format_context(context) for sentence in sentences)


def test_a_contained_text_is_returned_if_its_container_does_not_fit():
    short_text = "The ferry to Tolm leaves the north pier at noon every day."
    long_text = short_text + " Dogs may travel on the open deck if they are on a lead." * 3
    context = ContextSelector(max_tokens=65).select(
        "When does the ferry leave?", [long_text, short_text]
    )
    assert (get_indices(context), context.lacking) == ([1], "")


def test_a_contained_text_is_returned_if_its_container_is_below_min_relevance():
    outputs = make_model_outputs(2) | {"logits": [5, -5]}
    context = ContextSelector(min_relevance=0.5).select(
        "board budget", [BOARD[:76], BOARD], **outputs
    )
    assert get_indices(context) == [0]


@pytest.mark.parametrize(("max_tokens", "reason"), [(400, "copy"), (65, "over max_tokens")])
def test_a_passage_is_a_copy_only_while_its_text_is_returned(max_tokens, reason):
    texts = [f"{BOARD} {POLICY}", "That takes up to five working days."]
    outputs = make_model_outputs(2) | {"logits": [9, -5]}
    selector = ContextSelector(max_tokens=max_tokens, trim=True)
    context = selector.select("board budget", texts, **outputs)
    assert (get_indices(context), get_drop_reasons(context)) == ([0], {1: reason})


@pytest.mark.parametrize(
    "texts",
    [[BOARD, f" {BOARD}\n", BOARD[:76], textwrap.fill(BOARD[:76], 30)], [CHINESE, CHINESE]],
)
def test_copies_take_one_slot_however_many_are_free(texts):
    outputs = make_model_outputs(len(texts))
    context = ContextSelector(top_n=9).select("board budget", texts, **outputs)
    (passage,) = context.passages
    assert {(item.reason, item.copy_of) for item in context.dropped} == {("copy", passage.index)}


@pytest.mark.parametrize("template", NEAR_DUPLICATE_FORMATS)
def test_near_duplicates_do_not_displace_the_second_hop(template):
    duplicates = [template.format(number, PASSAGES[0]) for number in range(1, 5)]
    context = ContextSelector(top_n=3).select(QUESTION, duplicates + PASSAGES)
    assert PASSAGES[1] in [passage.text for passage in context.passages]


ANSWERS = [
    ("What budget did the board approve?", BOARD, BOARD[:76]),
    ("When was the Aldous Yard founded?", PASSAGES[1], "It was founded in 1887"),
    (
        "What does the Rowan plan cost?",
        "| plan | cost |\n|---|---|\n| Ash | 10 |\n| Rowan | 35 |\n| Oak | 50 |",
        "| Rowan | 35 |",
    ),
    (
        "What is the retry limit?",
        "def fetch(url):\n    retry_limit = 3 * backoff\n    return get(url, retry_limit)",
        "retry_limit = 3 * backoff",
    ),
]


@pytest.mark.parametrize(("query", "text", "answer"), ANSWERS, ids=range(len(ANSWERS)))
def test_a_text_with_one_changed_word_is_returned_too(query, text, answer):
    generator, offset = random.Random(0), text.index(answer)
    for seed in range(40):
        tokens = list(re.finditer(r"\w+" if seed % 2 else r"\S", answer))
        start, end = (offset + position for position in generator.choice(tokens).span())
        token = generator.choice(["not", "fifteen", "7"] if seed % 2 else string.printable[:94])
        texts = [text, text[:start] + token + text[end:], DISTRACTORS[0]]
        outputs = make_model_outputs(3, seed) | {"logits": [2, generator.uniform(1, 3), -11]}
        context = ContextSelector().select(query, texts, **outputs)
        assert set(texts[:2]) <= {passage.text for passage in context.passages}
