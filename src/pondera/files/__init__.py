"""Read users' documents as chunks, and their question files."""
