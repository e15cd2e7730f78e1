"""Pricing some work: the device-hours that it would take, and those that Slurm would bill.

A device is one GPU or one CPU core.
"""

import heapq
import math
from dataclasses import dataclass
from pathlib import Path

from hpc.jobs.resources import Options, Resources
from hpc.jobs.site import Site
from hpc.run import speeds
from observables.experiment import cost
from observables.experiment.entry import Entry
from observables.support import amounts

# For a profile that reserves whole nodes and does not say how large they are.
_ASSUMED_NODE = {"cuda": 4, "cpu": 64}
# Assumed seconds until a worker trains: it loads torch, builds its kernels and checks them.
_START_UP_SECONDS = {"cuda": 40, "cpu": 10}
_UNCOMPILED_START_UP_SECONDS = 5
_DOUBT_OF_HOST_TIME = 2
_DOUBT_OF_TIMING = 1.5
"""A plain loop's few timed steps are noisy, and a job's cores may differ from this machine's."""


@dataclass(frozen=True)
class Price:
    """The estimated cost of training some entries, if no seed stops early."""

    hours: dict[Entry, float]
    """The hours that each entry takes on one device, without start-up."""
    device: str
    basis: str
    """What the hours rest on, in words."""
    doubt: float
    """The hours may be higher or lower by this factor. It is 1 if the speed was measured."""
    start_up: float
    """The hours that each worker takes before its first condition trains."""
    host_bound: tuple[Entry, ...]
    """The entries that spend more time on the host, seed by seed, than on their arithmetic."""

    @property
    def unit(self) -> str:
        return "core" if self.device == "cpu" else "GPU"

    @property
    def total(self) -> float:
        return sum(self.hours.values())

    def text(self, hours: float | None = None, roughly: bool = False) -> str:
        """Put these hours, or by default the total, in words."""
        return amounts.duration(self.total if hours is None else hours, self.unit, roughly)

    def range(self, hours: float, start_up: float = 0) -> str:
        """Put the doubt in words, for hours that include this much start-up. Empty if none."""
        if self.doubt == 1 or hours < amounts.LEAST_HOURS:
            return ""
        training = hours - start_up
        low = start_up + training * (1 / self.doubt)
        high = start_up + training * self.doubt
        return f" (between {amounts.rounded(low)} and {amounts.rounded(high)})"

    def reserved(self, site: Site) -> int:
        """Return how many devices one job of this site holds."""
        return site.devices_reserved(self.device) or _ASSUMED_NODE[self.device]

    def used(self, entry: Entry, devices: int) -> int:
        """Return how many of these `devices` one condition can keep busy."""
        cores = entry.condition.useful_cores(entry.seeds) if self.device == "cpu" else 1
        return min(devices, cores)

    def packs(self, site: Site) -> list[list[Entry]]:
        """Deal the entries out to as few packed jobs as can finish within one time limit.

        The jobs get even loads, and each lists its longest entry first.
        """
        devices = self.reserved(site)
        busy = sum(self.used(entry, devices) for entry in self.hours)
        needed = self.total / devices / (site.time_minutes / 60)
        count = min(site.max_running, len(self.hours), math.ceil(min(needed, busy / devices)))
        return self._spread(list(self.hours), max(1, count))

    def billed(self, site: Site) -> float:
        """Return the device-hours that Slurm would bill.

        A job's whole reservation counts, from its start-up until its last worker ends.
        """
        devices = self.reserved(site)
        training = devices * sum(self._duration(task, devices) for task in self._tasks(site))
        return training + self.billed_start_up(site)

    def billed_start_up(self, site: Site) -> float:
        return self.reserved(site) * len(self._tasks(site)) * self.start_up

    def _tasks(self, site: Site) -> list[list[Entry]]:
        tasks = self.packs(site) if site.pack else [[entry] for entry in self.hours]
        return [task for task in tasks if task]

    def _duration(self, task: list[Entry], devices: int) -> float:
        """Return the hours until the last worker of a job with these entries ends."""
        workers = self._spread(task, min(devices, len(task)))
        share = devices // len(workers)
        return max(
            sum(self.hours[entry] / self.used(entry, share) for entry in worker)
            for worker in workers
        )

    def _spread(self, entries: list[Entry], count: int) -> list[list[Entry]]:
        """Split the entries into `count` even groups: each, longest first, joins the lightest."""
        groups: list[list[Entry]] = [[] for _ in range(count)]
        loads = [(0.0, index) for index in range(count)]
        for entry in sorted(entries, key=lambda entry: -self.hours[entry]):
            load, index = heapq.heappop(loads)
            groups[index].append(entry)
            heapq.heappush(loads, (load + self.hours[entry], index))
        return groups


