"""A state machine that edits, purges, crashes and funds a simulated campaign in any order.

The tables must never lose a seed, the billed time must stay within the budget, and every healthy
condition must finish. Each test is one seeded walk; set GROKFSS_ORDERS for more of them.
"""

import json
import os
import random
from contextlib import suppress

import effort
import pytest
from simulated_campaign import ON_CPUS, User

from fss.data import sweep_tables
from hpc.campaign.spending import Ledger
from hpc.jobs import survey
from hpc.sweeps import campaign_record
from observables import UserError
from observables.store import layout, manifest

SLURM = ["--partition", "a100"]
LOCAL = ["--local"]
EDITS = [
    {},
    {"seeds": 5},
    {"primes": [11]},
    {"fractions": [0.5]},
    {"operations": ["add", "sub"]},
    {"training__max_steps": 50},
    {"training__max_steps": 400},
    {"training__max_steps": {7: 100, 11: 300}},
    {"training__learning_rate": 0.1},
]
FLAGS = [[], [], ["--primes", 11], ["--seeds", 2], ["--operations", "sub"]]
EXTRA_SECONDS = [0, 3, 12, 30, 60, 300]
PURGES = [
    "spent",
    "spent/[0-7]*",
    "rounds",
    "rounds/*[13579].json",
    "rounds/[2-5].json",
    "ending.*",
]


class Walk:
    def __init__(self, user, seed):
        self.user = user
        self.slurm = user.slurm
        self.root = user.root
        self.pick = random.Random(seed).choice
        self.allowed_seconds = 0
        self.shown = {}
        self.name = self.pick(["mine", "mine", "demo"])  # The last is also a preset's.
        self.slurm.slowness = self.pick([1, 1, 5, 20])
        self.submit(self.file(), self.pick([12, 30, 60]), *ON_CPUS, *self.pick([SLURM, LOCAL]))

    def file(self, **changes):
        return self.user.project.sweep(**{"name": self.name, "primes": [7, 11]} | changes)

    def submit(self, sweep, extra_seconds, *arguments):
        """Submit with a budget of so many seconds beyond those that have been billed."""
        budget = self.slurm.billed + extra_seconds + 0.5
        with suppress(UserError):  # The budget may not pay for a first look.
            self.user.submit(sweep, budget, *arguments)
            self.allowed_seconds = budget

    def edit(self):
        file = self.file(**self.pick(EDITS))
        place = self.pick([SLURM, LOCAL])
        self.submit(file, self.pick(EXTRA_SECONDS), *ON_CPUS, *place)

    def change_the_budget(self):
        place = self.pick([SLURM, LOCAL, []])
        self.submit(self.name, self.pick(EXTRA_SECONDS), *self.pick(FLAGS), *place)

    def resume(self):
        self.user.run("resume", *self.pick([SLURM, LOCAL, []]), *self.pick([[], [], ["--retrain"]]))

    def cancel(self):
        self.user.run("cancel", self.name)

    def crash(self):
        self.slurm.crashing_sizes = self.pick([set(), {11}, {17}])

    def lose_records(self):
        self.user.lose(self.pick(PURGES), self.name)
        self.user.lose(self.pick(PURGES), self.name)

    def run_jobs(self):
        seconds_until_killed = self.pick([None, None, 2])
        for _ in range(self.pick([1, 3, 10])):
            if self.slurm.jobs:
                self.slurm.run_next_job(seconds_until_killed)

    def step(self):
        often = [self.edit, self.change_the_budget, self.run_jobs, self.resume]
        often.append(self.lose_records)
        self.pick([*often, *often, self.cancel, self.crash, self.user.purge])()

    def check(self):
        # The clock moves in whole seconds.
        counted = 3600 * Ledger(self.root, self.name).total()
        assert counted >= self.slurm.billed - 1, "spending was forgotten"
        assert self.slurm.billed <= self.allowed_seconds + 1, "the budget was passed"
        steps = {}
        for name in layout.sweep_names(self.root):  # Seeds of earlier settings move to a new sweep.
            seeds = sweep_tables.load(self.root, manifest.read(self.root, name)).seeds
            for row in seeds.itertuples():
                rate = json.loads(row.settings).get("training.learning_rate")
                seed = (rate, row.operation, row.p, row.fraction, row.seed)
                steps[seed] = max(steps.get(seed, 0), row.steps)
        lost = [seed for seed, before in self.shown.items() if steps.get(seed, 0) < before]
        assert not lost, "the tables lost seeds"
        self.shown = steps

    def finish(self):
        self.submit(self.name, 100_000, *SLURM)
        self.slurm.run_all_jobs()
        entries = manifest.read(self.root, self.name).wanted
        for status in survey.take(self.root, self.name, entries).statuses:
            crashes = status.entry.condition.p in self.slurm.crashing_sizes
            assert status.state == "done" or crashes, "a healthy condition is unfinished"
        self.slurm.crashing_sizes = set()
        self.user.run("resume", self.name)
        self.slurm.run_all_jobs()
        assert campaign_record.ending(self.root, self.name) == "precise", "the campaign is stuck"


@pytest.mark.parametrize(
    "seed", range(int(os.environ.get("GROKFSS_ORDERS", effort.examples(2, 16))))
)
def test_nothing_is_dropped_overspent_or_stuck(project, seed):
    with User.of(project) as user:
        walk = Walk(user, seed)
        for _ in range(10):
            walk.check()
            walk.step()
        walk.check()
        walk.finish()
        walk.check()
