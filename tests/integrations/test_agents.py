"""The search tool, in the real agents of both frameworks."""

import asyncio
import json
from functools import partial

import numpy as np
import pytest
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    before_model,
)
from langchain_core.documents import Document
from langchain_core.messages import RemoveMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.schema import TextNode
from llama_index.core.workflow import Context

import langchain_pondera as lc
import llama_index_pondera as li
from handbook import POLICIES
from pondera import PromptStyle, estimate_tokens
from scripted_agents import (
    FunctionRetriever,
    LangChainAgent,
    LlamaIndexAgent,
    parse_passages,
    parse_references,
)

pytestmark = pytest.mark.models

PAY = "When are salaries paid?"
HOLIDAY = "How many days of holiday do staff get?"
LAPTOP = "When is my laptop replaced?"
LEAVE = "How much paid leave is there?"


def search_handbook(query, tenant):
    # The score varies by query and is a NumPy type, as with a FAISS store.
    return [
        (text, {"source": f"{name}.md", "page_label": "4", "score": np.float32(len(query))})
        for name, text in POLICIES.items()
    ]


@before_model
def delete_earlier_turns(state, runtime):
    """Deletes messages from the state, as SummarizationMiddleware does."""
    if state["messages"][-1].type == "human":
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), state["messages"][-1]]}
    return None


CLEAR_TOOL_OUTPUTS = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)])
UNEDITED_AGENTS = {
    "langchain": LangChainAgent,
    "langchain sync": partial(LangChainAgent, is_async=False),
    "llama_index": LlamaIndexAgent,
}
EDITED_AGENTS = {
    "langchain, cleared": partial(LangChainAgent, middleware=[CLEAR_TOOL_OUTPUTS]),
    "langchain, deleted": partial(LangChainAgent, middleware=[delete_earlier_turns]),
    "llama_index, small buffer": partial(
        LlamaIndexAgent, create_memory=lambda: ChatMemoryBuffer.from_defaults(token_limit=60)
    ),
}


def parametrize_agents(agents):
    return pytest.mark.parametrize("create_agent", agents.values(), ids=agents)


parametrize_frameworks = pytest.mark.parametrize("create_agent", [LangChainAgent, LlamaIndexAgent])


def run_turn(conversation, *steps):
    return asyncio.run(conversation.run_turn(*steps))


def get_sent_passages(conversation):
    outputs = {text for call in conversation.model_inputs for role, text in call if role == "tool"}
    return {passage for output in outputs for passage in parse_passages(output)}


@parametrize_agents(UNEDITED_AGENTS | EDITED_AGENTS)
def test_five_turns_keep_numbers_unique_and_citations_resolvable(create_agent):
    conversation = create_agent(search_handbook, top_n=2).start_conversation()
    turns = [
        ([PAY], "pay"),
        ([[HOLIDAY, LEAVE, LAPTOP]], "laptop"),
        ([LAPTOP, PAY], "pay"),
        ([[PAY, LEAVE], HOLIDAY], "leave"),
        ([LAPTOP], "laptop"),
    ]

    async def run_turns():
        for index, (steps, expected_policy) in enumerate(turns):
            if index == 2:
                conversation.restart()
            citations, cited = await conversation.resolve_citations(
                await conversation.run_turn(*steps)
            )
            assert citations.unknown == []
            texts = {number: text for number, (text, _) in cited.items()}
            assert texts.items() <= get_sent_passages(conversation)
            # The model cites only passages whose text is in its context.
            assert POLICIES[expected_policy] in texts.values()
            for text, metadata in cited.values():
                assert POLICIES[metadata["source"].removesuffix(".md")] == text

    asyncio.run(run_turns())
    numbers, texts = zip(*get_sent_passages(conversation), strict=True)
    assert len(numbers) == len(set(numbers)) == len(set(texts)) > 3


@parametrize_agents(UNEDITED_AGENTS)
def test_passage_in_context_is_referenced_instead_of_resent(create_agent):
    conversation = create_agent(search_handbook, top_n=1).start_conversation()
    run_turn(conversation, PAY)
    ((number, text),) = parse_passages(conversation.last_output)
    assert text == POLICIES["pay"]
    assert f'[{number}] weight: 100%, source: "pay.md, page 4"' in conversation.last_output
    conversation.restart()
    run_turn(conversation, HOLIDAY, PAY)
    assert parse_references(conversation.last_output)[0] == number
    assert text not in conversation.last_output


