"""A simulated Slurm, whose jobs run the real worker around a training that waits for orders."""

import itertools
import os
import queue
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hpc.jobs.launch import Launch
from hpc.jobs.scheduler import SchedulerError
from hpc.run import task as job_program
from hpc.worker import training
from observables.store import condition_file, layout
from observables.store.condition_file import Contents
from observables.trajectory import SeedState, Trajectories


class Killed(BaseException):
    pass


def stored(root, condition):
    """Return the trajectories in a condition's file, as the file system's server has them."""
    path = layout.condition(root, condition)
    if not os.access(path, os.F_OK):
        return Trajectories.empty(condition, 0)
    return condition_file.read_trajectories(path, condition)


def seeds_done(root, condition):
    return int((stored(root, condition).state != SeedState.UNFINISHED).sum())


@dataclass
class Job:
    id: str
    name: str
    partition: str
    launch: Launch
    state: str = "PENDING"
    orders: queue.Queue = field(default_factory=queue.Queue)
    pauses: queue.Queue = field(default_factory=queue.Queue)
    """Gets an item whenever the job waits for an order, or has ended."""
    restarts: int = 0
    freezes_in_its_save: bool = False

    def work(self):
        try:
            threading.current_thread().job = self
            variables = {
                "SLURM_ARRAY_TASK_ID": self.id.partition("_")[2],
                "SLURM_RESTART_COUNT": str(self.restarts),
            }
            launch, tasks = job_program.begin(self.launch, variables)
            for task in tasks:
                if training.attempt(launch, task, self).state == "interrupted":
                    break
        except Killed:
            pass
        finally:
            self.pauses.put("ended")

    def next_order(self):
        self.pauses.put("waiting")
        return self.orders.get()


class AtOnce:
    """A local run, which finishes whatever it starts."""

    partition = None

    def __init__(self, launch, tasks, listener, meter):
        self.launch = launch
        self.tasks = tasks
        self.outcomes = {}
        self.is_stopping = False

    def run(self, slots, tick):
        self.outcomes = {task: training.attempt(self.launch, task, self) for task in self.tasks}

    def next_order(self):
        return "finish"


class Simulation:
    def __init__(self, on_training):
        self.jobs = {}
        self.trainers = Counter()
        self._on_training = on_training
        self._ids = itertools.count(1)
        self.frozen = []
        """The runs that Slurm has given up for lost, and that may yet go on."""
        self._replace = os.replace

    def run(self, cluster, program, *arguments, **options):
        """In place of the real commands."""
        if program == "sbatch":
            return self._sbatch(Path(*arguments))
        if program == "squeue":
            return "".join(f"{j.id}|{j.state}|{j.name}|None\n" for j in self.jobs.values())
        if program == "scancel":
            for job in list(self.jobs.values()):
                if {job.id, job.id.partition("_")[0]} & set(arguments):
                    self.order(job, "stop")
            return ""
        return "MaxArraySize = 2"

    def _sbatch(self, script):
        options = dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", script.read_text()))
        if options["partition"] == "refusing":
            raise SchedulerError("invalid partition")
        number = next(self._ids)
        launch = Launch.read(script.parent)
        ids = [str(number)]
        if "array" in options:
            ids = [f"{number}_{task}" for task in range(len(launch.tasks().entries))]
        for job_id in ids:
            self.jobs[job_id] = Job(job_id, options["job-name"], options["partition"], launch)
        return f"Submitted batch job {number}"

    def start(self, job):
        job.state = "RUNNING"
        if job.launch.kind == "report":
            del self.jobs[job.id]
            return
        threading.Thread(target=job.work, daemon=True).start()
        self._await(job)

    def order(self, job, order):
        """finish, save, stop or kill."""
        if job.state == "PENDING":
            del self.jobs[job.id]
        else:
            job.orders.put(order)
            self._await(job)

    def preempt(self, job):
        self.order(job, "stop")
        self._requeue(job)

    def freeze(self, job, is_requeued):
        """Stop a job between a save's last check and its write, and have Slurm give it up."""
        job.orders.put("freeze")
        if job.pauses.get(timeout=60) != "ended":
            self.frozen.append(job)
        del self.jobs[job.id]
        if is_requeued:
            self._requeue(job)

    def thaw(self, job):
        """Let a frozen run go on, until it would next train. Slurm then kills it."""
        self.frozen.remove(job)
        job.state = "LOST"
        job.orders.put("go on")
        while job.pauses.get(timeout=60) != "ended":
            job.orders.put("kill")

    def replace(self, source, path):
        """In place of `os.replace`."""
        job = getattr(threading.current_thread(), "job", None)
        if job and job.freezes_in_its_save and str(path).endswith(".h5"):
            job.freezes_in_its_save = False
            job.next_order()
        self._replace(source, path)

    def _requeue(self, job):
        again = Job(job.id, job.name, job.partition, job.launch, restarts=job.restarts + 1)
        self.jobs[job.id] = again

    def _await(self, job):
        if job.pauses.get(timeout=60) == "ended":
            del self.jobs[job.id]

    def train(self, assignment, entry, options, job):
        """In place of the real training."""
        root = assignment.launch.root
        if seeds_done(root, entry.condition) >= entry.seeds:
            return training.Result(is_done=True, has_gained=False)
        if getattr(job, "state", "") == "LOST":
            raise Killed
        run = stored(root, entry.condition).grown(entry.seeds)
        self.trainers[entry.condition.key] += 1
        try:
            self._on_training(entry, job.partition, assignment.launch)
            while (order := job.next_order()) == "save":
                assignment.wanted()
        finally:
            self.trainers[entry.condition.key] -= 1
        if order == "kill":
            raise Killed
        if order == "freeze":
            job.freezes_in_its_save = True
            assignment.save(Contents(run, [], []))
        if order == "finish":
            run.logs[: entry.seeds] = entry.condition.training.logs
            run.state[: entry.seeds] = SeedState.COMPLETED
            assignment.save(Contents(run, [], []))
        return training.Result(is_done=order == "finish", has_gained=True)
