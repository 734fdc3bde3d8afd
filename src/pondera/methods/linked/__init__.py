"""The default method: its options, its search, and the signals that the search reads."""

from pondera.methods.linked.method import LinkedInfoMax

__all__ = ["LinkedInfoMax"]
