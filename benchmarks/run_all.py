"""Every benchmark behind the manual's figures, in turn. Run nothing else beside it.

Two peers need the openvino package. Model outputs are cached, so a second run is faster.
"""

import argparse
import subprocess
import sys
from pathlib import Path

DIRECTORY = Path(__file__).parent
WITHOUT_DATA = ("load", "memory")
BENCHMARKS = (
    *WITHOUT_DATA,
    "speed",
    "solvers",
    "model_sizes",
    "file_formats",
    "architectures",
    "generation_speed",
    "server",
    "reranker",
    "quality",
    "typed",
    "chat",
    "versions",
    "questions",
    "agents",
    "languages",
    "trimming",
    "papers",
    "verdicts",
    "answers",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    arguments, failed_names = parser.parse_args(), []
    for name in arguments.only:
        print(f"\n#### {name}", flush=True)
        command = [sys.executable, DIRECTORY / f"{name}.py"]
        command += [] if name in WITHOUT_DATA else [arguments.data.resolve()]
        if subprocess.run(command, cwd=DIRECTORY.parent).returncode:
            failed_names.append(name)
    sys.exit(f"Failed: {', '.join(failed_names)}." if failed_names else 0)


if __name__ == "__main__":
    main()
