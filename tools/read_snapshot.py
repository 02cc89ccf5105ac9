"""Read a snapshot with PyTorch's own torch/cuda/_memory_viz.py, and print what it made of it as JSON.

The tests of manager/report/format use this. It exits with status 3 if this Python has no torch.
"""

import argparse
import importlib.util
import json
import pickle
import pickletools
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    path = parser.parse_args().snapshot
    torch = importlib.util.find_spec("torch")  # The viewer stands alone, and importing torch is slow.
    if torch is None or torch.origin is None:
        sys.exit(3)
    viewer = Path(torch.origin).parent / "cuda" / "_memory_viz.py"

    def run(*args: str | Path) -> str:
        return subprocess.check_output([sys.executable, viewer, *args], encoding="utf-8")

    raw = path.read_bytes()
    snapshot = pickle.loads(raw)
    result = {
        "snapshot": snapshot,
        "opcodes": sorted({opcode.name for opcode, _, _ in pickletools.genops(raw)}),
        "stats": run("stats", path),
        "trace": run("trace", path),
    }
    with tempfile.TemporaryDirectory() as folder:
        for plot in ("trace_plot", "segment_plot"):
            run(plot, path, "--output", Path(folder, plot))
            result[plot] = Path(folder, plot).read_text()
    # As commands, these two download flamegraph.pl. Take the text that they would give it.
    functions = runpy.run_path(str(viewer))
    for graph in ("memory", "segments"):
        result[graph] = functions[graph](snapshot, format_flamegraph=str)
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
