"""Process-wide state, which is reset after a fork: caches, threads and locks."""
