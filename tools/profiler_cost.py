"""Measure what torch.profiler, with memory and stacks, adds to a call of a benchmark model. Prints JSON.

It gives the profiler its best case: no CUDA activities, and no time for starting, stopping or reading the events.
"""

import argparse
import json
import statistics
import time

import torch

ROUNDS = 5


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a file of export_models.py")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--calls", type=int, default=10, help=f"in each of {ROUNDS} rounds")
    args = parser.parse_args()
    model = torch.jit.load(args.model, map_location=args.device)
    is_image = args.model.rpartition("/")[2].startswith("image_")
    x = torch.randn(1, 3, 224, 224) if is_image else torch.randint(0, 30000, (1, 128))

    def call() -> float:
        start = time.perf_counter()
        model(x.to(args.device)).cpu()
        return (time.perf_counter() - start) * 1e6

    for _ in range(5):
        call()
    plain: list[float] = []
    profiled: list[float] = []
    for _ in range(ROUNDS):
        plain += [call() for _ in range(args.calls)]
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True, with_stack=True):
            profiled += [call() for _ in range(args.calls)]
    print(json.dumps({"plain_us": statistics.median(plain), "profiled_us": statistics.median(profiled)}))


if __name__ == "__main__":
    main()
