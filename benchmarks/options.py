"""The command-line options that the benchmarks share."""

import argparse
from collections.abc import Collection

from benchmarks import machine


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def common_parser(program: str, description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    parser.add_argument(
        "names", nargs="*", type=known, default=list(names), help=f"any of: {', '.join(names)}"
    )
    parser.add_argument(
        "--threads", type=positive, default=machine.usable_cores(), help="for every contender"
    )
    return parser


def peer_parser(program: str, description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    parser = common_parser(program, description, names)
    parser.add_argument(
        "--peers-only", action="store_true", help="measure and save the peers, without tunery"
    )
    parser.add_argument("--reuse-peers", action="store_true", help="reuse the peers' runs saved in out/bench")
    return parser
