"""A launch: one local run or one Slurm job, as a folder of small records in `ROOT/launches`.

launch.json    who started it, written first; its owner touches it as a heartbeat
tasks.json     its conditions, by index, and the options for training them
receipt.json   written when the owner is through: Slurm's job id, if there is one
N.json, N.log  the latest attempt at task N, and its log
"""

import dataclasses
import json
import os
import platform
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from hpc.config.options import Options
from observables.files import atomic, layout
from observables.files.manifest import Entry

FORMAT = 1
HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 120

Kind = Literal["local", "array", "report"]


@dataclass(frozen=True)
class Attempt:
    host: str
    state: Literal["running", "interrupted", "failed", "done"]
    reason: str = ""
    stalls: int = 0
    """Attempts in a row that gained no step."""


@dataclass(frozen=True)
class Launch:
    folder: Path
    sweep: str
    kind: Kind
    host: str
    pid: int
    process_started: float

    @classmethod
    def new(cls, root: Path, sweep: str, kind: Kind) -> "Launch":
        """A launch owned by this process. Nothing is written yet."""
        name = f"{sweep}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        folder = layout.launches(root) / name
        return cls(
            folder, sweep, kind, platform.node(), os.getpid(), psutil.Process().create_time()
        )

    @classmethod
    def read(cls, folder: Path) -> "Launch":
        record = json.loads((folder / "launch.json").read_bytes())
        del record["format"]
        return cls(folder, **record)

    @classmethod
    def exists(cls, folder: Path) -> bool:
        return (folder / "launch.json").exists()

    @classmethod
    def of_sweep(cls, root: Path, sweep: str) -> list["Launch"]:
        found = (
            cls.read(path.parent) for path in layout.launches(root).glob(f"{sweep}-*/launch.json")
        )
        return sorted((each for each in found if each.sweep == sweep), key=lambda each: each.folder)

    @property
    def root(self) -> Path:
        return layout.root_of_launch(self.folder)

    @property
    def job_name(self) -> str:
        """Slurm is asked by name, which is known even if `sbatch` never told us the id."""
        return f"grokfss-{self.folder.name}"

    @contextmanager
    def owned(self, entries: Sequence[Entry], options: Options) -> Iterator[dict[str, str]]:
        """Write the launch, and keep it alive until the block ends. Yields the receipt to fill."""
        tasks = {
            "options": dataclasses.asdict(options),
            "entries": [dataclasses.asdict(entry) for entry in entries],
        }
        record = {"format": FORMAT, **dataclasses.asdict(self)}
        del record["folder"]
        atomic.replace(self.folder / "tasks.json", json.dumps(tasks))
        atomic.replace(self.folder / "launch.json", json.dumps(record))
        through = threading.Event()
        threading.Thread(target=self._beat, args=(through,), daemon=True).start()
        receipt: dict[str, str] = {}
        try:
            yield receipt
        finally:
            through.set()
            atomic.replace(self.folder / "receipt.json", json.dumps(receipt))

    def _beat(self, through: threading.Event) -> None:
        while not through.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self.folder / "launch.json")

    def owner_is_alive(self) -> bool:
        """Whether the process that runs, or is still submitting, this launch is at work."""
        if (self.folder / "receipt.json").exists():
            return False
        if self.host != platform.node():
            return time.time() - (self.folder / "launch.json").stat().st_mtime < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_started) < 5
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def task(self, index: int) -> tuple[Entry, Options]:
        tasks = json.loads((self.folder / "tasks.json").read_bytes())
        return Entry.from_dict(tasks["entries"][index]), Options(**tasks["options"])

    def log_path(self, index: int) -> Path:
        return self.folder / f"{index}.log"

    def attempt(self, index: int) -> Attempt | None:
        path = self.folder / f"{index}.json"
        return Attempt(**json.loads(path.read_bytes())) if path.exists() else None

    def record(self, index: int, attempt: Attempt) -> None:
        # On a full disk the log still gets the reason, and status falls back on that.
        with suppress(OSError):
            atomic.replace(self.folder / f"{index}.json", json.dumps(dataclasses.asdict(attempt)))
