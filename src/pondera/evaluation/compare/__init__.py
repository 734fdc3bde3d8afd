"""Compare pondera with a user's reranker on the user's questions, without labels."""
