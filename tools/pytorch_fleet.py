"""The peers: three ways to serve more TorchScript models than fit, in plain PyTorch, each under LRU.

reload   unload on eviction and load the file again: explicit model control in Triton or TorchServe.
offload  module.to("cpu") and module.to("cuda"): the usual advice.
pinned   one flat pinned copy a model, nothing copied on eviction, a copy stream, a stream a client.
         It replays no CUDA graphs, because its weights change address; graph_ceiling.py does.

    python3 tools/pytorch_fleet.py MODELS REQUESTS --strategy pinned --budget-mib 3072 --clients 8

REQUESTS has one tenant a line: the stem of a file in MODELS. The first tenth warms up, and all the rest
is timed, from host input to host output. Inputs rotate and every output is checked. The budget counts
weights alone, which favours the peer. `driver_mib` covers the whole device, so run nothing beside it.
On the CPU only `reload` applies, and `driver_mib` is resident memory.
"""

import argparse
import json
import os
import sys
import threading
import time
import warnings
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from fleet_inputs import add_flags, example_inputs, positive, read_requests
from torch.utils._pytree import tree_leaves

warnings.filterwarnings("ignore")
MIB = 1 << 20


Output = list[torch.Tensor]


def same(got: Output, want: Output, tolerance: float) -> bool:
    return all(
        g.shape == w.shape and (g.double() - w.double()).norm() <= tolerance * w.double().norm()
        for g, w in zip(got, want, strict=True)
    )


def used_bytes(device: str) -> int:
    if device == "cpu":
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    free, total = torch.cuda.mem_get_info()
    return total - free


class Reload:
    def __init__(self, path: Path, inputs: list[list[torch.Tensor]], device: str) -> None:
        self.path, self.device = path, device
        self.inputs = inputs if device == "cpu" else [[t.pin_memory() for t in call] for call in inputs]
        self.module = self.load()
        self.weights = [*self.module.parameters(), *self.module.buffers()]
        if self.weights and not any(t.device.type == device for t in self.weights):
            raise SystemExit(f"{path} was not saved from a GPU; export it with --device cuda")
        self.storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in self.weights}
        self.size = sum(s.nbytes() for s in self.storages.values())
        self.prepare()
        del self.weights, self.storages

    def load(self) -> Any:
        # Naming a GPU would move 0-dim constants to it, and make traced models synchronise on every call.
        return torch.jit.load(self.path, map_location="cpu" if self.device == "cpu" else None)

    def prepare(self) -> None:
        pass

    def restore(self) -> None:
        self.module = self.load()

    def evict(self) -> None:
        self.module = None
        torch.cuda.empty_cache()

    def call(self, variant: int) -> Output:
        output = self.module(*[t.to(self.device, non_blocking=True) for t in self.inputs[variant]])
        if isinstance(output, torch.Tensor):
            return [output.cpu()]
        return [t.cpu() for t in tree_leaves(output) if isinstance(t, torch.Tensor)]


class Offload(Reload):
    def restore(self) -> None:
        self.module.cuda()
        torch.cuda.current_stream().synchronize()

    def evict(self) -> None:
        self.module.cpu()


