"""Take a model through the stages of `torchmem report` in PyTorch, and print its memory_stats() as JSON.

Models named text_* take 1x128 int64 ids, and all others 1x3x224x224 float32.
"""

import argparse
import gc
import json
from pathlib import Path

import torch


def measure(path: Path) -> list[dict[str, object]]:
    stages: list[dict[str, object]] = []

    def end(name: str) -> None:
        torch.cuda.synchronize()
        stats = torch.cuda.memory_stats()
        stages.append(
            {
                "name": name,
                "allocated_bytes": stats["allocated_bytes.all.current"],
                "peak_bytes": stats["allocated_bytes.all.peak"],
                "reserved_bytes": stats["reserved_bytes.all.current"],
            }
        )
        torch.cuda.reset_peak_memory_stats()

    end("context")
    # map_location="cuda" would also move the 0-dim constants of traced shape arithmetic, of which BERT has one.
    model = torch.jit.load(path).cuda().eval()
    end("load")
    x = (torch.randint(0, 100, (1, 128)) if path.name.startswith("text_") else torch.randn(1, 3, 224, 224)).cuda()
    end("inputs")
    for call in (1, 2, 3):
        y = None
        with torch.no_grad():
            y = model(x)
        end(f"call {call}")
    del y
    end("outputs freed")
    torch.cuda.empty_cache()
    end("emptyCache")
    del model, x
    gc.collect()
    end("unload")
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    end("release")
    return stages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    print(json.dumps({"stages": measure(parser.parse_args().model)}, indent=2))
