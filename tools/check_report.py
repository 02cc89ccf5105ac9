"""Check `torchmem report` on a GPU against PyTorch and NVML, for each model that export_models.py wrote into DIR.

It fails if allocated or peak bytes differ from PyTorch's at any stage of the plain path, if 2% or more of NVML's figure
is unattributed at any stage of either path, or if a model is said to leak. Nothing else may use the GPU meanwhile.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MAX_UNATTRIBUTED = 0.02


def run(*command: object) -> Json:
    return json.loads(subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout)


def differences(ours: Json, theirs: Json) -> list[str]:
    stages = {stage["name"]: stage for stage in ours["stages"]}
    return [
        f"{want['name']}: {key} is {stages[want['name']][key]}, and PyTorch's is {want[key]}"
        for want in theirs["stages"]
        for key in ("allocated_bytes", "peak_bytes")
        if stages[want["name"]][key] != want[key]
    ]


def unattributed(stage: Json) -> float:
    if stage["process_bytes"] is None:
        sys.exit("NVML gives no figure for this process: is another process using the GPU?")
    return abs(stage["account"].get("unattributed", 0)) / max(stage["process_bytes"], 1)


def check(torchmem: Path, model: Path, peer: Json) -> list[str]:
    spec = "1x128:int64" if model.name.startswith("text_") else "1x3x224x224"
    faults = []
    for path, flags in {"plain": [], "managed": ["--managed"]}.items():
        report = run(torchmem, "report", model, "-i", spec, "--device", "cuda", "--iterations", 20, "--json", *flags)
        found = differences(report, peer) if path == "plain" else []
        worst = max(report["stages"], key=unattributed)
        if unattributed(worst) >= MAX_UNATTRIBUTED:
            found.append(f"{worst['name']}: {unattributed(worst):.2%} is unattributed")
        if leak := report["growth"]["bytes_per_call"]:
            found.append(f"it leaks {leak} bytes a call")
        print(
            f"{'FAIL' if found else 'ok':4} {model.stem:18} {path:7} peak {report['peak_bytes']:13,}"
            f"  at most {unattributed(worst):.2%} unattributed ({worst['name']})",
            flush=True,
        )
        faults += [f"{model.stem}, {path}: {fault}" for fault in found]
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("torchmem", type=Path, help="the binary")
    parser.add_argument("dir", metavar="DIR", type=Path)
    args = parser.parse_args()
    models = sorted(args.dir.glob("*.pt"))
    if not models:
        parser.error(f"{args.dir} has no .pt files")
    # PyTorch's figures are its process's own. Ours use the device's free memory, so our runs go one at a time.
    with ThreadPoolExecutor() as pool:
        peers = list(
            pool.map(lambda model: run(sys.executable, Path(__file__).with_name("report_peer.py"), model), models)
        )
    faults = [
        fault
        for model, peer in zip(models, peers, strict=True)
        for fault in check(args.torchmem.resolve(), model, peer)
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
