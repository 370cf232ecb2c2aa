"""python -m benchmarks [--small] [CASE]...: each feature beside a plain baseline, as a Markdown table."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import growth, harness, maps, memory, networks, retrieval, rover, training
from cvgl.utils.console import stderr

CASES = [
    retrieval.commands,
    retrieval.scanning,
    networks.feeding,
    networks.evaluation,
    networks.int8,
    retrieval.scoring,
    retrieval.vigor,
    retrieval.reranking,
    retrieval.clustering,
    training.training,
    memory.card,
    rover.warg,
    rover.rough,
    maps.indexing,
    maps.faiss,
    growth.collapse,
    growth.bootstrap,
    growth.page,
    growth.many_files,
]

if __name__ == "__main__":
    by_name = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(by_name))
    parser.add_argument("--small", action="store_true", help="small inputs in place of full-size ones")
    arguments = parser.parse_args()
    stderr.quiet = True
    harness.header()
    for case in [by_name[name] for name in arguments.cases] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CVGL_CACHE"] = f"{folder}/cache"
            case(Path(folder), not arguments.small)
