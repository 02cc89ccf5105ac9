"""Measure what torch.profiler, with memory and stacks, adds to a call of each benchmark model. Prints JSON.

It gives the profiler its best case: no CUDA activities, and no time for starting, stopping or reading the events.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch

ROUNDS, CALLS, WARM_UP = 3, 7, 5


@torch.no_grad()
def added_microseconds(path: Path, device: str) -> float:
    """Return the median call under the profiler less the median without, from host input to host output."""
    model = torch.jit.load(path, map_location=device)
    x = torch.randn(1, 3, 224, 224) if path.name.startswith("image_") else torch.randint(0, 30000, (1, 128))

    def call() -> float:
        start = time.perf_counter()
        model(x.to(device)).cpu()
        return (time.perf_counter() - start) * 1e6

    for _ in range(WARM_UP):
        call()
    plain: list[float] = []
    profiled: list[float] = []
    for _ in range(ROUNDS):
        plain += [call() for _ in range(CALLS)]
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True, with_stack=True):
            profiled += [call() for _ in range(CALLS)]
    return statistics.median(profiled) - statistics.median(plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files of export_models.py")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    print(json.dumps({path.stem: added_microseconds(path, args.device) for path in args.models}))


if __name__ == "__main__":
    main()
