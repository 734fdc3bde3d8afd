"""The numerical core of Murari Ambati's JKO-RAG, as functions on arrays."""
