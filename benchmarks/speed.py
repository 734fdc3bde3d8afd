"""pondera against tuned int8 rerankers, in turn on the same pools, with empty caches."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from llama_index.core.schema import NodeWithScore, TextNode

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from peers import OPENVINO_CONVOLUTIONS, OWN_ENGINE, STOCK, create_int8_peers, cross_encoder
from pondera import ContextSelector
from pondera.evaluation import load_cases
from pondera.models.loading import DEFAULT_SCORER
from sets import build_documents, build_metadata, print_means
from timing import measure_seconds, resize_pools

DATASETS = ("qasper", "codebases", "hotpotqa", "trec-dl21", "scifact")
QUERY_COUNTS = {5: 12, 20: 6, 50: 6, 200: 1}  # for each pool size and dataset
OPTIONS = {"top_n": 5, "device": "cpu"}
START_UP_SCRIPTS = {
    "pondera": "from pondera import ContextSelector; ContextSelector(top_n=5).select(query, texts)",
    STOCK: "from sentence_transformers import CrossEncoder; "
    f"CrossEncoder({DEFAULT_SCORER!r}).rank(query, texts)",
}


def load_pools(data: Path, name: str, size: int, query_count: int):
    """Every fourth question, since adjacent ones are often about one document."""
    cases = [case for case in load_cases(data / name) if len(case.texts) >= min(size, 30)]
    return resize_pools(cases[::4], size, query_count)


def compare_peers(data: Path, peers: dict, sizes: list[int]) -> None:
    """Each peer's total time over pondera's, through LangChain."""
    compressor = PonderaCompressor(**OPTIONS)
    compressor.warm_up()
    for size in sizes:
        ratios = defaultdict(list)
        for name in DATASETS:
            seconds = defaultdict(list)
            for case in load_pools(data, name, size, QUERY_COUNTS[size]):
                for label, peer in peers.items():
                    seconds[label].append(measure_seconds(peer, case.query, case.texts))
                arguments = (build_documents(case), case.query)
                seconds["pondera"].append(
                    measure_seconds(compressor.compress_documents, *arguments)
                )
            for label in peers:
                ratios[label].append(sum(seconds[label]) / sum(seconds["pondera"]))
            last_ratios = {label: values[-1] for label, values in ratios.items()}
            print_means(f"{size}, {name}", seconds=seconds["pondera"], **last_ratios)
        means = {label: np.exp(np.log(values).mean()) for label, values in ratios.items()}
        print_means(f"{size}, geometric mean", **means)


def compare_interfaces(data: Path, peers: dict, sizes: list[int]) -> None:
    """One peer's total time over that of each interface, on one pool of each dataset."""
    selector = ContextSelector(**OPTIONS)
    compressor, postprocessor = PonderaCompressor(**OPTIONS), PonderaPostprocessor(**OPTIONS)
    peer_name = OPENVINO_CONVOLUTIONS if OPENVINO_CONVOLUTIONS in peers else OWN_ENGINE

    async def select_concurrently(cases):
        await asyncio.gather(*(selector.aselect(case.query, case.texts) for case in cases))

    interfaces = {
        "select": lambda cases: [selector.select(case.query, case.texts) for case in cases],
        "aselect": lambda cases: asyncio.run(select_concurrently(cases)),
        "select_many": lambda cases: selector.select_many(
            *zip(*((c.query, c.texts) for c in cases), strict=True)
        ),
        "LangChain": lambda cases: [
            compressor.compress_documents(build_documents(case), case.query) for case in cases
        ],
        "LlamaIndex": lambda cases: [
            postprocessor.postprocess_nodes(build_nodes(case), query_str=case.query)
            for case in cases
        ],
    }

    def run_peer(cases):
        return [peers[peer_name](case.query, case.texts) for case in cases]

    for size in sizes:
        names = DATASETS if size < 200 else DATASETS[1:3]
        cases = [
            case for name in names for case in load_pools(data, name, size, 1 + 2 * (size == 5))
        ]
        interfaces["select"](cases[:1])
        peer_seconds = measure_seconds(run_peer, cases)
        ratios = {
            name: peer_seconds / measure_seconds(run, cases) for name, run in interfaces.items()
        }
        print_means(f"{size}, against {peer_name}", **ratios)


def build_nodes(case) -> list[NodeWithScore]:
    pairs = zip(case.texts, build_metadata(case), strict=True)
    return [NodeWithScore(node=TextNode(text=text, metadata=metadata)) for text, metadata in pairs]


def measure_overhead(data: Path, peers: dict, sizes: list[int]) -> None:
    """The milliseconds outside the models, at 50 passages."""
    selector, contexts = ContextSelector(**OPTIONS), []

    def select(case):
        contexts.append(selector.select(case.query, case.texts, metadata=build_metadata(case)))

    for name in DATASETS:
        for case in load_pools(data, name, 50, 6):
            measure_seconds(select, case)
        milliseconds = {
            stage: np.median([1000 * context.seconds.get(stage, 0) for context in contexts])
            for stage in ("selecting", "prefiltering", "scoring", "embedding")
        }
        print_means(name, **milliseconds)
        contexts.clear()


def measure_start_up(data: Path, peers: dict, sizes: list[int]) -> None:
    """A new process up to its first result, and the command line at each size. Linux only."""
    (case,) = load_pools(data, "hotpotqa", 50, 1)
    print_peak = "print(next(l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l))"
    for name, code in START_UP_SCRIPTS.items():
        script = f"import json, sys; query, texts = json.load(sys.stdin); {code}; {print_peak}"
        outputs = []

        def run(script=script, outputs=outputs):
            payload = json.dumps([case.query, case.texts]).encode()
            outputs.append(subprocess.check_output([sys.executable, "-c", script], input=payload))

        print_means(name, seconds=measure_seconds(run), peak_megabytes=int(outputs[0]) / 1024)
    for size in sizes:
        (case,) = load_pools(data, "hotpotqa", size, 1)
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            print(*map(json.dumps, case.texts), sep="\n", file=file, flush=True)
            command = [Path(sys.executable).with_name("pondera"), "select", case.query, file.name]
            print_means(
                f"pondera select, {size}",
                seconds=measure_seconds(partial(subprocess.check_output, command)),
            )


SECTIONS = {
    "peers": compare_peers,
    "interfaces": compare_interfaces,
    "overhead": measure_overhead,
    "start_up": measure_start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--sizes", nargs="+", type=int, choices=QUERY_COUNTS, default=list(QUERY_COUNTS)
    )
    parser.add_argument("--stock", action="store_true", help="add CrossEncoder, which is slow")
    arguments = parser.parse_args()
    (calibration,) = load_cases(arguments.data / "hotpotqa", split="dev", limit=1)
    peers = create_int8_peers(calibration) | ({STOCK: cross_encoder()} if arguments.stock else {})
    for peer in peers.values():
        peer(calibration.query, calibration.texts[:4])
    for name in arguments.only:
        print(f"\n== {name}", flush=True)
        SECTIONS[name](arguments.data, peers, arguments.sizes)


if __name__ == "__main__":
    main()
