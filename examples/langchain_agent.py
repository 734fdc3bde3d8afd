"""A LangChain agent with pondera's search tool. Replace the scripted model with your chat model."""

import re

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from harbour import PASSAGES, QUESTION
from langchain_pondera import PonderaRetriever, create_search_tool, resolve_citations


class ScriptedModel(BaseChatModel):
    """Searches for the user's message, then cites the numbers in the result."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        last = messages[-1]
        if last.type == "tool":
            print(last.text, end="\n\n")
            reply = AIMessage("See " + "".join(re.findall(r"\[\d+\]", last.text)))
        else:
            call = {"name": "search", "args": {"query": last.text}, "id": str(len(messages))}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


# With a vector store: store.as_retriever(search_kwargs={"k": 50})
first_stage = RunnableLambda(lambda query: [Document(text) for text in PASSAGES])
tool = create_search_tool(
    PonderaRetriever(retriever=first_stage), description="Search the harbour guide."
)
agent = create_agent(ScriptedModel(), [tool], checkpointer=InMemorySaver())

for question in (QUESTION, "When was the Aldous Yard founded?"):
    state = agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})
    citations = resolve_citations(state["messages"][-1].text, state["messages"])
    print(citations.text)
    for number, document in enumerate(citations.documents.values(), start=1):
        print(f"  {number}. {document.page_content.splitlines()[0]}")
