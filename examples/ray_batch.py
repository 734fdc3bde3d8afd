"""Select for a large file of queries on Ray Data. It requires `pip install 'ray[data]'`.

    python examples/ray_batch.py QUERIES.jsonl OUTPUT_DIRECTORY

Each line has a "query" and its "passages". The selector is pickled to the workers, and each
worker loads the models once. The output rows are unordered.
"""

import json
import sys

import ray

from pondera import ContextSelector, format_context

selector = ContextSelector(top_n=2)


def read_rows(file):
    # Ray's own JSON reader infers types, and would parse the query "404" as a number.
    records = map(json.loads, filter(bytes.strip, file["bytes"].splitlines()))
    return [{"query": str(row["query"]), "passages": row["passages"]} for row in records]


def add_context(batch):
    contexts = selector.select_many(list(batch["query"]), list(batch["passages"]))
    return {"query": batch["query"], "context": list(map(format_context, contexts))}


if __name__ == "__main__":
    input_file, output_directory = sys.argv[1:]
    rows = ray.data.read_binary_files(input_file).flat_map(read_rows)
    rows = rows.repartition(target_num_rows_per_block=64)
    rows.map_batches(add_context, batch_size=16).write_json(output_directory)