class Pinned(Reload):
    copier: torch.cuda.Stream

    def prepare(self) -> None:
        offsets, end = {}, 0
        for address, storage in self.storages.items():
            offsets[address], end = end, end + -(-storage.nbytes() // 512) * 512
        self.flat = torch.empty(end, dtype=torch.uint8, device="cuda")
        for address, storage in self.storages.items():
            self.flat.untyped_storage()[offsets[address] : offsets[address] + storage.nbytes()].copy_(storage)
        for t in self.weights:
            if (start := offsets.get(t.untyped_storage().data_ptr())) is not None:
                t.set_(
                    self.flat.untyped_storage(), start // t.element_size() + t.storage_offset(), t.size(), t.stride()
                )
        self.host = torch.empty(end, dtype=torch.uint8, pin_memory=True).copy_(self.flat)
        self.arrived = torch.cuda.Event()

    def restore(self) -> None:
        with torch.cuda.stream(self.copier):
            self.flat.untyped_storage().resize_(self.host.numel())
            self.flat.copy_(self.host, non_blocking=True)
            self.arrived.record()

    def evict(self) -> None:
        self.flat.untyped_storage().resize_(0)

    def call(self, variant: int) -> Output:
        self.arrived.wait()
        return super().call(variant)


class Fleet:
    def __init__(self, tenants: dict[str, Reload], budget: int) -> None:
        self.tenants, self.free = tenants, budget
        self.resident: OrderedDict[str, None] = OrderedDict()
        self.users: Counter[str] = Counter()
        self.changed = threading.Condition()
        self.moved = 0

    def admit(self, name: str) -> bool:
        if name in self.resident:
            return True
        size = self.tenants[name].size
        idle = [n for n in self.resident if not self.users[n]]
        if self.free + sum(self.tenants[n].size for n in idle) < size:
            return False
        while self.free < size:
            victim = idle.pop(0)
            del self.resident[victim]
            self.tenants[victim].evict()
            self.free += self.tenants[victim].size
        self.tenants[name].restore()
        self.resident[name] = None
        self.free -= size
        self.moved += size
        return True

    def call(self, name: str, variant: int) -> Output:
        with self.changed:
            self.changed.wait_for(lambda: self.admit(name))
            self.resident.move_to_end(name)
            self.users[name] += 1
        output = self.tenants[name].call(variant)
        with self.changed:
            self.users[name] -= 1
            self.changed.notify_all()
        return output


def replay(
    fleet: Fleet,
    requests: list[str],
    want: dict[str, list[Output]],
    pool: ThreadPoolExecutor,
    clients: int,
    tolerance: float,
) -> dict[str, float]:
    queue, start, moved = enumerate(requests), time.perf_counter(), fleet.moved

    @torch.no_grad()
    def client(_: int) -> list[tuple[float, Output, Output]]:
        calls = []
        for i, name in queue:
            sent, variant = time.perf_counter(), i % len(want[name])
            output = fleet.call(name, variant)
            calls.append((time.perf_counter() - sent, output, want[name][variant]))
        return calls

    calls = [call for part in pool.map(client, range(clients)) for call in part]
    elapsed = time.perf_counter() - start
    if not all(same(got, expected, tolerance) for _, got, expected in calls):
        raise SystemExit("wrong output")
    times = sorted(seconds for seconds, _, _ in calls)
    return {
        "requests": len(times),
        "per_second": round(len(times) / elapsed, 3),
        "p50_ms": round(times[len(times) // 2] * 1e3, 3),
        "p99_ms": round(times[len(times) * 99 // 100] * 1e3, 3),
        "moved_mib_per_request": round((fleet.moved - moved) / MIB / len(times), 3),
    }


STRATEGIES = {"reload": Reload, "offload": Offload, "pinned": Pinned}


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODELS", type=Path)
    parser.add_argument("requests", metavar="REQUESTS", type=Path, nargs="+")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--strategy", choices=STRATEGIES, help="default: pinned, or reload on the CPU")
    parser.add_argument("--budget-mib", type=positive, default=3072, help="default: 3072")
    parser.add_argument(
        "--clients",
        type=lambda text: [positive(n) for n in text.split(",")],
        default=[8],
        help="callers at once: one number, or one for each REQUESTS, as in 8,1 (default: 8)",
    )
    parser.add_argument("--tolerance", type=float, default=1e-2, help="an output's relative error (default: 0.01)")
    add_flags(parser)
    args = parser.parse_args()
    args.strategy = args.strategy or ("reload" if args.device == "cpu" else "pinned")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("this PyTorch finds no CUDA device; use --device cpu")
    if args.device == "cpu" and args.strategy != "reload":
        parser.error(f"{args.strategy} needs a GPU; use --strategy reload")
    if len(args.clients) == 1:
        args.clients *= len(args.requests)
    if len(args.clients) != len(args.requests):
        parser.error("give --clients one number, or one for each REQUESTS")
    return args


@torch.no_grad()
def main() -> None:
    args = parse_flags()
    workloads = [read_requests(path, args.models) for path in args.requests]
    if args.device == "cuda":
        Pinned.copier = torch.cuda.Stream()
    tenants, want = {}, {}
    for name in sorted({name for requests in workloads for name in requests}):
        inputs = example_inputs(name, args)
        tenant = tenants[name] = STRATEGIES[args.strategy](args.models / f"{name}.pt", inputs, args.device)
        if tenant.size > args.budget_mib * MIB:
            raise SystemExit(f"{name} has {tenant.size / MIB:.0f} MiB of weights, which is more than the budget")
        if args.dtype != "float32":  # Fusion starts after the first calls, and in 16 bits it rounds too differently.
            for _ in range(2):
                tenant.call(0)
        want[name] = [tenant.call(variant) for variant in range(len(tenant.inputs))]
        if same(want[name][0], want[name][1], args.tolerance):
            raise SystemExit(f"{name}: the check could not see a stale output")
        tenant.evict()

    # Runs with as many clients share threads and streams, each of which holds memory for good.
    own_stream = (lambda: torch.cuda.set_stream(torch.cuda.Stream())) if args.device == "cuda" else None
    pools = {clients: ThreadPoolExecutor(clients, initializer=own_stream) for clients in set(args.clients)}
    for i, (path, requests, clients) in enumerate(zip(args.requests, workloads, args.clients, strict=True), 1):
        print(f"[{i}/{len(workloads)}] {path.stem}", file=sys.stderr, flush=True)
        torch.cuda.empty_cache()
        fleet, warm_up = Fleet(tenants, args.budget_mib * MIB), len(requests) // 10
        if warm_up:
            replay(fleet, requests[:warm_up], want, pools[clients], clients, args.tolerance)
        figures = replay(fleet, requests[warm_up:], want, pools[clients], clients, args.tolerance)
        figures["driver_mib"] = used_bytes(args.device) // MIB
        print(json.dumps({"strategy": args.strategy, "workload": path.stem, "clients": clients, **figures}), flush=True)
        for name in fleet.resident:
            tenants[name].evict()


if __name__ == "__main__":
    main()
