"""A launch: one local run or one Slurm job, as a folder of small records in `ROOT/launches`.

launch.json    who started it and where, written first; its owner touches it as a heartbeat
tasks.json     its conditions, by index, and the resources for training them
receipt.json   written when the owner is through: Slurm's job id, if there is one
N.json, N.log  the latest attempt at task N, and its log
N.restart-R    task N's job, or with N = job a packed one, has begun its Rth run after a requeue
job.sh         what `sbatch` was given
job.log        a packed job's own log; `started` exists once it has got as far as its workers
"""

import dataclasses
import json
import os
import platform
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import psutil

from hpc.jobs import scheduler
from hpc.jobs.resources import Options, Resources
from hpc.jobs.scheduler import Address
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout, records
from observables.store.manifest import entry_from_dict
from observables.support.errors import UserError

T = TypeVar("T")

FORMAT = 1
HEARTBEAT_SECONDS = 10
"""A launch's owner touches `launch.json` this often."""
SILENCE_SECONDS = 120
"""An owner on another host counts as dead after this long without a heartbeat."""

_IF_DAMAGED = "delete that file once `squeue` shows no job of this sweep, and resume"

Kind = Literal["local", "array", "pack", "report"]


class SupersededError(Exception):
    """Another task, or a later run of the same job, has taken this task's condition over."""


@dataclass(frozen=True)
class Attempt:
    """What a task has recorded about its latest run."""

    host: str
    state: Literal["running", "interrupted", "failed", "done", "superseded", "withdrawn"]
    reason: str = ""
    stalls: int = 0
    """How many attempts in a row have gained no step."""

    @property
    def is_final(self) -> bool:
        """Whether the task has ended for good, even if its job lives on."""
        return self.state not in ("running", "interrupted")


class Tasks(NamedTuple):
    """What a launch was started for: an entry for each task, by number, and the resources."""

    entries: list[Entry]
    resources: Resources


