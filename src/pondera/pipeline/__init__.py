"""One query, from its checked input to its context. Start with `path.py`."""
