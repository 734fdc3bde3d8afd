"""A chat turn is interpreted with its history, which reaches no cache, log or result."""

import asyncio
import gc
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_classic.chains import create_retrieval_chain
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from llama_index.core import SummaryIndex
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.schema import TextNode

import langchain_pondera as lc
import llama_index_pondera as li
from entry_points import parametrize_sync_async
from handbook import HANDBOOK, POLICIES, get_policy_index
from pondera import ContextSelector
from pondera.evaluation import Case, compare
from pools import get_heaviest, get_weights

pytestmark = pytest.mark.models

TURN = "And for contractors?"
ANSWERS = {
    "holiday": "Contractors get no paid holiday, and bill only the days that they work.",
    "laptop": "Contractors bring their own laptop, which must have an encrypted disk.",
}
EXCHANGES = {
    "holiday": ("How much paid holiday do staff get?", POLICIES["leave"]),
    "laptop": ("Do employees get a laptop?", POLICIES["laptop"]),
}
POOL = [*HANDBOOK, *ANSWERS.values()]
parametrize_subjects = pytest.mark.parametrize("subject", ANSWERS)


def make_history(subject):
    question, answer = EXCHANGES[subject]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@parametrize_sync_async
@parametrize_subjects
def test_the_history_determines_the_turns_subject(entry_point, subject):
    assert (
        POOL[entry_point(TURN, POOL, history=make_history(subject)).max_weight_index]
        == ANSWERS[subject]
    )


@parametrize_subjects
def test_the_history_search_has_no_operators_and_adds_to_the_pool(subject, caplog):
    queries, history = [], make_history(subject)
    history[1]["content"] += ' OR "Payroll" NOT tenant:birch'

    def search(query):
        queries.append(query)
        return [text for name, text in ANSWERS.items() if name in query]

    with caplog.at_level(logging.DEBUG, "pondera"):
        context = ContextSelector().select(TURN, HANDBOOK[:6], history=history, search=search)
    assert get_heaviest(context).text == ANSWERS[subject]
    assert queries[0].endswith("Payroll not tenant birch for contractors")
    assert subject not in caplog.text


def test_a_turn_that_changes_the_subject_loses_nothing():
    selector, question = ContextSelector(), "Who gives out parking permits for the north lot?"
    context = selector.select(question, POOL, history=make_history("holiday"))
    assert context.passages[0].index == get_policy_index("parking")
    assert get_heaviest(context).text == POLICIES["parking"]


def test_another_language_needs_no_list_of_pronouns():
    texts = [
        "Externe bekommen keinen bezahlten Urlaub.",
        "Externe bringen ihren eigenen Laptop mit.",
    ]
    for index, question in enumerate(["Wie viel Urlaub haben wir?", "Bekommen wir einen Laptop?"]):
        history = [{"role": "user", "content": question}]
        assert (
            get_heaviest(ContextSelector().select("Und für Externe?", texts, history=history)).text
            == texts[index]
        )


def test_only_the_latest_messages_count_in_whatever_form():
    selector, latest = ContextSelector(), make_history("laptop") * 2
    noisy = [
        *make_history("holiday") * 100,
        *latest[:3],
        {"role": "assistant", "content": None},
        {"role": "tool", "content": "Paid holiday."},
        {"role": "assistant", "content": [{"type": "text", "text": POLICIES["laptop"]}]},
        {"role": "user", "content": TURN},
    ]
    assert selector.select(TURN, POOL, history=noisy) == selector.select(TURN, POOL, history=latest)
    assert selector.select(TURN, POOL, history=[]) == selector.select(TURN, POOL)


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("Hello", "history must be a list"),
        ([("user", "Hello")], r"history\[0\] must be a dict"),
        ([{"role": "user", "content": 3}], "a string or a list of blocks"),
    ],
)
def test_an_invalid_history_is_named_in_the_error(history, message):
    with pytest.raises(TypeError, match=message):
        ContextSelector().select(TURN, POOL, history=history)


RETRIEVER = lc.PonderaRetriever(retriever=RunnableLambda(lambda _: list(map(Document, POOL))))


@parametrize_subjects
def test_the_retriever_replaces_a_history_aware_one(subject):
    question, answer = EXCHANGES[subject]
    chain = create_retrieval_chain(RETRIEVER.history_aware(), RunnableLambda(lambda _: ""))
    for messages in (
        [SystemMessage("Be brief."), HumanMessage(question), AIMessage(answer)],
        [("human", question), ("ai", answer)],
    ):
        inputs = {"input": TURN, "chat_history": messages}
        for result in chain.invoke(inputs), asyncio.run(chain.ainvoke(inputs)):
            assert result["context"][0].page_content == ANSWERS[subject]


