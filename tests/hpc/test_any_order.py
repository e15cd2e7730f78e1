"""Any order of commands and accidents, against a simulated scheduler."""

import os
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import effort
import pytest
from helpers import Project
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from simulation import AtOnce, Simulation, seeds_done
from stale_views import StaleViews

from fss.data import sweep_tables
from hpc import cancel, resume, submit
from hpc.jobs import survey
from hpc.merge import __main__ as merge
from observables import UserError
from observables.store import kept_results, layout, manifest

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
        self.slurm = Simulation(self.on_training)
        self.root = self.project.root
        self.faults = []
        self.places = {"a": set(), "b": set()}
        """Where each sweep has been sent."""
        self.launched_on_slurm = set()
        self.local_is_asked = False
        self.views = StaleViews(self.root)
        self.finished = Counter()
        """By condition, the most seeds that its file has held finished."""
        self.kept = Counter()
        """By sweep and key, the most seeds whose results the sweep's folder has kept."""
        stand_ins = {
            "os.replace": self.slurm.replace,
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
        self.stack.enter_context(self.views.in_force())

    def asked(self):
        """By condition, the most seeds that a sweep asks for."""
        found = {}
        for sweep in self.manifests():
            for entry in sweep.entries:
                found[entry.condition] = max(entry.seeds, found.get(entry.condition, 0))
        return found

    def manifests(self):
        with self.views.bypassed():
            return [manifest.read(self.root, name) for name in layout.sweep_names(self.root)]

    def on_training(self, entry, partition, launch):
        if launch.root != self.root:  # It is a colleague's.
            return
        if self.slurm.trainers[entry.condition.key] > 1:
            self.faults.append(f"two trainers of {entry.label}")
        if entry.seeds > self.asked().get(entry.condition, 0):
            self.faults.append(f"nobody asks for {entry.seeds} seeds of {entry.label}")
        if (partition or "local") not in self.places[launch.sweep]:
            self.faults.append(f"{launch.sweep} was never sent to {partition}")
        if not partition and not self.local_is_asked and launch.sweep in self.launched_on_slurm:
            self.faults.append(f"{launch.sweep} trains on the login node")

    def command(self, module, sweep, *arguments, place=None, root=None):
        where = {None: [], "local": ["--local"]}.get(place, ["--partition", place])
        self.local_is_asked = place == "local"
        self.places[sweep].add(place)
        line = ["", *map(str, arguments), *where, "--root", str(root or self.root)]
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
            entries = manifest.read(self.root, sweep).entries
            assert {entry.seeds for entry in entries if entry.condition.p == prime} == {seeds}

    @rule(sweep=sweeps, width=st.sampled_from([8, 8, 16]), **files)
    def merge_a_colleagues_root(self, sweep, width, primes, seeds, layers):
        if sweep not in layout.sweep_names(self.root):
            return
        theirs = tempfile.mkdtemp(dir=self.project.folder)
        model = {"model__layers": layers, "model__width": width}
        path = self.project.sweep(name=sweep, primes=sorted(primes), seeds=seeds, **model)
        self.command(submit, sweep, path, "--local", root=theirs)
        with suppress(UserError):
            self.command(merge, sweep, theirs)

    @rule()
    def make_tables(self):
        """Do what a closing job does, on a host of its own."""
        for sweep in self.manifests():
            with self.views.on("the closing jobs' node"):
                tables, _ = sweep_tables.aggregate(self.root, sweep)
            for entry, state in zip(tables.entries, tables.conditions["state"], strict=True):
                assert state == "done" or seeds_done(self.root, entry.condition) < entry.seeds

    @rule()
    def ask_for_the_status(self):
        for sweep in self.manifests():
            for status in survey.take(self.root, sweep.name, sweep.entries).statuses:
                is_done = seeds_done(self.root, status.entry.condition) >= status.entry.seeds
                assert status.state == "done" or not is_done

    @rule()
    def let_a_minute_pass(self):
        self.views.expire()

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

    @precondition(lambda self: self.jobs("RUNNING"))
    @rule(pick=picks, is_requeued=st.booleans(), is_overtaken=st.booleans())
    def freeze_a_node(self, pick, is_requeued, is_overtaken):
        job = self.jobs("RUNNING")[pick % len(self.jobs("RUNNING"))]
        self.slurm.freeze(job, is_requeued)
        if is_requeued and is_overtaken:
            self.slurm.start(self.slurm.jobs[job.id])
            if job.id in self.slurm.jobs:
                self.slurm.order(self.slurm.jobs[job.id], "finish")

    @precondition(lambda self: self.slurm.frozen)
    @rule(pick=picks)
    def thaw_a_node(self, pick):
        self.slurm.thaw(self.slurm.frozen[pick % len(self.slurm.frozen)])

    @invariant()
    def results_only_move_forward(self):
        for condition in {*self.asked(), *self.finished}:
            assert seeds_done(self.root, condition) >= self.finished[condition]
            self.finished[condition] = seeds_done(self.root, condition)
        now = Counter()
        with self.views.bypassed():
            for name in layout.sweep_names(self.root):
                for key, summary in kept_results.read(self.root, name).items():
                    now[name, key] = len(summary["seeds"])
        assert now >= self.kept
        self.kept = now

    @invariant()
    def a_sweep_is_one_experiment(self):
        for sweep in self.manifests():
            assert len({entry.condition.model for entry in sweep.entries}) == 1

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
            self.results_only_move_forward()
            for job in list(self.slurm.frozen):
                self.slurm.thaw(job)
            self.results_only_move_forward()
            assert self.faults == []
            for condition, seeds in self.asked().items():
                assert seeds_done(self.root, condition) >= seeds
            for name in layout.sweep_names(self.root):
                found = survey.take(self.root, name, manifest.read(self.root, name).entries)
                assert {status.state for status in found.statuses} == {"done"}


TestAnyOrder = pytest.mark.system(AnyOrder.TestCase)
TestAnyOrder.settings = settings(
    max_examples=int(os.environ.get("GROKFSS_ORDERS", effort.examples(10, 40))),
    stateful_step_count=20,
)
