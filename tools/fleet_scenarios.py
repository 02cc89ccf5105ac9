"""The scenarios that compare_fleet.py runs, and what torchmem must reach in each."""

import operator
from dataclasses import dataclass
from typing import Any

from fleet_requests import ARCHITECTURES

Json = dict[str, Any]


@dataclass(frozen=True)
class Setup:
    """What is fixed for the life of a process. Scenarios of one setup load their models once."""

    device: str = "cuda"
    dtype: str = "float32"
    architectures: tuple[str, ...] = ARCHITECTURES
    budget_mib: int = 3072
    flags: tuple[str, ...] = ()  # for both sides
    our_flags: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ("peer",)


@dataclass(frozen=True)
class Goal:
    """A bound on the ratio of one of torchmem's figures to another side's."""

    figure: str
    relation: str
    bound: float
    side: str = "peer"

    def judge(self, sides: dict[str, Json]) -> Json:
        ours = sides["torchmem"][self.figure]
        theirs = sides["torchmem"]["per_second"] if self.side == "before" else sides[self.side][self.figure]
        holds = {">=": operator.ge, "<=": operator.le, "<": operator.lt}[self.relation]
        return {
            "figure": self.figure,
            "ours": ours,
            "against": self.side,
            "theirs": theirs,
            "ratio": ours / theirs,
            "goal": f"{self.relation} {self.bound}",
            "pass": holds(ours / theirs, self.bound),
        }


@dataclass(frozen=True)
class Scenario:
    about: str
    goals: tuple[Goal, ...]
    setup: Setup = Setup()
    order: str = "zipf"
    clients: int = 8
    requests: int = 3000


TWICE, NO_WORSE = Goal("per_second", ">=", 2), Goal("per_second", ">=", 1)
CPU = Setup("cpu", architectures=("image_mobilenet_v3", "image_resnet50", "text_lstm"), budget_mib=600)

# Each of these is zipf with one technique switched off, and has no goal.
WITHOUT = {
    "cost-policy": ("--policy", "lru"),
    "lanes": ("--lanes", "1"),
    **{
        name: ("--without", name)
        for name in ("partial-eviction", "host-tables", "compression", "overtaking", "sharing", "kernels", "replay")
    },
}

# They run in this order. Memory is judged first, before other runs in the process can add to either side's.
SCENARIOS = {
    "zipf": Scenario("12 GB of weights in 3 GiB", (TWICE, Goal("p99_ms", "<=", 1), Goal("driver_mib", "<", 1))),
    "uniform": Scenario("every tenant as likely as any other", (NO_WORSE,), order="uniform", requests=1000),
    "round-robin": Scenario("the tenants in turn", (NO_WORSE,), order="round-robin", requests=1000),
    "one-client": Scenario("zipf from one client", (TWICE,), clients=1),
    "resident": Scenario(
        "room for all weights; also against graph_ceiling.py",
        (TWICE, Goal("per_second", ">=", 0.9, "graphs")),
        Setup(budget_mib=20480, rivals=("peer", "graphs")),
    ),
    "batch-32": Scenario("32 samples a call", (NO_WORSE,), Setup(flags=("--batch", "32")), requests=600),
    "float16": Scenario("half-precision models", (NO_WORSE,), Setup(dtype="float16")),
    "text-lengths": Scenario(
        "16 to 128 tokens, changing on every call", (NO_WORSE,), Setup(flags=("--text-lengths", "16-128"))
    ),
    "burst": Scenario(
        "batch 1, before and after a burst at batch 32",
        (Goal("after_burst_per_second", ">=", 0.9, "before"),),
        Setup(flags=("--burst", "32"), rivals=()),
        requests=2000,
    ),
    **{
        f"no-{name}": Scenario(f"zipf with {' '.join(flags)}", (), Setup(our_flags=flags, rivals=()))
        for name, flags in WITHOUT.items()
    },
    "cpu": Scenario("three architectures in 600 MiB, against reloading", (TWICE,), CPU, requests=600),
    "cpu-one-client": Scenario("cpu from one client", (TWICE,), CPU, clients=1, requests=600),
}
