"""An answer that a plain reranker would return is in the prompt."""

import datetime

import numpy as np
import pytest

from entry_points import core, llama_index, parametrize_entry_points
from handbook import HANDBOOK, POLICIES, get_policy_index
from pondera import ContextSelector, TopK

pytestmark = pytest.mark.models

DATE_LAYOUTS = [
    "{:%Y-%m-%d}: I went to the dentist.",
    "{:%d %B %Y}\nI went to the dentist.",
    "I went to the dentist. ({:%d/%m/%Y})",
    "On {:%A, %B %d} I went to the dentist.",
]
VISITS = [datetime.date(2026, month, day) for month, day in ((2, 16), (4, 3), (7, 21))]
NAMES = ["Abe", "Bea", "Cal", "Dot", "Eve", "Fay", "Gus", "Hal", "Ida", "Jon", "Kit", "Lou"]
PAY = "When are salaries paid?"


@parametrize_entry_points
@pytest.mark.parametrize("layout", DATE_LAYOUTS)
def test_every_date_of_a_repeated_entry_is_shown(entry_point, layout):
    prompt = entry_point(
        "When did I last go to the dentist?", [*map(layout.format, VISITS), *HANDBOOK]
    ).prompt
    date = layout[layout.index("{") : layout.index("}") + 1]
    assert all(date.format(visit) in prompt for visit in VISITS)


@parametrize_entry_points
def test_every_voter_is_returned_with_their_source(entry_point):
    names = ["Ada", "Bo", "Cleo"]
    template = "{}: I have read the proposal and I vote for the new budget as it stands."
    metadata = [{"source": f"mail-{index}.eml"} for index in range(len(names) + len(HANDBOOK))]
    prompt = entry_point(
        "Who voted for it?", [*map(template.format, names), *HANDBOOK], metadata
    ).prompt
    assert all(template.format(name) in prompt for name in names)
    assert all(f"mail-{index}.eml" in prompt for index in range(3))


@parametrize_entry_points
def test_a_part_with_typos_keeps_its_passage(entry_point):
    result = entry_point(f"{PAY} How big is the trainig bugdet?", HANDBOOK)
    assert {get_policy_index("pay"), get_policy_index("training")} <= set(result.indices)


@parametrize_entry_points
@pytest.mark.parametrize(
    ("question", "policy"),
    [
        ("Can you help me? I want to rent a desk in town. Will the company pay?", "desk"),
        (
            "My aunt died on Sunday and I have to travel. How many days can I take? "
            "Do I need to tell anyone?",
            "bereavement",
        ),
        ("We get Fridays off in summer, right? Or is that gone?", "summer"),
        ("How many days does holiday compare give for each year?", "leave"),
    ],
)
def test_a_wrong_split_keeps_what_the_whole_question_gets(entry_point, question, policy):
    unsplit, split = (
        entry_point(question, HANDBOOK, split_questions=False),
        entry_point(question, HANDBOOK),
    )
    assert split.max_weight_index == unsplit.max_weight_index
    assert get_policy_index(policy) in split.indices
    assert set(unsplit.indices) <= set(split.indices)


def test_without_splitting_there_are_no_parts_but_named_ones():
    selector, question = ContextSelector(split_questions=False), f"{PAY} Is there a pension?"
    assert not selector.select(question, HANDBOOK).parts
    assert len(selector.select(question, HANDBOOK, parts=[PAY, "Pension?"]).parts) == 2


@parametrize_entry_points
@pytest.mark.parametrize("has_positions", [False, True])
@pytest.mark.parametrize("max_tokens", [None, 2_000])
def test_a_procedure_is_kept_to_its_last_step(entry_point, has_positions, max_tokens):
    steps = [
        "To claim an expense, follow these steps. 1. Scan the receipt.",
        "2. Open the portal and pick a category.",
        "3. Press Send and wait for a reply.",
    ]
    texts = [steps[0], *HANDBOOK, *steps[1:]]
    metadata = [{"source": "claims.md" if text in steps else "other.md"} for text in texts]
    for index, step in enumerate(steps * has_positions):
        metadata[texts.index(step)]["position"] = index
    prompt = entry_point(
        "How do I claim an expense?", texts, metadata, max_tokens=max_tokens
    ).prompt
    offsets = [prompt.index(step) for step in steps]
    assert offsets == sorted(offsets)


