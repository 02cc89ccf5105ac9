"""Print a fleet's requests, one tenant a line: by default 28 tenants (7 architectures, 4 each).

zipf         popularity falls as rank^-1.1, and two tenants swap ranks every 100 requests
uniform      every tenant is as likely as any other
round-robin  the tenants in turn, which is the worst order for LRU
"""

import argparse
import random
from collections.abc import Iterator, Sequence

ARCHITECTURES = (
    "image_mobilenet_v3",
    "image_resnet50",
    "image_resnet152",
    "image_vgg19",
    "text_bert_base",
    "text_bert_large",
    "text_lstm",
)
COPIES = 4
ORDERS = ("zipf", "uniform", "round-robin")


def tenants_of(architectures: Sequence[str]) -> list[str]:
    return [f"{name}.{copy}" for name in ARCHITECTURES if name in architectures for copy in range(COPIES)]


def requests(seed: int, count: int, order: str, architectures: Sequence[str]) -> Iterator[str]:
    rng, tenants = random.Random(seed), tenants_of(architectures)
    rng.shuffle(tenants)
    weights = [(rank + 1) ** -1.1 if order == "zipf" else 1 for rank in range(len(tenants))]
    for i in range(count):
        if order == "zipf" and i % 100 == 99:
            a, b = rng.sample(range(len(tenants)), 2)
            tenants[a], tenants[b] = tenants[b], tenants[a]
        yield tenants[i % len(tenants)] if order == "round-robin" else rng.choices(tenants, weights)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", metavar="SEED", type=int)
    parser.add_argument("count", metavar="COUNT", type=int, nargs="?", default=3000, help="default: 3000")
    parser.add_argument("--order", choices=ORDERS, default="zipf")
    parser.add_argument(
        "--only", metavar="ARCH", nargs="+", choices=ARCHITECTURES, default=ARCHITECTURES, help="some of: %(choices)s"
    )
    args = parser.parse_args()
    if args.count < 1:
        parser.error("COUNT must be at least 1")
    for name in requests(args.seed, args.count, args.order, args.only):
        print(name)


if __name__ == "__main__":
    main()
