"""A LangChain chain. The fake model echoes its prompt; replace it with your chat model."""

from langchain_core.documents import Document
from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

from harbour import PASSAGES, QUESTION
from langchain_pondera import PonderaCompressor, PonderaRetriever, format_documents

# With a vector store: store.as_retriever(search_kwargs={"k": 50})
first_stage = RunnableLambda(lambda query: [Document(text) for text in PASSAGES])
retriever = PonderaRetriever(retriever=first_stage, compressor=PonderaCompressor(top_n=2))
chain = (
    {"context": retriever | format_documents, "question": RunnablePassthrough()}
    | ChatPromptTemplate.from_template("{context}\n\nQuestion: {question}")
    | ParrotFakeChatModel()
    | StrOutputParser()
)
print(chain.invoke(QUESTION))
