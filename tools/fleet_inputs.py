"""The requests and rotating inputs of a fleet, with the flags and the shapes of `torchmem bench fleet`."""

import argparse
import re
from pathlib import Path

import torch

VARIANTS = 4
IMAGE_SCALES = (0.7, 0.85, 1.0, 1.15)
MAX_TEXT_LENGTH = 4096
LENGTH_STRIDE = 7919  # A prime past MAX_TEXT_LENGTH, so stepping by it meets each length once.

Spec = tuple[list[int], torch.dtype, int]


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def text_lengths(text: str) -> list[int]:
    match = re.fullmatch(r"(\d+)-(\d+)", text)
    if not match or not 1 <= int(match[1]) < int(match[2]) <= MAX_TEXT_LENGTH:
        raise argparse.ArgumentTypeError(f"give a rising range within 1-{MAX_TEXT_LENGTH}, such as 16-128")
    least, count = int(match[1]), int(match[2]) - int(match[1]) + 1
    return [least + i * LENGTH_STRIDE % count for i in range(count)]


def spec(text: str) -> Spec:
    match = re.fullmatch(r"(\d+(?:x\d+)*)(?::(\w+)(?::(\d+))?)?", text)
    if not match or not isinstance(dtype := getattr(torch, match[2] or "float32", None), torch.dtype):
        raise argparse.ArgumentTypeError("give SHAPE[:DTYPE[:BOUND]], such as 1x3x224x224 or 1x128:int64:30000")
    return [int(n) for n in match[1].split("x")], dtype, 2 if dtype == torch.bool else int(match[3] or 100)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input", type=spec, action="append", help="an argument of models not named image_* or text_*")
    add("--batch", type=positive, help="samples in each call (default: 1, or as --input has it)")
    add("--dtype", choices=["float32", "float16", "bfloat16"], default="float32", help="of images")
    add("--text-lengths", type=text_lengths, help="a range of tokens, such as 16-128, to change on every call")


def noise(shape: list[int], dtype: torch.dtype, bound: int) -> torch.Tensor:
    return torch.randn(shape).to(dtype) if dtype.is_floating_point else torch.randint(0, bound, shape, dtype=dtype)


def example_inputs(name: str, args: argparse.Namespace) -> list[list[torch.Tensor]]:
    """Give the arguments of each of a model's rotating calls."""
    batch = args.batch or 1
    if name.startswith("image_"):
        return [[torch.randn(batch, 3, 224, 224).mul(scale).to(getattr(torch, args.dtype))] for scale in IMAGE_SCALES]
    if name.startswith("text_"):
        return [[torch.randint(0, 30000, (batch, length))] for length in args.text_lengths or [128] * VARIANTS]
    if not args.input:
        raise SystemExit(f"{name}.pt starts with neither image_ nor text_, so describe its inputs with --input")
    given = args.input[0][0][0]
    specs = [
        ([args.batch, *shape[1:]] if args.batch and shape[0] == given else shape, dtype, bound)
        for shape, dtype, bound in args.input
    ]
    return [[noise(*each) for each in specs] for _ in range(VARIANTS)]


def read_requests(path: Path, models: Path) -> list[str]:
    """Read one tenant a line."""
    lines = (line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines())
    requests = [line for line in lines if line and not line.startswith("#")]
    if not requests:
        raise SystemExit(f"{path} holds no requests")
    for name in dict.fromkeys(requests):
        if not (models / f"{name}.pt").is_file():
            raise SystemExit(f"{path} must name one model a line, and {models} has no {name + '.pt'!r}")
    return requests
