"""A LlamaIndex query engine. The mock model echoes its prompt; replace it with your LLM."""

from llama_index.core import SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.schema import TextNode

from harbour import PASSAGES, QUESTION
from llama_index_pondera import PonderaPostprocessor, qa_template

# With a VectorStoreIndex, also pass similarity_top_k=50.
engine = SummaryIndex([TextNode(text=text) for text in PASSAGES]).as_query_engine(
    llm=MockLLM(),
    node_postprocessors=[PonderaPostprocessor(top_n=2)],
    text_qa_template=qa_template(),
)
print(engine.query(QUESTION))
