"""Write ROOT/SWEEP/seeds.csv and conditions.csv from the sweep's finished conditions."""

from observables.files import layout, manifest
from observables.support import command


def main() -> int:
    parser = command.parser("fss.aggregate", __doc__)
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    flags = parser.parse_args()
    from fss.data import sweep_tables

    for sweep in manifest.select(flags.root, flags.sweeps):
        found, reread = sweep_tables.aggregate(flags.root, sweep)
        states = found.conditions["state"]
        print(
            f"{sweep.name}: {states.eq('done').sum()} of {len(states)} conditions are done, "
            f"{reread} of them newly read. "
            f"The tables are in {layout.sweep(flags.root, sweep.name)}."
        )
        for file in found.conditions["file"][states == "damaged"]:
            print(f"warning: {flags.root / file} is damaged or foreign, and was left out")
    return 0


if __name__ == "__main__":
    command.run(main)
