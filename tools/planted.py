"""Regenerate manager/report/testdata. Run it after any change to this file, which moves its lines.

Each model takes float32 [batch, 256]. A comment marks each planted line, and the Go tests read those marks.
"""

import warnings
from pathlib import Path

import torch
from fixtures import archive
from torch import nn

TESTDATA = Path(__file__).parents[1] / "manager/report/testdata"
WIDTH = 256


class Spike(nn.Module):
    """Briefly holds 64 copies of its input."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = x.repeat(64, 1, 1)  # planted: spike
        return wide.mean(0)


class Leak(nn.Module):
    """Keeps a tensor from every call, and a smaller one beside it."""

    history: list[torch.Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.history = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.history.append(x.sum(0))  # planted: drip
        self.history.append(x * 2)  # planted: leak
        return x + 1


class Counting(nn.Module):
    """The state of the models that act on some calls only."""

    kept: list[torch.Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.kept = []
        self.calls = 0


class RareLeak(Counting):
    """Keeps a tensor from one call in 25, after a larger table that it makes only once."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        if self.calls == 1:
            self.kept.append(x.repeat(16, 1))
        if self.calls % 25 == 0:
            self.kept.append(x * 2)  # planted: rare
        return x + 1


class GrowingLog(nn.Module):
    """Frees its log at each call, but only after making a longer one."""

    def __init__(self) -> None:
        super().__init__()
        self.log = torch.zeros(0, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.log = torch.cat([self.log, x])  # planted: log
        return x + 1


class Window(Counting):
    """No leak: it keeps the last 20 inputs."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.kept.append(x * 2)
        if len(self.kept) > 20:
            self.kept.pop(0)
        return x + 1


class Sawtooth(Counting):
    """No leak: it empties its list every 16 calls."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.kept.append(x * 2)
        if len(self.kept) == 16:
            self.kept.clear()
        return x + 1


class Host(nn.Module):
    """Puts ordinary layers on both sides of a suspect."""

    def __init__(self, suspect: nn.Module) -> None:
        super().__init__()
        self.down = nn.Linear(WIDTH, 4)
        self.up = nn.Linear(4, WIDTH)
        self.suspect = suspect
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.suspect(self.up(self.down(x).tanh())))


def main() -> None:
    warnings.filterwarnings("ignore")
    torch.manual_seed(0)
    example = torch.randn(2, WIDTH)
    suspects = {"spike": Spike, "leak": Leak, "rare": RareLeak, "log": GrowingLog, "window": Window, "saw": Sawtooth}
    models = {f"{name}_scripted": torch.jit.script(Host(suspect())) for name, suspect in suspects.items()}
    models["spike_traced"] = torch.jit.trace(Host(Spike()), example)
    # A trace cannot record an append, so a traced model leaks only through a scripted part.
    models["leak_traced"] = torch.jit.trace(Host(torch.jit.script(Leak())), example, check_trace=False)
    models["leak_traced"].suspect.history = []
    TESTDATA.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        (TESTDATA / f"{name}.pt").write_bytes(archive.serialize(model))


if __name__ == "__main__":
    main()