def test_cleared_passage_is_resent_on_request_under_its_number():
    agent = LangChainAgent(search_handbook, middleware=[CLEAR_TOOL_OUTPUTS], top_n=1)
    conversation = agent.start_conversation()
    run_turn(conversation, PAY)
    (passage,) = parse_passages(conversation.last_output)
    run_turn(conversation, HOLIDAY, PAY)
    assert "pass its number in resend" in conversation.model_inputs[-2][-1][1]
    assert passage in parse_passages(conversation.last_output)
    assert "weight" not in conversation.last_output


def test_tool_message_that_was_edited_in_the_state_does_not_count_as_seen():
    conversation = LangChainAgent(search_handbook, top_n=1).start_conversation()
    run_turn(conversation, PAY)
    expected, graph = conversation.last_output, conversation.agent.graph
    message = graph.get_state(conversation.config).values["messages"][-2]
    truncated = message.model_copy(update={"content": expected[:30]})
    graph.update_state(conversation.config, {"messages": [truncated]})
    run_turn(conversation, PAY)
    assert conversation.model_inputs[-1][-2:] == [("assistant", ""), ("tool", expected)]


@pytest.mark.parametrize("memory_class", [ChatMemoryBuffer, Memory])
@pytest.mark.parametrize(("token_limit", "is_resent"), [(150, True), (10_000, False)])
def test_passage_is_resent_only_after_memory_evicts_it(memory_class, token_limit, is_resent):
    create_memory = partial(memory_class.from_defaults, token_limit=token_limit)
    conversation = LlamaIndexAgent(search_handbook, create_memory, top_n=1).start_conversation()

    async def run_turns():
        for query in (PAY, HOLIDAY, LAPTOP, LEAVE, "What does dental insurance cost?", PAY):
            await conversation.run_turn(query)

    asyncio.run(run_turns())
    assert (POLICIES["pay"] in conversation.last_output) == is_resent
    assert conversation.model_inputs[-1][-3] == ("user", json.dumps([[{"query": PAY}]]))


@parametrize_frameworks
def test_concurrent_conversations_of_two_tenants_share_nothing(create_agent):
    def search(query, tenant):
        return [
            (f"Salaries at {tenant} are paid on the 25th.", {"source": f"{tenant}/pay.md"}),
            ("Staff have 27 days of holiday.", {"source": f"{tenant}/holiday.md"}),
        ]

    agent = create_agent(search, top_n=1)
    conversations = [agent.start_conversation(tenant) for tenant in ["acme", "birch"] * 16]

    async def run_first_turn(conversation):
        citations, cited = await conversation.resolve_citations(
            await conversation.run_turn([PAY, HOLIDAY])
        )
        # No passage was withheld because another conversation had seen it.
        assert {metadata["source"] for _, metadata in cited.values()} == {
            f"{conversation.tenant}/{name}.md" for name in ("pay", "holiday")
        }
        return list(citations.documents)

    async def request_foreign_numbers(conversation, numbers):
        await conversation.run_turn([{"resend": numbers}])
        assert parse_passages(conversation.last_output) == []
        assert "Not stored in this conversation" in conversation.last_output
        citations, _ = await conversation.resolve_citations(str(numbers))
        assert citations.unknown == numbers

    async def run_conversations():
        numbers = await asyncio.gather(*map(run_first_turn, conversations))
        await asyncio.gather(
            *map(request_foreign_numbers, conversations, numbers[::-1], strict=True)
        )

    asyncio.run(run_conversations())
    for conversation in conversations:
        other_tenant = "birch" if conversation.tenant == "acme" else "acme"
        assert other_tenant not in str(conversation.model_inputs)


@parametrize_frameworks
def test_citations_are_resolved_renumbered_and_checked(create_agent):
    conversation = create_agent(search_handbook, top_n=2).start_conversation()
    run_turn(conversation, LEAVE)
    (first, _), (second, text) = parse_passages(conversation.last_output)
    answer = f"Yes[{second}]. No [{first}, {second}; 1][7]. Use `rows[0]`."
    citations, cited = asyncio.run(conversation.resolve_citations(answer))
    assert list(cited) == [second, first]
    assert cited[second][0] == text
    assert citations.unknown == [1, 7]
    assert citations.text == "Yes[1]. No [2, 1, ?][?]. Use `rows[0]`."