@parametrize_entry_points
@pytest.mark.parametrize(
    "question", ["How much holiday do I get?", "How many days of paid holiday?"]
)
def test_an_amendment_comes_with_its_clause(entry_point, question):
    amendment = 'From June, in clause 1, "27 days" is replaced by "30 days".'
    assert {get_policy_index("leave"), len(HANDBOOK)} <= set(
        entry_point(question, [*HANDBOOK, amendment]).indices
    )


@pytest.mark.parametrize("day", [3, 18, 22, 27])
def test_the_entry_for_a_day_is_found_at_any_position(day):
    events = [text.split(",")[0] for text in HANDBOOK] + HANDBOOK[:6]
    entries = [
        f"On March {index + 1}, I wrote down that {text.lower()}"
        for index, text in enumerate(events)
    ]
    question = f"What did I do on March {day}{ {3: 'rd', 22: 'nd'}.get(day, 'th') }?"
    assert day - 1 in core(question, entries).indices


@parametrize_entry_points
def test_a_question_for_a_list_gets_what_the_reranker_has(entry_point):
    kinds = {get_policy_index(name) for name in ("leave", "bereavement", "sickness", "parents")}
    question = "What kinds of leave are there?"
    reranked = kinds.intersection(entry_point(question, HANDBOOK, method=TopK()).indices)
    assert len(reranked) >= 3
    assert reranked <= set(entry_point(question, HANDBOOK).indices)


@pytest.mark.parametrize(
    ("key", "values", "question"),
    [
        ("date", [f"2026-03-{day}" for day in range(11, 23)], "What was noted on 2026-03-19?"),
        (
            "candidate",
            NAMES,
            "How did Ida do?",
        ),
        (
            "updated_by",
            [name.lower() for name in NAMES],
            "What did ida change?",
        ),
        ("policy_id", [f"HR-{index}" for index in range(101, 113)], "What does HR-109 say?"),
        ("page", list(range(31, 43)), "What is on page 39?"),
        (
            "authors",
            [["Roe", name] for name in NAMES],
            "What did Ida write?",
        ),
    ],
)
@pytest.mark.parametrize("entry_point", [core, llama_index])
def test_a_question_about_any_metadata_finds_its_passage(entry_point, key, values, question):
    assert (
        entry_point(question, HANDBOOK[:12], [{key: value} for value in values]).max_weight_index
        == 8
    )


@parametrize_entry_points
@pytest.mark.parametrize("named_index", range(3))
def test_a_file_that_is_named_comes_first(entry_point, named_index):
    names = [f"contract_{year}.pdf" for year in (2023, 2024, 2025)]
    texts = [f"The warranty lasts {months} months from delivery." for months in (12, 24, 18)]
    metadata = [{"source": name} for name in [*names, *["staff.md"] * len(HANDBOOK)]]
    result = entry_point(
        f"Using only {names[named_index]}, what is the warranty?", texts + HANDBOOK, metadata
    )
    assert result.indices[0] == result.max_weight_index == named_index


QUESTIONS = {
    "pay": PAY,
    "pets": "How much does pet insurance cost?",
    "notice": "How long is the notice period?",
    "laptop": "When is my laptop replaced?",
    "security": "What do I do about a lost badge?",
    "sabbatical": "Can I take a sabbatical?",
}
ADDITIONS = [
    "{} Please explain briefly.",
    "Hi! Can you help me? {}",
    "[urgent] {} Thanks.",
    "I started last week and I travel a lot. {}",
    "{} Or is that gone?",
    "{}\n- answer in Spanish\n- give your sources",
]


@pytest.mark.parametrize("seed", range(3))
def test_an_addition_costs_the_answer_no_more_often_than_it_does_the_scorer(seed):
    generator = np.random.default_rng(seed)
    for policy, question in QUESTIONS.items():
        query, top_n = generator.choice(ADDITIONS).format(question), [None, 1, 3][seed]
        texts = generator.permutation(HANDBOOK).tolist()
        reference, actual = (
            core(query, texts, top_n=top_n, method=method).prompt for method in (TopK(), None)
        )
        assert (POLICIES[policy] in actual) >= (POLICIES[policy] in reference)
