"""The versioned JSON formats of settings and adapters. This package is imported lazily."""
