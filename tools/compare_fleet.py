"""Compare `torchmem bench fleet` with plain PyTorch, and judge each ratio against its goal.

It exports the models that are missing, makes the requests, and runs one side after the other. The peer is `pinned` of
pytorch_fleet.py on a GPU, and `reload` on the CPU. Run nothing beside it. The exit status is 1 if a goal is missed or a
side fails. To give both sides one libtorch, run `torchmem setup` with this Python's PyTorch; the versions are printed.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fleet_requests import COPIES, requests, tenants_of
from fleet_scenarios import SCENARIOS, Json, Setup

ROW = "{:19} {:>5} {:23} {:>9} {:>9} {:7} {:>6} {:7} {}"
Run = tuple[str, int]  # a scenario and a seed


def tool(name: str) -> list[object]:
    return [sys.executable, Path(__file__).with_name(f"{name}.py")]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    print("+", shlex.join(words), file=sys.stderr, flush=True)
    output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output, end="", file=sys.stderr, flush=True)
    return output


def export(root: Path, setup: Setup) -> Path:
    """Tracing bakes the device into a model, so each device has a folder of its own."""
    folder = root / f"{setup.device}-{setup.dtype}"
    missing = [
        name for name in setup.architectures if not all((folder / f"{t}.pt").is_file() for t in tenants_of([name]))
    ]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as fresh:  # An interrupted export must leave no half of a file.
            flags = ["--device", setup.device, "--dtype", setup.dtype, "--only", *missing]
            output_of(*tool("export_models"), fresh, COPIES, *flags)
            for file in Path(fresh).iterdir():
                file.replace(folder / file.name)
    return folder


def write_requests(folder: Path, run: Run, count: int | None) -> Path:
    name, seed = run
    scenario, path = SCENARIOS[name], folder / f"{name}-{seed}.txt"
    tenants = requests(seed, count or scenario.requests, scenario.order, scenario.setup.architectures)
    path.write_text("".join(f"{tenant}\n" for tenant in tenants))
    return path


def measure(setup: Setup, runs: list[Run], args: argparse.Namespace) -> list[Json]:
    """Start each side once for all the runs."""
    models = export(args.models, setup)
    clients = ",".join(str(SCENARIOS[name].clients) for name, _ in runs)
    shared = ["--device", setup.device, "--dtype", setup.dtype, "--clients", clients, "--tolerance", args.tolerance]
    shared += setup.flags
    ours = ["--budget", f"{setup.budget_mib}MiB", "--json", *setup.our_flags, *shlex.split(args.flags)]
    if "graphs" in setup.rivals:
        ours += ["--lanes", str(args.streams)]
    with tempfile.TemporaryDirectory() as folder:
        operands = [models, *(write_requests(Path(folder), run, args.counts[run[0]]) for run in runs)]
        commands = {
            "torchmem": [args.torchmem, "bench", "fleet", *operands, *shared, *ours],
            "peer": [*tool("pytorch_fleet"), *operands, *shared, "--budget-mib", setup.budget_mib],
            "graphs": [*tool("graph_ceiling"), *operands, "--streams", args.streams],
        }
        lines = {side: output_of(*commands[side]).splitlines() for side in ("torchmem", *setup.rivals)}
    results = []
    for i, (name, seed) in enumerate(runs):
        sides = {side: json.loads(figures[i]) for side, figures in lines.items()}
        results.append(
            {"scenario": name, "seed": seed, **sides, "goals": [g.judge(sides) for g in SCENARIOS[name].goals]}
        )
    return results


def print_rows(results: list[Json]) -> None:
    print(ROW.format("scenario", "seed", "figure", "torchmem", "against", "", "ratio", "goal", "").rstrip())
    for result in results:
        for figure in () if result["goals"] else ("per_second", "moved_mib_per_request"):
            ours = f"{result['torchmem'][figure]:.1f}"
            print(ROW.format(result["scenario"], result["seed"], figure, ours, *[""] * 5).rstrip())
        for g in result["goals"]:
            figures = f"{g['ours']:.1f}", f"{g['theirs']:.1f}", g["against"], f"{g['ratio']:.2f}", g["goal"]
            print(
                ROW.format(result["scenario"], result["seed"], g["figure"], *figures, "pass" if g["pass"] else "MISS")
            )


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:19} {each.about}" for name, each in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "scenarios",
        metavar="SCENARIO",
        nargs="*",
        help="NAME, or NAME:REQUESTS (default: all that this machine can run)",
    )
    add("--seeds", metavar="SEED", type=int, nargs="+", default=[1, 2, 3], help="default: 1 2 3")
    add("--requests", metavar="COUNT", type=int, help="for each seed (default: 600 to 3000, by scenario)")
    add("--models", metavar="DIR", type=Path, default=Path("build/fleet"), help="up to 22 GB (default: %(default)s)")
    add("--torchmem", metavar="PATH", default="bin/torchmem", help="default: %(default)s")
    add("--flags", default="", help="more for torchmem, as in --flags='--without replay'")
    add("--streams", type=int, default=8, help="in `resident`, both torchmem's lanes and the graphs' (default: 8)")
    add("--tolerance", type=float, default=1e-2, help="an output's relative error, on both sides (default: 0.01)")
    add("--json", metavar="FILE", type=Path, help="where to write every figure")
    args = parser.parse_args()
    given = [text.partition(":") for text in args.scenarios]
    if wrong := [count for _, colon, count in given if colon and not count.isdecimal()]:
        parser.error(f"{wrong[0]!r} is not a number of requests")
    args.scenarios = [name for name, _, _ in given]
    args.counts = dict.fromkeys(SCENARIOS, args.requests) | {name: int(count) for name, _, count in given if count}
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(SCENARIOS)}")
    if args.streams < 1 or any(count is not None and count < 10 for count in args.counts.values()):
        parser.error("give at least 1 stream and 10 requests")
    if not shutil.which(args.torchmem):
        parser.error(f"{args.torchmem} is not a program; run `make`, or give --torchmem")
    return args


def main() -> None:
    args = parse_flags()
    probe = "import json, torch; print(json.dumps([torch.__version__, torch.cuda.is_available()]))"
    pytorch, has_gpu = json.loads(output_of(sys.executable, "-c", probe))  # Here, PyTorch would hold memory throughout.
    runnable = [name for name, each in SCENARIOS.items() if has_gpu or each.setup.device == "cpu"]
    if refused := [name for name in args.scenarios if name not in runnable]:
        sys.exit(f"{refused[0]} needs a GPU, and this PyTorch finds none")
    groups: dict[Setup, list[Run]] = {}
    for name in runnable:
        if name in (args.scenarios or runnable):
            groups.setdefault(SCENARIOS[name].setup, []).extend((name, seed) for seed in args.seeds)

    libtorch = json.loads(output_of(args.torchmem, "setup", "--json"))["libtorch"]
    report: Json = {"pytorch": pytorch, "libtorch": libtorch, "flags": args.flags, "runs": [], "failed": []}
    for setup, runs in groups.items():
        try:
            report["runs"] += measure(setup, runs, args)
        except subprocess.CalledProcessError:
            report["failed"] += dict.fromkeys(name for name, _ in runs)
        if args.json:
            args.json.write_text(json.dumps(report, indent=2) + "\n")
    print(f"torchmem on libtorch {libtorch}; the others on PyTorch {pytorch}\n")
    print_rows(report["runs"])
    if report["failed"]:
        sys.exit(f"failed, for the cause given above: {', '.join(report['failed'])}")
    sys.exit(not all(goal["pass"] for run in report["runs"] for goal in run["goals"]))


if __name__ == "__main__":
    main()
