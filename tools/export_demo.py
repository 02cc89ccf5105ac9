"""Regenerate the models that internal/demo embeds: python tools/export_demo.py

Each has tens of MiB of weights yet takes about 100 KB gzipped, because every weight tensor repeats a short pattern.
Use the oldest PyTorch that torchmem supports, since newer ones read its files. Needs torchvision too.
"""

import gzip
import warnings
import zlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from fixtures.archive import serialize, weights_bytes
from fixtures.values import Json, dumps, encode_tensor
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, ResNet

OUT = Path(__file__).parents[1] / "internal/demo/models"
MIB = 1 << 20
CLASSES = 10
VOCABULARY = 8000
# A prime that divides no layer's width, so each row starts elsewhere in the pattern. Longer ones compress worse.
PERIOD = 61


def dense(*widths: int, activation: Callable[[], nn.Module]) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


def vgg() -> nn.Module:
    layers: list[nn.Module] = []
    for a, b in pairwise([3, 32, 128, 256, 512]):
        layers += [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), dense(2048, 2048, 1024, CLASSES, activation=nn.ReLU))


class Block(nn.Module):
    """A pre-norm transformer block with six heads."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), dense(width, 4 * width, width, activation=nn.GELU))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, 6, -1)).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.merge(nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 384)
        self.positions = nn.Parameter(torch.empty(12, 384))
        self.blocks = nn.Sequential(*(Block(384) for _ in range(3)), nn.LayerNorm(384))
        self.head = nn.Linear(384, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(ids) + self.positions)[:, 0])


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 768)
        self.lstm = nn.LSTM(768, 128, num_layers=2, batch_first=True)
        self.head = nn.Linear(128, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(ids))[0][:, -1])


def images(batch: int) -> Tensor:
    return torch.randn(batch, 3, 32, 32)


def features(batch: int) -> Tensor:
    return torch.randn(batch, 256)


def tokens(batch: int) -> Tensor:
    return torch.randint(0, VOCABULARY, (batch, 12))


ZOO: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Tensor]]] = {
    "resnet": (lambda: ResNet(BasicBlock, [2, 2, 2, 1], num_classes=CLASSES), images),
    "vgg": (vgg, images),
    "mlp": (lambda: dense(256, 2048, 2048, 2048, 1024, CLASSES, activation=nn.GELU), features),
    "autoencoder": (lambda: dense(256, 2048, 1280, 128, 1280, 2048, 256, activation=nn.Tanh), features),
    "transformer": (Transformer, tokens),
    "lstm": (Lstm, tokens),
}


def tile(model: nn.Module) -> None:
    """Fill each matrix and kernel with a pattern of its own, and round the vectors so that they compress too."""
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.mul_(16).round_().div_(16)
            continue
        pattern = torch.randn(PERIOD)
        pattern -= pattern.mean()
        if name.startswith("lstm."):  # calibrate cannot scale these: a recurrent layer is not linear in them.
            pattern *= PERIOD**0.5 / weight.size(1)
        weight.view(-1).copy_(pattern.repeat(weight.numel() // PERIOD + 1)[: weight.numel()])


def calibrate(model: nn.Module, batch: Tensor) -> None:
    """Scale each layer to outputs of unit size. Repeated weights add up in step, so the usual scales explode."""

    def rescale(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        layer.weight.div_(output.std())
        return layer.forward(*inputs)

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    model(batch)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def export(name: str) -> Json:
    torch.manual_seed(zlib.crc32(name.encode()))
    build, draw = ZOO[name]
    model = build().eval()
    tile(model)
    calibrate(model, draw(16))
    inputs = [draw(1), draw(1)]
    wants = [model(x) for x in inputs]
    saved = serialize(torch.jit.trace(model, inputs[0], check_trace=False))
    packed = gzip.compress(saved, mtime=0)
    size, spread = weights_bytes(saved) / MIB, float((wants[0] - wants[1]).norm() / wants[0].norm())
    print(f"{name}: {size:.1f} MiB of weights, {len(packed) // 1000} KB gzipped, answers {spread:.0%} apart")
    if not (24 <= size <= 48 and spread > 0.1):
        raise AssertionError("a demo model needs 24 to 48 MiB of weights, and answers that tell its inputs apart")
    (OUT / f"{name}.pt.gz").write_bytes(packed)
    return {"name": name, "inputs": [*map(encode_tensor, inputs)], "wants": [*map(encode_tensor, wants)]}


def main() -> None:
    warnings.filterwarnings("ignore")  # The tracer warns about each shape that it bakes in.
    torch.set_num_threads(1)
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "index.json").write_text(dumps([export(name) for name in ZOO]))


if __name__ == "__main__":
    main()
