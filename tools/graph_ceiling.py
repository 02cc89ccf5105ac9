"""A fleet's ceiling on a GPU: graphs captured by hand, replayed on several streams, with nothing copied in or out.

Each stream has one activation pool that all of its graphs share. One tenant of each architecture stands for all of
them. As in pytorch_fleet.py, the first tenth of each REQUESTS is not timed. It prints a line of JSON for each run.
"""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

import torch
from fleet_inputs import positive, read_requests


def architecture(tenant: str) -> str:
    name, _, copy = tenant.rpartition(".")
    return name if copy.isdecimal() else tenant


class Lane:
    def __init__(
        self, models: dict[str, torch.nn.Module], inputs: dict[str, torch.Tensor], want: dict[str, torch.Tensor]
    ) -> None:
        self.stream, self.done, pool = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.graph_pool_handle()
        self.graphs, self.outputs = {}, {}
        for name, model in models.items():
            with torch.cuda.stream(self.stream):
                model(inputs[name])
            self.graphs[name], self.outputs[name] = torch.cuda.CUDAGraph(), torch.empty_like(want[name])
            with torch.cuda.graph(self.graphs[name], pool=pool, stream=self.stream):
                self.outputs[name].copy_(model(inputs[name]))


def replay(lanes: list[Lane], requests: list[str], want: dict[str, torch.Tensor]) -> float:
    """Give the requests a second, with each sent to the first lane that is free."""
    for each in lanes:
        for output in each.outputs.values():
            output.zero_()
    used = set()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for name in requests:
        while (lane := next((each for each in lanes if each.done.query()), None)) is None:
            pass
        with torch.cuda.stream(lane.stream):
            lane.graphs[name].replay()
            lane.done.record()
        used.add((lane, name))
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    for each, name in used:
        if not (each.outputs[name] - want[name]).norm() < 1e-2 * want[name].norm():
            raise SystemExit(f"wrong output from {name}")
    return len(requests) / elapsed


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODELS", type=Path, help="float32 models from export_models.py")
    parser.add_argument("requests", metavar="REQUESTS", type=Path, nargs="+")
    parser.add_argument("--streams", type=positive, nargs="+", default=[1, 2, 4, 8], help="default: 1 2 4 8")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this PyTorch finds no CUDA device")
    warnings.filterwarnings("ignore")
    torch._C._set_graph_executor_optimize(False)

    workloads = [read_requests(path, args.models) for path in args.requests]
    tenants = {architecture(name): name for requests in workloads for name in requests}
    models = {name: torch.jit.load(args.models / f"{tenant}.pt") for name, tenant in tenants.items()}
    image, tokens = torch.randn(1, 3, 224, 224, device="cuda"), torch.randint(0, 30000, (1, 128), device="cuda")
    inputs = {name: image if name.startswith("image_") else tokens for name in models}
    want = {name: model(inputs[name]) for name, model in models.items()}
    torch.cuda.empty_cache()
    lanes = [Lane(models, inputs, want) for _ in range(max(args.streams))]

    for i, (path, requests) in enumerate(zip(args.requests, workloads, strict=True), 1):
        print(f"[{i}/{len(workloads)}] {path.stem}", file=sys.stderr, flush=True)
        names, warm_up = [architecture(name) for name in requests], len(requests) // 10
        for streams in args.streams:
            replay(lanes[:streams], names[:warm_up], want)
            rate = replay(lanes[:streams], names[warm_up:], want)
            figures = {"streams": streams, "requests": len(names) - warm_up, "per_second": round(rate, 3)}
            print(json.dumps({"strategy": "graphs", "workload": path.stem, **figures}), flush=True)


if __name__ == "__main__":
    main()
