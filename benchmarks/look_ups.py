"""Pools of similar rows, in which one code or version is asked for."""

import numpy as np

_LOOK_UPS = {
    "fields": (
        "What is the price of {}?",
        "sku: {}, item: hinge, price: {}.50, stock: {}",
        "KX-{0}-B",
    ),
    "table": ("How many of {} are in stock?", "| part | price | stock |\n| {} | {} | {} |", "P{0}"),
    "JSON": (
        "What is the total of order {}?",
        '{{"order": "{}", "total": {}, "items": {}}}',
        "{0}",
    ),
    "errors": ("What does error {} mean?", "Error {}: door latch {} is open on unit {}.", "E-{0}"),
    "versions": (
        "What is the default timeout in version {}?",
        "In version {} the default timeout is {} seconds.",
        "{1}.{2}.{3}",
    ),
}


def generate_similar_rows(seed: int) -> dict[str, tuple[str, list[str], int]]:
    """For each format, a query, 40 similar rows, and the one whose code or version is asked for."""
    generator, pools = np.random.default_rng(seed), {}
    for name, (query, row, key) in _LOOK_UPS.items():
        numbers = generator.choice(64, 40, replace=False).tolist()
        keys = [key.format(1000 + n, n // 16 + 1, n // 4 % 4, n % 4) for n in numbers]
        rows = [row.format(row_key, *generator.integers(10, 99, 2)) for row_key in keys]
        expected_index = int(generator.integers(len(keys)))
        pools[name] = query.format(keys[expected_index]), rows, expected_index
    return pools