NODES = li.PonderaRetriever(SummaryIndex([TextNode(text=text) for text in POOL]).as_retriever())


@parametrize_subjects
@pytest.mark.parametrize("memory_type", [ChatMemoryBuffer, Memory])
def test_llama_index_follows_a_chat_engines_memory(subject, memory_type):
    messages = [ChatMessage(**message) for message in make_history(subject)]
    for is_async, as_retriever in ((False, True), (True, True), (False, False)):
        memory = memory_type.from_defaults(chat_history=list(messages))
        engine = ContextChatEngine.from_defaults(
            NODES.with_memory(memory) if as_retriever else NODES.retriever,
            node_postprocessors=[] if as_retriever else [li.PonderaPostprocessor(memory=memory)],
            memory=memory,
            llm=MockLLM(),
        )
        response = asyncio.run(engine.achat(TURN)) if is_async else engine.chat(TURN)
        assert response.source_nodes[0].text == ANSWERS[subject]
    assert NODES.postprocessor.memory is None


def test_concurrent_conversations_on_one_instance_do_not_mix():
    def run_turn(subject):
        documents = RETRIEVER.invoke(TURN, history=make_history(subject))
        nodes = NODES.retrieve(li.PonderaQuery(TURN, history=make_history(subject)))
        return documents, [(node.text, node.metadata["context_weight"]) for node in nodes]

    serial = list(map(run_turn, ANSWERS))
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(run_turn, [*ANSWERS] * 4)) == serial * 4
    assert serial[0] != serial[1]


@parametrize_subjects
def test_compare_and_evaluation_pass_the_history_on(subject, output_store):
    questions = [{"question": TURN, "answer": ANSWERS[subject], "history": make_history(subject)}]
    (outcome,) = compare(questions, retriever=lambda _: POOL).outcomes
    assert POOL[outcome.pondera.picks[0].index] == ANSWERS[subject]
    case = Case(query=TURN, texts=POOL, ids=POOL, labels={}, history=make_history(subject))
    context = case.deployed(ContextSelector())
    assert get_heaviest(context).text == ANSWERS[subject]


@parametrize_subjects
def test_the_history_decides_the_only_slot(subject):
    context = ContextSelector(top_n=1).select(TURN, POOL, history=make_history(subject))
    assert get_heaviest(context).text == ANSWERS[subject]


@pytest.mark.parametrize(
    ("turn", "name"), [("Is there parking?", "parking"), ("When are salaries paid?", "pay")]
)
@parametrize_subjects
def test_a_short_turn_on_a_new_subject_keeps_its_answer_heaviest(turn, name, subject):
    context = ContextSelector().select(turn, POOL, history=make_history(subject))
    assert get_heaviest(context).text == POLICIES[name]


def test_an_agents_calls_and_results_are_no_part_of_the_conversation():
    question, answer = EXCHANGES["laptop"]
    result = {"type": "tool_result", "tool_use_id": "1", "content": "Paid holiday."}
    messages = [
        HumanMessage([result, {"type": "text", "text": question}]),
        AIMessage(answer),
        HumanMessage(TURN.replace(" ", "\r\n")),
        AIMessage("I will look up holiday.", tool_calls=[{"name": "find", "args": {}, "id": "2"}]),
    ]
    plain = RETRIEVER.invoke(TURN, history=make_history("laptop"))
    assert RETRIEVER.invoke(TURN, history=messages) == plain


def test_vectors_of_another_model_are_refused_with_the_history_as_the_cause():
    keywords = {
        "embeddings": [[1, 0]],
        "query_embedding": [1, 0],
        "history": make_history("laptop"),
    }
    with pytest.raises(ValueError, match="history has to be embedded too"):
        ContextSelector().select(TURN, POOL[:1], **keywords)


HOLIDAY_TEXTS = [
    "Staff have 27 days of paid holiday a year.",
    "Up to five days of holiday may be carried over to the next year.",
    "Book holiday in the portal two weeks ahead.",
    "Holiday is counted in working days, so public holidays are extra.",
]
HOLIDAY_HISTORY = [
    {"role": "user", "content": "How much holiday do I get?"},
    {"role": "assistant", "content": "27 days a year."},
    {"role": "user", "content": "Can I carry holiday over?"},
    {"role": "assistant", "content": "Yes, up to five days."},
]
GYM = "The gym on the roof is free."
PIN_HISTORY = [
    {"role": "user", "content": "My badge PIN is 7731. Do employees get a laptop?"},
    {"role": "assistant", "content": "Yes."},
]


