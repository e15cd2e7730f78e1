"""A simulated Slurm for campaigns. Its jobs run at once, on a clock that only training moves.

The commands, the records, the prices and the tables are real. The training is synthetic, and a
short script takes the place of the policy that chooses each round.
"""

import importlib
import shlex
import shutil
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from helpers import synthetic_contents
from simulation import Killed, Simulation

from fss.advice.scope import Design
from fss.advice.situation import Proposal, longer
from fss.data import sweep_tables
from hpc.campaign import closing, spending
from hpc.jobs.meter import Meter
from hpc.worker import training
from model.own.user_code import UserCodeError
from observables.store import condition_file, layout, manifest
from observables.trajectory import SeedState

SECONDS_PER_SEED_STEP = 0.01
ON_CPUS = ("--device", "cpu", "--no-compile")


def scripted_policy(situation, question, allowance, precision):
    """Add sizes up to three, then more seeds, and then longer training, one size at a time."""
    design = situation.design
    scope = situation.scope
    sizes = [size for size in scope.asked.sizes if size not in design.sizes]
    if len(design.sizes) < 3:
        sizes.append(scope.size_after(design.sizes[-1]))
    if sizes:
        proposal = Proposal(Design(design.seeds | {(sizes[0], 0.6): 4}, design.steps), ("size",))
    elif min(design.seeds.values()) < 8:
        proposal = Proposal(Design(dict.fromkeys(design.seeds, 8), design.steps), ("more seeds",))
    elif short := [size for size, steps in design.steps.items() if steps < 200]:
        proposal = longer(design, scope, {short[-1]: 2 * design.steps[short[-1]]})
    else:
        return "precise"
    return proposal if scope.price(design, proposal.design) <= allowance else "budget"


class Workers:
    """Takes the place of `Pool`, with one worker."""

    def __init__(self, launch, tasks, listener, meter):
        self.launch = launch
        self.tasks = tasks
        self.outcomes = {}
        self.is_stopping = False
        self.usage = meter
        self.seconds_until_killed = None

    def run(self, slots=None, tick=None):
        for task in self.tasks:
            self.usage.count(1)
            if not self.usage.has_run_out:
                self.outcomes[task] = training.attempt(self.launch, task, self)
        self.usage.close()


class CampaignSimulation(Simulation):
    def __init__(self):
        super().__init__(on_training=None)
        self.billed = 0
        """The seconds of training so far, which is also the time on the meters' clock."""
        self.crashing_sizes = set()
        self.slowness = 1

    def installed(self):
        stack = ExitStack()
        stand_ins = {
            "hpc.jobs.scheduler._run": self.run,
            "shutil.which": lambda program: program,
            "hpc.campaign.spending.time": SimpleNamespace(monotonic=lambda: self.billed),
            "hpc.jobs.code.write_snapshot": lambda root: None,
            "hpc.jobs.stopping._FIRST_PAUSE": 0,
            "hpc.campaign.closing.subprocess": SimpleNamespace(call=lambda command: 0),
            "hpc.worker.training.train": self.train,
            "hpc.worker.pool.Pool": Workers,
            "hpc.worker.pool.slots": lambda *_: [],
            "fss.advice.rounds.next_round": scripted_policy,
            "os.fsync": lambda file: None,
        }
        for name, value in stand_ins.items():
            stack.enter_context(mock.patch(name, value))
        return stack

    def run_next_job(self, seconds_until_killed=None):
        """Run the oldest job to its end. Closing jobs wait for all the others."""
        job = min(self.jobs.values(), key=lambda job: job.launch.kind == "report")
        job.state = "RUNNING"
        script = (job.launch.folder / "job.sh").read_text()
        if "hpc.campaign.closing" in script:
            arguments = script.partition("hpc.campaign.closing")[2].partition("\n")[0]
            with mock.patch("sys.argv", ["", *shlex.split(arguments)]):
                closing.main()
        elif job.launch.kind != "report":
            meter = Meter()
            if "meter" in script:
                meter = spending.LocalMeter(job.launch.root, job.launch.sweep)
            workers = Workers(job.launch, [int(job.id.partition("_")[2])], None, meter)
            workers.seconds_until_killed = seconds_until_killed
            with suppress(Killed):
                workers.run()
        self.jobs.pop(job.id, None)

    def run_all_jobs(self):
        for _ in range(200):
            if not self.jobs:
                return
            self.run_next_job()
        raise AssertionError("the campaign queues jobs for ever")

    def train(self, assignment, entry, options, workers):
        condition = entry.condition
        if condition.p in self.crashing_sizes:
            raise UserCodeError("the user's code crashed")
        path = layout.condition(assignment.launch.root, condition)
        share = 1 - condition_file.read_progress(path, condition, entry.seeds).share
        steps = entry.seeds * condition.training.max_steps
        contents = synthetic_contents(entry)
        contents.provenance[0]["seconds"] = steps * SECONDS_PER_SEED_STEP
        for second in range(round(share * steps * SECONDS_PER_SEED_STEP * self.slowness)):
            if second == workers.seconds_until_killed:
                raise Killed
            self.billed += 1
            workers.usage.count(1)
            if workers.usage.has_run_out:
                if share == 1:  # As after a purge, the file now holds only unfinished seeds.
                    run = contents.trajectories
                    run.logs[:] = 0
                    run.state[:] = SeedState.UNFINISHED
                    assignment.save(contents)
                return training.Result(is_done=False, has_gained=True)
        if share:
            assignment.save(contents)
        return training.Result(is_done=True, has_gained=True)


class User:
    """Runs commands in this process, against the simulation."""

    def __init__(self, project, slurm):
        self.project = project
        self.root = project.root
        self.slurm = slurm

    @classmethod
    @contextmanager
    def of(cls, project):
        with (slurm := CampaignSimulation()).installed():
            yield cls(project, slurm)

    def run(self, command, *arguments):
        with mock.patch("sys.argv", ["", *map(str, arguments), "--root", str(self.root)]):
            return importlib.import_module(f"hpc.{command}").main()

    def submit(self, sweep, budget_seconds, *arguments):
        return self.run("submit", sweep, "--budget", budget_seconds / 3600, *arguments)

    def purge(self):
        shutil.rmtree(layout.conditions(self.root), ignore_errors=True)

    def lose(self, pattern, sweep="tiny"):
        """Delete the files and folders in a sweep's folder that match a pattern."""
        for path in list(layout.sweep(self.root, sweep).glob(pattern)):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)

    def seeds(self, sweep="tiny"):
        return sweep_tables.load(self.root, manifest.read(self.root, sweep)).seeds
