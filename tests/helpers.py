"""Running the commands as a user would, and making small inputs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import warm

from observables.column_names import SCALARS
from observables.experiment import protocols
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings, TrainingSettings
from observables.store import condition_file, layout, manifest
from observables.store.condition_file import Contents
from observables.trajectory import SeedState, Trajectories

CHECKOUT = warm.CHECKOUT
DATA = Path(__file__).parent / "data"

TINY = {
    "name": "tiny",
    "primes": [7],
    "fractions": [0.6],
    "seeds": 3,
    "model.width": 8,
    "model.layers": 1,
    "model.heads": 2,
    "model.feedforward": 16,
    "training.batch_size": 16,
    "training.learning_rate": 5e-3,
    "training.max_steps": 100,
}

DEFAULTS = protocols.SETTINGS["default"]
"""What a sweep file such as `TINY` gets, and `tiny_condition` does not."""


def tiny_condition(p=7, fraction=0.6, operation="add", **changes):
    """`changes` are settings, written as in training__max_steps=10."""
    base = Condition(
        operation,
        p,
        fraction,
        model=ModelSettings(width=8, layers=1, heads=2, feedforward=16),
        training=TrainingSettings(learning_rate=5e-3, batch_size=16, max_steps=100),
    )
    return base.with_settings(dotted(changes))


# Loose enough that the seeds of a tiny model "grok", and settle, at different steps.
STOPPING = {
    "training__max_steps": 122,
    "training__log_every": 5,
    "observables__tail_logs": 5,
    "observables__grok_logs": 2,
    "observables__grok_accuracy": 0.0,
    "observables__grok_std": 1.0,
    "observables__train_accuracy": 0.3,
    "observables__stop_steps": 10,
    "observables__stop_logs": 3,
    "observables__stop_std": 0.05,
}


def dotted(changes):
    return {key.replace("__", "."): value for key, value in changes.items()}


def toml(values):
    return "".join(
        toml({f"{key}.{name}": x for name, x in value.items()})
        if isinstance(value, dict)
        else f"{key} = {json.dumps(value)}\n"
        for key, value in values.items()
    )


class Project:
    """A scratch working folder, with its root in `runs`, in which commands are run.

    Each command has a process of its own, which is usually a fork of the server in `warm.py`.
    """

    def __init__(self, folder, env=None):
        self.folder, self.root = folder, folder / "runs"
        folder.mkdir(exist_ok=True)
        self.env = os.environ | {"PYTHONPATH": str(CHECKOUT)} | (env or {})
        self._started = []

    def sweep(self, **changes):
        values = TINY | dotted(changes)
        path = self.folder / f"{values['name']}.toml"
        path.write_text(toml(values))
        return path

    def site(self, **values):
        path = self.folder / "site.toml"
        path.write_text(toml({"partition": "a100"} | dotted(values)))
        return path

    def start(self, module, *arguments, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = warm.popen(command, cwd=self.folder, env=self.env, **options)
        self._started.append(process)
        return process

    def run(self, module, *arguments, fails=False, **options):
        process = self.start(module, *arguments, **options)
        output = process.communicate(timeout=600)[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output
        return output

    def train(self, sweep, *arguments, **options):
        return self.run("hpc.submit", sweep, *LOCALLY, *arguments, **options)

    def status(self):
        return json.loads(self.run("hpc.status", "--json", stderr=subprocess.DEVNULL))

    def states(self):
        return [row["state"] for row in self.status()]

    def files(self):
        return sorted(self.root.glob("conditions/*.h5"))

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.root.glob("launches/*/*.log")))

    def saved_step(self):
        steps = [0]
        for path in self.files():
            with h5py.File(path, locking=False) as file:
                steps.append(json.loads(file.attrs["provenance"])[-1]["last_step"])
        return max(steps)

    def stand_in(self, program, script):
        """Put a shell script in front of `program` on the PATH."""
        path = self.folder / "bin" / program
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}:{self.env['PATH']}"
        return path

    def at_start_up(self, *lines):
        """Have every Python process of this project run these lines first."""
        folder = self.folder / "start-up"
        folder.mkdir(exist_ok=True)
        with (folder / "sitecustomize.py").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        self.env["PYTHONPATH"] = f"{folder}:{CHECKOUT}"

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            if process.stdout:
                process.stdout.close()


LOCALLY = ("--local", "--device", "cpu", "--no-compile")
# A sweep remembers that it saved at every step, and a save takes far longer than a tiny step.
SAVING_RARELY = ("--checkpoint-seconds", 60)


def arrays_of(path):
    """Every log, and every array that is kept of each seed at each step."""
    contents = condition_file.read(path, condition_file.read_condition(path))
    run = contents.trajectories
    assert SeedState.UNFINISHED not in run.state
    arrays = run.values | {"logs": run.logs, "state": run.state}
    for each in contents.checkpoints:
        for row, seed in enumerate(each.seeds):
            arrays |= {(each.step, seed, name): x[row] for name, x in each.arrays.items()}
    return {name: x.tobytes() for name, x in arrays.items()}


def assert_same_results(files, others):
    assert [path.name for path in files] == [path.name for path in others] != []
    for path, other in zip(files, others, strict=True):
        assert arrays_of(path) == arrays_of(other)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def frame_of(samples):
    """A `Samples` as a table of size, control, seed, value."""
    return pd.concat(
        [
            pd.DataFrame(
                {"size": series.size, "control": x, "seed": cell.seeds, "value": cell.values}
            )
            for series in samples.series
            for x, cell in zip(series.controls, series.cells, strict=True)
        ],
        ignore_index=True,
    )


def synthetic_contents(entry):
    """A finished file's made-up seeds, which grok above f = 0.4, and sooner at higher f."""
    condition = entry.condition
    random = np.random.default_rng(int(condition.key[-8:], 16))
    made = Trajectories.empty(condition, entry.seeds)
    time = made.steps / condition.training.max_steps
    ease = (condition.fraction - 0.4) * condition.p**0.5 * min(condition.weight_decay, 1)
    when = 0.6 - ease + random.normal(0, 0.1, (entry.seeds, 1))
    grokked = 0.5 + np.tanh((time - when.clip(min=0.1)) * 20) / 2
    for name in SCALARS:
        made.values[name][:] = grokked + random.normal(0, 1e-3, grokked.shape)
    made.values["train_accuracy"][:] = (time * 20).clip(max=1)
    decay = (0.02 + 0.3 * grokked + random.uniform(0, 0.01, when.shape)).astype(np.float32)
    masses = np.exp(-decay[..., None] * np.arange(condition.model.width, dtype=np.float32))
    masses /= masses.sum(axis=-1, keepdims=True)
    made.values["spectrum"] = masses
    made.values["htc"] = np.log(masses[..., :5].sum(-1) / masses[..., 5:].sum(-1), dtype=float)
    made.logs[:], made.state[:] = condition.training.logs, SeedState.COMPLETED
    attempt = dict.fromkeys(("date", "code", "torch", "device", "precision"), "synthetic")
    attempt |= {"compiled": False, "warnings": [], "first_step": 0, "seconds": 1.0}
    return Contents(made, [], [attempt])


def write_synthetic_sweep(root, sweep):
    for entry in sweep.entries:
        condition_file.write(layout.condition(root, entry.condition), synthetic_contents(entry))
    manifest.write(root, sweep)
