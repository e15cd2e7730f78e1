"""Time a network in a plain loop, vmap and JAX ensembles, and our trainer, logging included."""

import argparse
import os

from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.bench", __doc__)
    add = result.add_argument
    add("--check", action="store_true", help="only say if this node is fit to train, and how fast")
    add(
        "--model",
        choices=("transformer", "small", "quadratic", "decoder", "mlp"),
        default="transformer",
        help="the network to time; small is the transformer of that preset (default: transformer)",
    )
    add(
        "--primes",
        nargs="+",
        type=int,
        metavar="P",
        help="the primes to time (default: 53 113 397, or 23 43 97)",
    )
    add(
        "--precisions",
        nargs="+",
        choices=("fp32", "tf32", "bf16"),
        help="the precisions to time (default: all that the device has; with --check, tf32)",
    )
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="seeds per ensemble (default: 50 on a GPU, 4 on a CPU)",
    )
    add(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="what to time; auto takes a GPU if there is one",
    )
    add("--rounds", type=int, default=3, metavar="N", help="timings of each method (default: 3)")
    add(
        "--seconds",
        type=float,
        default=2,
        metavar="S",
        help="least length of a timing (default: 2)",
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.rounds < 1 or (flags.seeds is not None and flags.seeds < 1):
        raise UserError("--rounds and --seeds must be at least 1")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imported late, because they load torch and BLAS, which reads that variable.
    if flags.check:
        from hpc.bench.check import check

        precisions = flags.precisions or ["tf32"]
        is_fit = check(flags.root, flags.device, precisions, flags.primes, flags.seeds)
        return 0 if is_fit else 1
    from hpc.bench.comparison import compare

    compare(
        flags.root,
        flags.device,
        flags.model,
        flags.precisions,
        flags.primes,
        flags.seeds,
        flags.rounds,
        flags.seconds,
    )
    return 0


if __name__ == "__main__":
    command.run(main)
