"""Write training curves as TensorBoard's event files, with a run for each condition and seed."""

import argparse
import shlex
from importlib.util import find_spec
from pathlib import Path

from fss.data import selection
from observables.support import amounts, command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.export", __doc__)
    selection.add_flags(result, "all that are logged")
    result.add_argument(
        "--tensorboard", type=Path, required=True, metavar="DIR", help="the folder to write into"
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    if not find_spec("tensorboard"):
        raise UserError("this needs TensorBoard; run `pip install tensorboard`")
    from fss.data import event_files, logs

    matching = selection.from_flags(flags).among(flags.root, flags.sweeps)
    names = logs.observables_of(flags.root, matching, flags.observable)
    chosen = logs.with_values(flags.root, matching, names)
    runs = event_files.write(flags.root, chosen, names, flags.seeds, flags.tensorboard)
    print(f"Wrote {amounts.counted(runs, 'run')}.")
    print(f"To see them: tensorboard --logdir {shlex.quote(str(flags.tensorboard))}")
    return 0


if __name__ == "__main__":
    command.run(main)