@dataclass(frozen=True)
class Launch:
    """One local run or one Slurm job. It reads and writes the records in its folder.

    Its owner is the process that created it, which `host`, `pid` and `process_started` identify.
    """

    folder: Path
    sweep: str
    kind: Kind
    host: str
    pid: int
    process_started: float
    cluster: str = ""
    uid: int | None = None
    root_then: str = ""
    """Where the root was at the launch. It is empty in format 1."""
    inode: int = 0
    """The inode that the launch's folder had then. It is 0 in format 1."""
    restarts: int = dataclasses.field(default=0, compare=False)
    """Inside a job, how often Slurm had requeued it before this run. It is not stored."""

    @classmethod
    def new(cls, root: Path, sweep: str, kind: Kind, cluster: str = "") -> "Launch":
        """Name a new launch that this process owns. Nothing is written until `owned`."""
        name = f"{sweep}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        return cls(
            layout.launches(root) / name,
            sweep,
            kind,
            host=platform.node(),
            pid=os.getpid(),
            process_started=psutil.Process().create_time(),
            cluster=cluster,
            uid=os.getuid(),
            root_then=str(root),
        )

    @classmethod
    def read(cls, folder: Path) -> "Launch":
        def build(record: dict[str, Any]) -> "Launch":
            del record["format"]
            return cls(folder, **record)

        return records.read(folder / "launch.json", build, _IF_DAMAGED)

    @classmethod
    def exists(cls, folder: Path) -> bool:
        return fresh.exists(folder / "launch.json")

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def root(self) -> Path:
        return layout.root_of_launch(self.folder)

    @property
    def job_name(self) -> str:
        return f"grokfss-{self.name}"

    @property
    def address(self) -> Address:
        return Address(self.job_name, self.cluster, self.uid)

    def is_a_copy(self) -> bool:
        """Whether this root is a copy of the one that was launched. Only the original owns jobs.

        Renaming keeps a folder's inode, and copying does not. Nor does a move to another file
        system, but that leaves no original behind. Some file systems change inodes by themselves,
        so a root in the same place counts as a copy only where there is no Slurm to ask.
        """
        if not self.inode or self.folder.stat().st_ino == self.inode:
            return False
        if str(self.root) == self.root_then:
            return self.kind != "local" and not scheduler.is_installed()
        try:
            return not self._record_then.samefile(self.folder / "launch.json")
        except (FileNotFoundError, NotADirectoryError):
            # From another machine, an original that still exists cannot be seen either.
            return not self._is_within_reach()
        except OSError:
            return True

    @property
    def _record_then(self) -> Path:
        """Return the path at which `launch.json` was written."""
        return layout.launches(Path(self.root_then)) / self.name / "launch.json"

    def _is_within_reach(self) -> bool:
        """Whether this user, on this machine, could stop the launch."""
        if self.uid != os.getuid():
            return False
        return self.host == platform.node() if self.kind == "local" else scheduler.is_installed()

    @cached_property
    def trouble(self) -> str:
        """Return why the launch's live jobs cannot succeed, or an empty string."""
        if not self.root_then or self._record_then.exists():
            return ""
        return f"its job needs the root at {self.root_then}; move it back, or cancel and resume"

    def check_in_place(self) -> None:
        """Raise `UserError` if the root has gone, because a save would make it again."""
        if not self.folder.exists():
            raise UserError(
                f"the root {self.root} was moved or deleted during training, so this stops; "
                "resume it where it is now"
            )

    @contextmanager
    def owned(self, entries: Sequence[Entry], resources: Resources) -> Iterator[dict[str, str]]:
        """Write the launch's records, and keep its heartbeat going until the block ends.

        Yields the receipt, in which the caller puts Slurm's `job_id`. It is written at the end.
        """
        tasks = {**dataclasses.asdict(resources), "entries": list(map(dataclasses.asdict, entries))}
        atomic.replace(self.folder / "tasks.json", json.dumps(tasks))
        record = {"format": FORMAT, **dataclasses.asdict(self), "inode": self.folder.stat().st_ino}
        del record["folder"], record["restarts"]
        atomic.replace(self.folder / "launch.json", json.dumps(record))
        through = threading.Event()
        threading.Thread(target=self._beat, args=(through,), daemon=True).start()
        receipt: dict[str, str] = {}
        try:
            yield receipt
        finally:
            through.set()
            self._write("receipt.json", receipt)

    def _beat(self, through: threading.Event) -> None:
        while not through.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self.folder / "launch.json")

    def owner_is_alive(self) -> bool:
        """Whether the process that runs, or is still submitting, this launch is at work."""
        if fresh.exists(self.folder / "receipt.json"):
            return False
        if self.host != platform.node():
            return time.time() - (self.folder / "launch.json").stat().st_mtime < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_started) < 5
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def tasks(self) -> Tasks:
        def build(document: dict[str, Any]) -> Tasks:
            entries = [entry_from_dict(values) for values in document["entries"]]
            return Tasks(entries, Resources.from_dict(document))

        return self._read_tasks(build)

    def entry(self, task: int) -> Entry:
        return self._read_tasks(lambda document: entry_from_dict(document["entries"][task]))

    def options(self) -> Options:
        return self._read_tasks(lambda document: Options(**document["options"]))

    def _read_tasks(self, build: Callable[[dict[str, Any]], T]) -> T:
        cure = f"run `python -m hpc.cancel {self.sweep}`, and resume"
        return records.read(self.folder / "tasks.json", build, cure)

    def log_path(self, task: int) -> Path:
        return self.folder / f"{task}.log"

    def job_log(self, task: int = 0) -> Path:
        """Return the file to which Slurm writes the output of this task's job."""
        return self.folder / "job.log" if self.kind == "pack" else self.log_path(task)

    def note_start(self) -> None:
        """Record that a packed job has got as far as starting its workers."""
        self._write("started", True)

    def has_started(self) -> bool:
        return self.kind == "pack" and fresh.exists(self.folder / "started")

    def restarted(self, task: int, restarts: int) -> "Launch":
        """Return the launch as this run of a task's job has it, and supersede the earlier runs.

        Slurm requeues the job of a node that is silent, but that node may only be frozen.
        """
        if restarts:
            atomic.replace(self.folder / f"{self._restart_prefix(task)}{restarts}", "")
        return dataclasses.replace(self, restarts=restarts)

    def check_is_latest_run(self, task: int) -> None:
        """Raise `SupersededError` if a later run of this task's job has begun."""
        prefix = self._restart_prefix(task)
        for name in fresh.names(self.folder):
            number = name.removeprefix(prefix)
            if name.startswith(prefix) and number.isdigit() and int(number) > self.restarts:
                raise SupersededError

    def _restart_prefix(self, task: int) -> str:
        return f"{task if self.kind == 'array' else 'job'}.restart-"

    def attempt(self, task: int) -> Attempt | None:
        """Return the task's latest record. None if it has none, or if the record is damaged."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            return Attempt(**json.loads(fresh.read_bytes(self.folder / f"{task}.json")))
        return None

    def has_ended_for_good(self, task: int) -> bool:
        attempt = self.attempt(task)
        return attempt is not None and attempt.is_final

    def record(self, task: int, attempt: Attempt) -> None:
        """Replace the task's record, unless a later run of its job has begun."""
        with suppress(SupersededError, OSError):
            self.check_is_latest_run(task)
            atomic.remove_leftovers(self.folder / f"{task}.json")
            document = dataclasses.asdict(attempt)
            self._write(f"{task}.json", document, partial(self.check_is_latest_run, task))

    def _write(self, name: str, document: Any, check: Callable[[], None] = lambda: None) -> None:
        # On a full disk the log still gets the reason, and status falls back on that.
        if self.folder.exists():
            with suppress(OSError):
                atomic.replace(self.folder / name, json.dumps(document), check)


def find_launches(root: Path, sweep: str) -> list[Launch]:
    """Return the sweep's launches, oldest first."""
    folders = fresh.find(layout.launches(root), f"{sweep}-{'[0-9]' * 8}-*")
    launches = (Launch.read(folder) for folder in folders if Launch.exists(folder))
    return [launch for launch in launches if launch.sweep == sweep]
