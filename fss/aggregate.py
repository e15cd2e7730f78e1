"""Write ROOT/SWEEP/seeds.csv and conditions.csv from the sweep's finished conditions."""

from observables import command, manifest


def main() -> int:
    parser = command.parser("fss.aggregate", __doc__)
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    flags = parser.parse_args()
    from fss import tables

    for sweep in manifest.select(flags.root, flags.sweeps):
        found, reread = tables.aggregate(flags.root, sweep)
        states = found.conditions["state"]
        print(
            f"{sweep.name}: {states.eq('done').sum()} of {len(states)} conditions are done, "
            f"{reread} of them newly read. The tables are in {flags.root / sweep.name}."
        )
        for file in found.conditions["file"][states == "damaged"]:
            print(f"warning: {flags.root / file} is damaged or foreign, and was left out")
    return 0


if __name__ == "__main__":
    command.run(main)
