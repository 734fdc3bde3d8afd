"""Scorers and embedders: protocols, loading, inference engines and caches."""
