"""Regenerate manager/oip/internal/oiptest/testdata: models whose answers are plain arithmetic."""

import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from fixtures import archive
from torch import Tensor, nn

TESTDATA = Path(__file__).parents[1] / "manager/oip/internal/oiptest/testdata"


class Echo(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.clone()


class First(nn.Module):
    """Takes a large input and costs next to nothing, so a benchmark sees only the transport."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten()[:4] + 1


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor


class Named(nn.Module):
    def forward(self, x: Tensor) -> Bounds:
        return Bounds(x - 1, x + 1)


class AddSub(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a + b, a - b


class Dicts(nn.Module):
    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"sum": inputs["a"] + inputs["b"], "difference": inputs["a"] - inputs["b"]}


class Words(nn.Module):
    def forward(self, words: list[str]) -> tuple[list[str], list[int]]:
        return [word + "!" for word in words], [len(word) for word in words]


class Scalars(nn.Module):
    def forward(
        self, x: Tensor, bias: Tensor | None, shift: int = 0, scale: float = 1.0, negate: bool = False, tag: str = ""
    ) -> tuple[Tensor, str]:
        y = x * scale + shift
        if bias is not None:
            y = y + bias
        return -y if negate else y, tag


class Detector(nn.Module):
    def forward(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        return [{"total": image.sum()} for image in images]


class Lookup(nn.Module):
    """Gives ten times each id below 100, and for each row the size of the batch that it ran in."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.arange(100.0).unsqueeze(1) * 10)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return self.table(ids).squeeze(-1), torch.full([ids.size(0), 1], ids.size(0), device=ids.device)


class Total(nn.Module):
    """Its output has no batch dimension."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum()


def main() -> None:
    warnings.filterwarnings("ignore")
    TESTDATA.mkdir(parents=True, exist_ok=True)
    for model in Echo(), First(), Named(), AddSub(), Dicts(), Words(), Scalars(), Detector(), Lookup(), Total():
        path = TESTDATA / f"{type(model).__name__.lower()}.pt"
        path.write_bytes(archive.serialize(torch.jit.script(model)))
    # The file lists these examples in this order, which is not that of the parameters.
    mixed = torch.jit.trace(AddSub(), example_kwarg_inputs={"b": torch.ones(1), "a": torch.ones(1, dtype=torch.int64)})
    (TESTDATA / "mixed.pt").write_bytes(archive.serialize(mixed))


if __name__ == "__main__":
    main()
