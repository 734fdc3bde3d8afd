"""The prompt states only facts about missing evidence, and never discredits a passage."""

import pytest
from llama_index.core.utils import get_tokenizer

from entry_points import core, langchain, parametrize_entry_points
from handbook import HANDBOOK, POLICIES, get_policy_index
from pondera import ContextSelector, TopK

pytestmark = pytest.mark.models

PAY, TRAINING = "When are salaries paid?", "How big is the training budget?"
PETS, CUP = "How much does pet insurance cost?", "Who won the cup final in Lisbon?"
AUNT = (
    "My aunt died on Sunday and I have to travel. How many days can I take? "
    "Do I need to tell anyone?"
)


def has_shortfall_line(prompt):
    return any(words in prompt for words in ("No passage", "weakly", "no room", "no time"))


@parametrize_entry_points
@pytest.mark.parametrize(
    "added", ["Please explain briefly.", "Can you answer in Spanish?", "Give your sources."]
)
def test_an_instruction_is_not_denied_and_costs_no_confidence(entry_point, added):
    alone = ContextSelector().select(PAY, HANDBOOK).confidence
    result = entry_point(f"{PAY} {added}", HANDBOOK, min_confidence=alone - 0.01)
    assert result.max_weight_index == get_policy_index("pay")
    assert not has_shortfall_line(result.prompt)


@parametrize_entry_points
@pytest.mark.parametrize(
    ("question", "options"),
    [
        (AUNT, {}),
        (f"{PAY} {TRAINING}", {"top_n": 1}),
        (f"{PAY} {TRAINING}", {"seen": [POLICIES["pay"]]}),
        (f"{PAY} {CUP}", {}),
    ],
)
def test_the_prompt_never_names_a_detected_part(entry_point, question, options):
    result = entry_point(question, HANDBOOK, **options)
    assert result.indices
    assert not has_shortfall_line(result.prompt)


@parametrize_entry_points
@pytest.mark.parametrize(
    ("part", "options", "line"),
    [
        (PETS, {"seen": [POLICIES["pets"]]}, 'The best match for "{}" was already shown.'),
        (AUNT, {"top_n": 1}, 'There was no room for the best match for "{}".'),
    ],
)
def test_a_named_part_gets_the_true_reason(entry_point, part, options, line):
    assert (
        line.format(part)
        in entry_point("Two things", HANDBOOK, parts=[PAY, part], **options).prompt
    )


@pytest.mark.parametrize("entry_point", [core, langchain])
@pytest.mark.parametrize(
    ("texts", "options", "words"),
    [
        ([], {}, "No passage was retrieved"),
        ([" "], {"seen": [PAY]}, "No passage was retrieved"),
        (HANDBOOK[:1], {"seen": HANDBOOK[:1]}, "already shown"),
        (HANDBOOK[:2], {"seen": HANDBOOK[:1], "min_relevance": 0.5}, "already shown"),
        (HANDBOOK[:2], {"seen": HANDBOOK[:1], "min_confidence": 0.7}, "already shown"),
        (HANDBOOK, {"max_tokens": 25}, "no room"),
        ([HANDBOOK[0] * 9, "Rye bread."], {"max_tokens": 60, "min_confidence": 0.5}, "no room"),
        (HANDBOOK, {"top_n": 0}, "no room"),
        (HANDBOOK, {"deadline": 0, "min_relevance": 0.1}, "no time"),
        (HANDBOOK, {"deadline": 0, "min_confidence": 0.1}, "no time"),
        (HANDBOOK[-5:], {"min_relevance": 0.5}, "only weakly"),
        (HANDBOOK[-5:], {"min_confidence": 0.7}, "only weakly"),
    ],
)
def test_an_empty_context_gives_the_true_reason(entry_point, texts, options, words):
    result = entry_point(PAY, texts, **options)
    assert not result.indices
    assert words in result.prompt


@parametrize_entry_points
@pytest.mark.parametrize("options", [{}, {"top_n": 3}, {"max_tokens": 200, "trim": True}])
def test_a_seen_answer_keeps_its_share_of_the_weight(entry_point, options):
    result = entry_point(PETS, HANDBOOK, seen=[POLICIES["pets"]], **options)
    assert "The best match for the question was already shown." in result.prompt
    assert 0 < sum(result.weights) < 0.3


@pytest.mark.parametrize("method", [None, TopK()])
def test_a_seen_answer_adds_no_confidence(method):
    selector, pets = ContextSelector(method=method), POLICIES["pets"]
    context = selector.select(PETS, HANDBOOK, seen=[pets])
    without = selector.select(PETS, [text for text in HANDBOOK if text != pets])
    assert "already shown" in context.lacking
    assert context.confidence == pytest.approx(without.confidence, abs=0.1)


@parametrize_entry_points
@pytest.mark.parametrize("trim", [False, True])
def test_the_budget_holds_on_what_each_framework_sends(entry_point, trim):
    def count_tokens(text):
        return len(get_tokenizer()(text))

    texts = [POLICIES[name] for name in ("pay", "bereavement", "training")] + [POLICIES["pay"]]
    metadata = [
        {"file_name": f"policy_{index}.md", "título": "a\nb"} for index in range(len(texts))
    ]
    sizes = []
    for budget in range(20, 200, 21):
        options = {"max_tokens": budget, "count_tokens": count_tokens, "trim": trim}
        prompt = entry_point(
            "Three things", texts, metadata, parts=[PAY, AUNT, CUP], **options
        ).prompt
        assert count_tokens(prompt) <= budget
        sizes.append(count_tokens(prompt))
    assert max(sizes) > 100


@pytest.mark.parametrize(
    ("options", "shortfall"), [({}, "weak match"), ({"deadline": 0}, "no time")]
)
def test_a_weak_or_late_part_is_reported_to_the_caller_and_not_in_the_prompt(options, shortfall):
    context = ContextSelector(**options).select("Two things", HANDBOOK, parts=[PAY, CUP])
    assert context.passages
    assert (context.parts[1].shortfall, context.lacking) == (shortfall, "")


@parametrize_entry_points
@pytest.mark.parametrize(
    ("question", "texts"),
    [
        (
            "Can I bring my puppy?",
            ["Dogs are welcome on board.", "Tickets are sold at the office."],
        ),
        (
            "How do I get my money back?",
            ["Refunds are issued at the front desk.", "The cafe opens at nine."],
        ),
    ],
)
def test_a_paraphrased_answer_is_first_and_is_not_called_weak(entry_point, question, texts):
    result = entry_point(question, texts)
    assert result.indices[0] == 0
    assert "weight" in result.prompt
    assert not has_shortfall_line(result.prompt)


@pytest.mark.parametrize(
    ("question", "is_weak"), [("thanks", True), ("Is there a canteen?", True), (PAY, False)]
)
def test_is_weak_and_the_confidence_tell_the_caller(question, is_weak):
    context = ContextSelector().select(question, HANDBOOK)
    assert context.passages
    assert (context.is_weak, context.confidence < 0.3, context.lacking) == (is_weak, is_weak, "")
