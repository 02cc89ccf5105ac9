"""Compare a fleet's throughput through `torchmem serve` with its throughput in one process.

Run nothing beside it. The exit status is 1 if gRPC keeps less than its goal for any seed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from compare_fleet import export, output_of, write_requests
from fleet_scenarios import SCENARIOS

GOAL = 0.85
SIDES = {"local": [], "grpc": ["--over", "grpc"], "rest": ["--over", "rest"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenario", nargs="?", default="zipf", choices=SCENARIOS, help="of compare_fleet.py (default: %(default)s)")
    add("--seeds", metavar="SEED", type=int, nargs="+", default=[1, 2, 3])
    add("--requests", metavar="COUNT", type=int, help="for each seed")
    add("--models", metavar="DIR", type=Path, default=Path("build/fleet"))
    add("--torchmem", metavar="PATH", default="bin/torchmem")
    add("--json", metavar="FILE", type=Path, help="where to write every figure")
    args = parser.parse_args()

    scenario = SCENARIOS[args.scenario]
    setup = scenario.setup
    flags = ["--device", setup.device, "--dtype", setup.dtype, "--budget", f"{setup.budget_mib}MiB", *setup.flags]
    with tempfile.TemporaryDirectory() as folder:
        logs = [write_requests(Path(folder), (args.scenario, seed), args.requests) for seed in args.seeds]
        bench = [args.torchmem, "bench", "fleet", export(args.models, setup), *logs, "--clients", scenario.clients]
        runs = {
            side: [json.loads(line) for line in output_of(*bench, *flags, *over, "--json").splitlines()]
            for side, over in SIDES.items()
        }
    if args.json:
        args.json.write_text(json.dumps(runs, indent=2) + "\n")

    missed = False
    for i, seed in enumerate(args.seeds):
        local, grpc, rest = (runs[side][i]["per_second"] for side in SIDES)
        print(f"seed {seed}: {local:.1f} a second in process; gRPC keeps {grpc / local:.1%}, REST {rest / local:.1%}")
        missed |= grpc < GOAL * local
    if missed:
        sys.exit(f"gRPC must keep {GOAL:.0%}")


if __name__ == "__main__":
    main()