def estimate(root: Path, shares: dict[Entry, float], resources: Resources) -> Price:
    """Price the given share of each entry's training, on the kind of device in `resources`."""
    site = resources.site
    asked = resources.options.device
    on_cpu = asked == "cpu" or (asked == "auto" and site is None)
    device = "cpu" if on_cpu else "cuda"
    card = speeds.card_named_in(site.hardware) if site and not on_cpu else ""
    rates: dict[tuple[int, str, bool], speeds.Speed] = {}
    hours = {}
    host_bound = []
    for entry, share in shares.items():
        condition = entry.condition
        if on_cpu and entry.core_seconds:
            hours[entry] = share * cost.seed_steps(entry) * entry.core_seconds / 3600
            continue
        kind = (condition.p, condition.training.precision, condition.suits_cpp)
        if kind not in rates:
            rates[kind] = speeds.find_speed(root, condition, device, card)
        at_once = 1 if condition.is_plain else entry.seeds
        unfilled = 1 if on_cpu else max(1, cost.SEEDS_TO_FILL_A_CARD / at_once)
        arithmetic = unfilled * cost.flops(entry) / rates[kind].flops
        on_the_host = cost.seed_steps(entry) * entry.host_seconds
        hours[entry] = share * (arithmetic + on_the_host) / 3600
        if on_the_host > arithmetic:
            host_bound.append(entry)
    bases = []
    doubt = max((speed.doubt for speed in rates.values()), default=1)
    if rates:
        used = " and ".join(sorted({speed.basis for speed in rates.values()}))
        bases.append(f"the matmul arithmetic of training and logging, at {used}")
    if on_cpu and any(entry.core_seconds for entry in shares):
        bases.append("a plain loop's steps and logs, as timed on this machine")
        doubt = max(doubt, _DOUBT_OF_TIMING)
    basis = ", and ".join(bases) or "nothing is left to train"
    if any(entry.host_seconds and not (on_cpu and entry.core_seconds) for entry in shares):
        basis += ", and the host's time for each seed, as a trial on this machine gave it"
    if host_bound:
        doubt = max(doubt, _DOUBT_OF_HOST_TIME)
    seconds = (
        _START_UP_SECONDS[device] if resources.options.compile else _UNCOMPILED_START_UP_SECONDS
    )
    return Price(hours, device, basis, doubt, seconds / 3600, tuple(host_bound))


def remarks(root: Path, shares: dict[Entry, float], resources: Resources) -> list[str]:
    """Say which entries train in a plain loop and at what price, and if CPUs would be cheaper."""
    plain = {entry: share for entry, share in shares.items() if share and entry.condition.is_plain}
    said = []
    if plain:
        reasons = ", or because ".join(sorted({entry.condition.why_plain for entry in plain}))
        price = estimate(root, plain, resources).text(roughly=True)
        said.append(
            f"In {amounts.counted(len(plain), 'condition')} the seeds train one after another, in "
            f"a plain loop, because {reasons}. That takes {price}."
        )
    return said + _advice_on_cpus(root, shares, resources)


def _advice_on_cpus(root: Path, shares: dict[Entry, float], resources: Resources) -> list[str]:
    """Warn of the entries that would keep a GPU waiting for its host, and price them on CPUs."""
    left = {entry: share for entry, share in shares.items() if share and entry.host_seconds}
    price = estimate(root, left, resources)
    if price.device == "cpu" or not price.host_bound:
        return []
    waiting = {entry: shares[entry] for entry in price.host_bound}
    on_gpus = estimate(root, waiting, resources)
    on_cpus = estimate(root, waiting, Resources(None, Options(device="cpu")))
    cores = amounts.rounded(on_cpus.total / on_gpus.total)
    return [
        f"warning: in {amounts.counted(len(waiting), 'condition')} the GPU would be mostly idle, "
        "since a plain loop and your own observables take the seeds one by one. That "
        f"costs an estimated {on_gpus.text()}, or {on_cpus.text()} on CPUs. Unless a GPU is as "
        f"cheap as {cores} cores, train on CPUs, with --site cpu or "
        "--local --device cpu."
    ]
