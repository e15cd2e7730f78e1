"""Write ROOT/SWEEP/seeds.csv and conditions.csv from the sweep's finished conditions."""

import argparse

from observables.store import archive, layout, manifest, upgrading
from observables.support import command


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.aggregate", __doc__)
    result.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name (default: every sweep)"
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    from fss.data import sweep_tables

    for sweep in manifest.select(flags.root, flags.sweeps):
        upgrading.upgrade(flags.root, sweep.name)
        tables, newly_read = sweep_tables.aggregate(flags.root, sweep)
        archive.refresh(flags.root, sweep)
        states = tables.conditions["state"]
        print(
            f"{sweep.name}: {states.eq('done').sum()} of {len(states)} conditions are done, "
            f"{newly_read} of them newly read. "
            f"The tables are in {layout.sweep(flags.root, sweep.name)}."
        )
        for row in tables.conditions.query("file_state == 'damaged'").itertuples():
            fate = "Its kept results are used" if row.state == "done" else "It was left out"
            print(
                f"warning: {flags.root / row.file} is damaged or foreign. {fate}. Restore it, or "
                "move it away and run `python -m hpc.resume --retrain`"
            )
        if gone := len(tables.conditions.query("state == 'done' and file_state == 'absent'")):
            print(f"The files of {gone} conditions are gone. Their results are kept.")
    return 0


if __name__ == "__main__":
    command.run(main)