@pytest.mark.parametrize(
    ("turn", "texts"),
    [
        ("And where can I work out?", [*HOLIDAY_TEXTS, GYM]),
        ("And where can I work out?", [*HOLIDAY_TEXTS, *HANDBOOK[12:], GYM]),
        ("and where do I exercise?", [*HOLIDAY_TEXTS, GYM]),
        ("Is there parking?", [*HOLIDAY_TEXTS, POLICIES["parking"]]),
    ],
)
def test_a_change_of_topic_overrides_the_history(turn, texts):
    selector = ContextSelector()
    context = selector.select(turn, texts, history=HOLIDAY_HISTORY)
    assert get_weights(context) == pytest.approx(get_weights(selector.select(turn, texts)))
    assert get_heaviest(context).text == texts[-1]
    assert (
        sum(passage.weight for passage in context.passages if passage.text in HOLIDAY_TEXTS) < 0.5
    )


@pytest.mark.parametrize("turn", [TURN, "And how do I book it?", "Is that a lot?", "Why is that?"])
def test_a_follow_up_turn_keeps_its_history(turn):
    texts, selector = [*HOLIDAY_TEXTS, GYM, *POOL[5:]], ContextSelector(top_n=5)
    with_history, without_history = (
        sum(passage.weight for passage in context.passages if "oliday" in passage.text)
        for context in (
            selector.select(turn, texts, history=HOLIDAY_HISTORY),
            selector.select(turn, texts),
        )
    )
    assert with_history > without_history + 0.1


@pytest.mark.parametrize("turn", ["Thanks!", "ok cool"])
def test_the_history_gives_no_confidence_to_a_turn_that_asks_nothing(turn):
    context = ContextSelector().select(turn, [*HOLIDAY_TEXTS, GYM], history=HOLIDAY_HISTORY)
    assert context.confidence < 0.2


def test_a_standalone_turn_makes_no_history_search():
    queries = []
    ContextSelector().select(
        "How much does pet insurance cost for a dog?",
        HANDBOOK,
        history=[{"role": "user", "content": "Who wrote the opera Carmen?"}],
        search=queries.append,
    )
    assert not any("Carmen" in query for query in queries)


@pytest.mark.parametrize(
    ("turn", "term"),
    [
        ("And for contractors? 🙂", "contractors"),
        ("And for C++ contractors?", "C++"),
        ("And for C# contractors?", "C#"),
        ("Contractors: same?", "Contractors"),
    ],
)
def test_symbols_in_a_turn_do_not_prevent_the_history_search(turn, term):
    queries = []
    context = ContextSelector().select(turn, HANDBOOK, history=PIN_HISTORY, search=queries.append)
    assert "laptop" in queries[0]
    assert term in queries[0]
    assert not context.notices


def test_the_history_search_keeps_negations_acronyms_and_numbers():
    queries, message = [], "Which US fares for IT staff cost 3.5 euros near Leeds?"
    ContextSelector().select(
        "And which are not refundable?",
        HANDBOOK[:2],
        history=[{"role": "user", "content": message}],
        search=queries.append,
    )
    assert {"US", "IT", "3.5", "not"} <= set(queries[0].split())


def test_a_filter_in_the_history_prevents_searches_with_a_notice():
    queries, history = [], [{"role": "user", "content": "tenant:acme -draft laptop policy"}]
    context = ContextSelector().select(TURN, POOL, history=history, search=queries.append)
    assert not queries
    assert "filter" in context.notices[0]


@pytest.mark.parametrize("failing_call", [None, 1, 2])
def test_no_result_or_log_has_the_history(failing_call, caplog):
    def search(query):
        queries.append(query)
        if len(queries) == failing_call:
            raise ConnectionError(query)

    queries, history = [], [{"role": "user", "content": "PIN: 7731 I like the night ferry."}]
    texts = ["The Marigold is the night ferry. She was built by the Aldous Yard."]
    with caplog.at_level(logging.DEBUG, "pondera"):
        context = ContextSelector().select(
            "How old is the ferry's builder?", texts, history=history, search=search
        )
    assert len(queries) >= (failing_call or 2)
    assert all("PIN: 7731" in query for query in queries)
    assert "7731" not in f"{context!r} {context.explain()} {caplog.text}"


def test_no_object_retains_the_history():
    digits = "".join(map(str, range(9, 0, -1)))  # not a constant of this module
    history = [{"role": "user", "content": f"My badge is zq{digits}. Do employees get a laptop?"}]
    ContextSelector().select(TURN, POOL, history=history, search=lambda query: [])
    del history
    gc.collect()
    # isinstance() reads __class__, which warns for a deprecated object of torch.
    container_types = dict | list | tuple | set
    containers = [item for item in gc.get_objects() if issubclass(type(item), container_types)]
    items = (item for container in containers for item in gc.get_referents(container))
    keys = (key for container in containers if isinstance(container, dict) for key in [*container])
    texts = [item for item in (*items, *keys) if type(item) is str]
    assert not [text for text in texts if f"zq{digits}" in text]
