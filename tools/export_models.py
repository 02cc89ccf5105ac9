"""Export the seven benchmark models (public architectures, seeded random weights) as TorchScript.

Without COPIES it writes DIR/NAME.pt. With COPIES it writes a fleet, DIR/NAME.0.pt and on, each with weights of its own.
Models named image_* take Nx3x224x224 of their weights' dtype; models named text_* take NxL int64 ids below 30000,
with L up to 512.
Needs torch, torchvision and, for the BERTs, transformers.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision.models as tv
from torch import nn


class Bert(nn.Module):
    """Hugging Face BERT, from token ids to the pooled output."""

    def __init__(self, **config: int) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel  # Slow to import, so only when a BERT is asked for.

        self.net = BertModel(BertConfig(**config))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=ids, return_dict=False)[1]


class TextLstm(nn.Module):
    """A classifier whose embedding table is 99.7% of its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(352504, 300)
        self.lstm = nn.LSTM(300, 60, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(120, 11)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embed(ids))[0][:, -1])


ZOO: dict[str, Callable[[], nn.Module]] = {
    "image_mobilenet_v3": tv.mobilenet_v3_large,
    "image_resnet50": tv.resnet50,
    "image_resnet152": tv.resnet152,
    "image_vgg19": tv.vgg19,
    "text_bert_base": Bert,
    "text_bert_large": lambda: Bert(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    ),
    "text_lstm": TextLstm,
}


def calibrate(model: nn.Module, device: str) -> None:
    """Fit batch norm to noise. Left at its defaults, outputs vanish and any answer looks right."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    model.train()(torch.randn(16, 3, 224, 224, device=device))


@torch.no_grad()
def export(name: str, out: Path, copies: int, device: str, dtype: torch.dtype) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))  # By name, so that --only gives the same weights as a full run.
    with torch.device(device):
        model = ZOO[name]()
    if name.startswith("image_"):
        calibrate(model, device)
        example = torch.randn(1, 3, 224, 224, device=device).to(dtype)
    else:
        example = torch.randint(0, 30000, (1, 128), device=device)
    traced = torch.jit.trace(model.eval().to(dtype), example, check_trace=False)
    for stem in [f"{name}.{copy}" for copy in range(copies)] or [name]:
        for weight in traced.parameters():
            weight.mul_(1 + 0.05 * torch.randn_like(weight))
        traced.save(str(out / f"{stem}.pt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", metavar="DIR", type=Path, help="where to write the files")
    parser.add_argument("copies", metavar="COPIES", type=int, nargs="?", default=0, help="numbered copies of each")
    parser.add_argument("--device", choices=["cuda", "cpu"], help="where to trace (default: cuda when available)")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32", help="of weights")
    parser.add_argument("--only", metavar="NAME", nargs="+", choices=ZOO, help=f"some of: {', '.join(ZOO)}")
    args = parser.parse_args()
    if args.copies < 0:
        parser.error("COPIES must not be negative")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("this PyTorch finds no CUDA device; use --device cpu")
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")

    warnings.filterwarnings("ignore")  # The tracer warns about each shape that it bakes in.
    args.dir.mkdir(parents=True, exist_ok=True)
    for name in args.only or ZOO:
        export(name, args.dir, args.copies, device, getattr(torch, args.dtype))
        print("exported", name, flush=True)


if __name__ == "__main__":
    main()
