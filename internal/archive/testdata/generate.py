"""Writes this folder's files with PyTorch. The tests do not run it."""

import io
import zipfile
from pathlib import Path

import torch
from torch import nn

HERE = Path(__file__).parent


class Holder(nn.Module):
    def __init__(self, held: object) -> None:
        super().__init__()
        self.held = held

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x


class Restored(Holder):
    @torch.jit.export
    def __getstate__(self) -> tuple[torch.Tensor, bool]:
        return self.held, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, bool]) -> None:
        self.held = state[0] * 2
        self.training = state[1]


def write_without_paths(name: str, saved: io.BytesIO, suffix: str) -> None:
    """Drops the records that name source files, and keeps the rest as saved."""
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(HERE / name, "w") as new:
        for entry in old.infolist():
            if not entry.filename.endswith(suffix):
                new.writestr(entry, old.read(entry))


linear = nn.Linear(3, 2).eval()
linear.weight.data = torch.arange(6.0).reshape(2, 3)
linear.bias.data = torch.tensor([0.5, -0.5])
scripted = {
    "linear": linear,
    "frozen": torch.jit.freeze(torch.jit.script(linear)),
    "attributes": Holder({"a": [torch.ones(2), torch.ones(0)]}),
    "setstate": Restored(torch.ones(2)),
    "sparse": Holder(torch.eye(2).to_sparse()),
    "qtensor": Holder(torch.quantize_per_tensor(torch.eye(2), 1.0, 0, torch.qint8)),
    "quantized": torch.ao.quantization.quantize_dynamic(nn.Sequential(linear)),
}
for name, module in scripted.items():
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(module), saved)
    write_without_paths(f"{name}.pt", saved, ".debug_pkl")

saved = io.BytesIO()
torch.export.save(torch.export.export(linear, (torch.ones(1, 3),)), saved)
write_without_paths("exported.pt2", saved, "models/model.json")

state = linear.state_dict()
torch.save(state, HERE / "state_dict.pt")
torch.save(linear, HERE / "module.pt")
torch.save(state, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
torch.serialization.set_crc32_options(False)
torch.save(state, HERE / "state_dict_without_crcs.pt")
