"""Any order of commands and accidents, against a simulated scheduler."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import effort
from helpers import Project
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from simulation import AtOnce, Simulation, seeds_done

from hpc import cancel, resume, submit
from hpc.jobs import survey
from observables import UserError
from observables.files import layout, manifest

sweeps = st.sampled_from(["a", "b"])
places = st.sampled_from(["first", "second", "refusing", "local"])
files = {
    "primes": st.sets(st.sampled_from([7, 11, 13]), min_size=1),
    "seeds": st.integers(1, 3),
    "layers": st.sampled_from([1, 1, 2]),
}
picks = st.integers(0, 99)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.project = Project(Path(self.stack.enter_context(tempfile.TemporaryDirectory())))
        self.project.stand_in("sbatch", "exit 1")
        self.slurm, self.root, self.faults = Simulation(self.on_training), self.project.root, []
        self.places = {"a": set(), "b": set()}
        """Where each sweep has been sent."""
        self.launched_on_slurm, self.local_is_asked = set(), False
        stand_ins = {
            "hpc.jobs.scheduler._run": self.slurm.run,
            "hpc.worker.training.train": self.slurm.train,
            "hpc.worker.pool.Pool": AtOnce,
            "hpc.worker.pool.slots": lambda *_: [],
            "hpc.jobs.code.write_snapshot": lambda root: None,
            "hpc.jobs.stopping._FIRST_PAUSE": 0,
            "os.fsync": lambda file: None,
        }
        for name, value in stand_ins.items():
            self.stack.enter_context(mock.patch(name, value))
        self.stack.enter_context(mock.patch.dict(os.environ, PATH=self.project.env["PATH"]))

    def asked(self):
        """By condition, the most seeds that a sweep asks for."""
        found = {}
        for name in layout.sweep_names(self.root):
            for entry in manifest.read(self.root, name).entries:
                found[entry.condition] = max(entry.seeds, found.get(entry.condition, 0))
        return found

    def on_training(self, entry, partition, launch):
        if self.slurm.trainers[entry.condition.key] > 1:
            self.faults.append(f"two trainers of {entry.label}")
        if entry.seeds > self.asked().get(entry.condition, 0):
            self.faults.append(f"nobody asks for {entry.seeds} seeds of {entry.label}")
        if (partition or "local") not in self.places[launch.sweep]:
            self.faults.append(f"{launch.sweep} was never sent to {partition}")
        if not partition and not self.local_is_asked and launch.sweep in self.launched_on_slurm:
            self.faults.append(f"{launch.sweep} trains on the login node")

    def command(self, module, sweep, *arguments, place=None):
        where = {None: [], "local": ["--local"]}.get(place, ["--partition", place])
        self.local_is_asked = place == "local"
        self.places[sweep].add(place)
        line = ["", *map(str, arguments), *where, "--root", str(self.root)]
        with mock.patch("sys.argv", line):
            status = module.main()
        for job in self.slurm.jobs.values():
            self.launched_on_slurm.add(job.launch.sweep)
        return status

    @initialize(pack=st.booleans(), **files)
    def first_submit(self, pack, **file):
        self.submit_or_edit("a", "first", pack, **file)

    @rule(sweep=sweeps, place=places, pack=st.booleans(), **files)
    def submit_or_edit(self, sweep, place, pack, primes, seeds, layers):
        path = self.project.sweep(
            name=sweep, primes=sorted(primes), seeds=seeds, model__layers=layers
        )
        packing = ["--pack"] if pack and place != "local" else []
        self.command(submit, sweep, path, *packing, place=place)

    @rule(sweep=sweeps, seeds=st.integers(1, 4), prime=st.sampled_from([7, 11]))
    def ask_for_seeds_of_one_prime(self, sweep, seeds, prime):
        if sweep in layout.sweep_names(self.root):
            self.command(submit, sweep, sweep, "--seeds", seeds, "--primes", prime)

    @rule(sweep=sweeps, place=st.none() | places)
    def resume(self, sweep, place):
        with suppress(UserError):  # The sweep may not exist yet.
            self.command(resume, sweep, sweep, place=place)

    @rule(sweep=sweeps)
    def cancel(self, sweep):
        with suppress(UserError):
            self.command(cancel, sweep, sweep)
        assert not any(job.launch.sweep == sweep for job in self.slurm.jobs.values())

    def jobs(self, state):
        return [job for job in self.slurm.jobs.values() if job.state == state]

    @precondition(lambda self: self.jobs("PENDING"))
    @rule(pick=picks, count=st.integers(1, 3))
    def start(self, pick, count):
        for _ in range(min(count, len(self.jobs("PENDING")))):
            pending = self.jobs("PENDING")
            self.slurm.start(pending[pick % len(pending)])

    @precondition(lambda self: self.jobs("RUNNING"))
    @rule(pick=picks, event=st.sampled_from(["finish", "save", "preempt", "kill"]))
    def befall(self, pick, event):
        job = self.jobs("RUNNING")[pick % len(self.jobs("RUNNING"))]
        if event == "preempt":
            self.slurm.preempt(job)
        else:
            self.slurm.order(job, event)

    @invariant()
    def nothing_trains_twice_or_unasked(self):
        assert self.faults == []

    def teardown(self):
        with self.stack:
            for name in layout.sweep_names(self.root):
                assert self.command(resume, name, name, place="second") == 0
            while self.slurm.jobs:
                job = next(iter(self.slurm.jobs.values()))
                if job.state == "PENDING":
                    self.slurm.start(job)
                else:
                    self.slurm.order(job, "finish")
            assert self.faults == []
            for condition, seeds in self.asked().items():
                assert seeds_done(self.root, condition) >= seeds
            for name in layout.sweep_names(self.root):
                found = survey.take(self.root, name, manifest.read(self.root, name).entries)
                assert {status.state for status in found.statuses} == {"done"}


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    max_examples=int(os.environ.get("GROKFSS_ORDERS", effort.examples(10, 40))),
    stateful_step_count=20,
)
