"""Which task may train a condition, decided without locks.

`ROOT/claims/KEY.N` names the Nth task that was given the condition, and the highest N holds it.
To take over from a dead task one creates N + 1, which only one process can do. A task that was
wrongly taken for dead sees N + 1 and ends without saving, as `atomic.replace` ensures.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpc.jobs.launch import Launch, SupersededError
from observables.store import atomic, fresh, layout
from observables.support.errors import UserError


class Holder(NamedTuple):
    """The task that a claim names."""

    launch_folder: Path
    task: int


@dataclass(frozen=True)
class Claim:
    """The Nth claim on one condition."""

    root: Path
    key: str
    number: int
    """0 stands for a condition that nobody has claimed."""

    @property
    def path(self) -> Path:
        return layout.claims(self.root) / f"{self.key}.{self.number}"

    @property
    def successor(self) -> "Claim":
        return Claim(self.root, self.key, self.number + 1)

    def holder(self) -> Holder | None:
        """Return the task that it names. None if it names none, or that launch was deleted."""
        text = self.text() if self.number else None
        if text is None:
            return None
        name, _, index = text.strip().partition(" ")
        if not index.isdigit():
            raise UserError(
                f"{self.path} is damaged, so it is not known who trains that condition; run "
                "`python -m hpc.cancel` on its sweep, delete the file, and resume"
            )
        folder = layout.launches(self.root) / name
        return Holder(folder, int(index)) if Launch.exists(folder) else None

    def text(self) -> str | None:
        """Return the claim's text, or None if it is a symbolic link that leads nowhere.

        Where hard links are made as symbolic ones, a new claim is such a link for an instant, and
        an old root may hold one for good.
        """
        with suppress(FileNotFoundError):
            return fresh.read_bytes(self.path).decode(errors="replace")
        return None if self.path.is_symlink() else self.path.read_text(errors="replace")

    def pass_to(self, launch: Launch, index: int) -> bool:
        """Give the condition to a new task. False if another process got there first."""
        return self._pass_to(_text(launch, index))

    def take_back(self) -> bool:
        """Give the condition to no task. False if another process got there first."""
        return self._pass_to("nobody 0\n")

    def _pass_to(self, text: str) -> bool:
        try:
            atomic.create(self.successor.path, text)
        except FileExistsError:
            return False
        return True

    def is_superseded(self) -> bool:
        """Whether a later claim has taken the condition over."""
        return self.successor.path.name in fresh.names(layout.claims(self.root))


def check_is_held(launch: Launch, task: int, key: str) -> None:
    """Raise `SupersededError` if this run of a task may no longer write the condition's file.

    It goes by the name in the latest claim, since the numbers start again if claims are purged.
    """
    launch.check_is_latest_run(task)
    claim = latest(launch.root, [key])[key]
    if claim.number and claim.text() != _text(launch, task):
        raise SupersededError


def _text(launch: Launch, task: int) -> str:
    return f"{launch.name} {task}\n"


def latest(root: Path, keys: list[str]) -> dict[str, Claim]:
    """Return the highest claim on each of these conditions, by key."""
    numbers = dict.fromkeys(keys, 0)
    for name in fresh.names(layout.claims(root)):
        key, _, number = name.rpartition(".")
        if key in numbers and number.isdigit():
            numbers[key] = max(numbers[key], int(number))
    return {key: Claim(root, key, number) for key, number in numbers.items()}