@parametrize_frameworks
def test_output_with_references_fits_max_tokens(create_agent):
    conversation = create_agent(search_handbook, max_tokens=200, top_n=8).start_conversation()
    for _ in range(3):
        run_turn(conversation, LEAVE)
        assert 60 < estimate_tokens(conversation.last_output) <= 200
    assert parse_references(conversation.last_output)


@parametrize_frameworks
def test_trimmed_excerpt_is_not_sent_twice(create_agent):
    text = POLICIES["pay"] + " The office has a garden with a small pond." * 30
    agent = create_agent(lambda query, tenant: [(text, {})], max_tokens=160, trim=True)
    conversation = agent.start_conversation()
    run_turn(conversation, PAY, PAY, PAY)
    outputs = [text for role, text in conversation.model_inputs[-1] if role == "tool"]
    passages = [passage for output in outputs for passage in parse_passages(output)]
    ((number, excerpt),) = passages
    assert excerpt.startswith(POLICIES["pay"])
    assert parse_references(outputs[-1]) == [number]


def test_colliding_numbers_never_resolve_to_the_wrong_passage():
    # Found by search. The test also pins the numbering, on which stored conversations depend.
    texts = ["Ferry 183 leaves at noon.", "Ferry 783 leaves at noon."]
    tool = lc.create_search_tool(RunnableLambda(lambda query: [Document(query)]))
    calls = [{"type": "tool_call", "name": "search", "id": t, "args": {"query": t}} for t in texts]
    messages = tool.batch(calls)  # Parallel calls cannot see each other's numbers.
    (number,) = {parse_passages(message.content)[0][0] for message in messages}
    assert lc.resolve_citations(f"[{number}]", messages).unknown == [number]
    conversation = LangChainAgent(lambda query, tenant: [(query, {})]).start_conversation()
    run_turn(conversation, *texts)
    assert {sent_number for sent_number, _ in get_sent_passages(conversation)} == {
        number,
        number + 1,
    }


def test_llama_index_tool_shows_only_visible_metadata_and_runs_synchronously():
    node = TextNode(
        text=POLICIES["pay"],
        metadata={"source": "pay.md", "team": "Payroll\n[1] x", "acl": "hr", "title": "Secret"},
        excluded_llm_metadata_keys=["acl", "title"],
        embedding=[0.5] * 384,
    )
    tool = li.create_search_tool(FunctionRetriever(lambda bundle: [node]))
    ctx = Context(LlamaIndexAgent(search_handbook).workflow)
    output = tool.call(query=PAY, ctx=ctx).content
    assert output.endswith(f'> {POLICIES["pay"]}\nmetadata: {{"team": "Payroll\\n[1] x"}}')
    assert "Secret" not in output
    ((number, _),) = parse_passages(output)
    cited = asyncio.run(li.resolve_citations(f"[{number}]", ctx)).documents[number]
    assert (cited.node_id, cited.metadata["acl"], cited.embedding) == (node.node_id, "hr", None)


def test_tool_schemas_expose_only_query_and_resend():
    langchain_tool = lc.create_search_tool(RunnableLambda(lambda query: []), "find", "Find it.")
    llama_index_tool = li.create_search_tool(FunctionRetriever(lambda b: []), "find", "Find it.")
    for schema in (
        convert_to_openai_tool(langchain_tool),
        llama_index_tool.metadata.to_openai_tool(),
    ):
        function = schema["function"]
        assert function["name"] == "find"
        assert function["description"].startswith("Find it. Cite a passage by its number")
        assert list(function["parameters"]["properties"]) == ["query", "resend"]


def test_template_without_a_number_is_rejected():
    compressor = lc.PonderaCompressor(style=PromptStyle(template="{text}"))
    retriever = lc.PonderaRetriever(retriever=RunnableLambda(lambda q: []), compressor=compressor)
    with pytest.raises(ValueError, match=r"needs \{number\}"):
        lc.create_search_tool(retriever)
