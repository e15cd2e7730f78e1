"""Writing and queueing the batch scripts of arrays, packed jobs and closing jobs, with submitit."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import submitit

from hpc.jobs import code, relay, scheduler
from hpc.jobs.causes import HOST_LINE
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Resources
from hpc.jobs.site import Directives, Site
from hpc.sweeps import campaign_record
from hpc.worker import training
from observables.store import atomic, layout, trust, user_files

_JOB_PREFIXES = (
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "SUBMITIT_",
    "PMI_",
    "PMIX_",
    "GROKFSS_METER",
    relay.VARIABLE,
)
_SBATCH_INPUTS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_UMASK", "SLURM_HINT")
_ALLOCATION_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")
# Any SBATCH_ variable beats the script, so only these stay, and only where the script is silent.
_SITE_DEFAULTS = ("account", "qos", "partition", "reservation", "constraint", "wckey")
_CLOSING_MINUTES = 30


class Batch(submitit.SlurmExecutor):
    """The batch script of one launch, which runs a plain command.

    submitit's pickled callables are not used. It puts them in place only after `sbatch` has
    answered, so a job queued by an `sbatch` that timed out would find none. Its signal handlers
    also save nothing on TERM.
    """

    def __init__(
        self,
        launch: Launch,
        site: Site,
        options: Directives,
        command: list[str],
        after: Sequence[str],
        device: str,
    ) -> None:
        super().__init__(launch.folder)
        self._path = launch.folder / "job.sh"
        self.command = shlex.join(command)
        common = {key: getattr(site, key) for key in ("partition", "account", "qos")}
        merged = common | {"clusters": site.cluster, "ntasks": 1, "chdir": str(launch.folder)}
        self.options = {
            name: value
            for name, value in (merged | options).items()
            if value != "" and value is not False
        }
        self.update_parameters(
            job_name=launch.job_name,
            dependency=f"afterany:{':'.join(after)}" if after else None,
            wckey=None,
            stderr_to_stdout=True,
            use_srun=False,
            setup=[*_slurm_bin(), *_metering(launch, site, device), *_setup(launch.root, site)],
            # submitit would take the signal from SUBMITIT_PREEMPT_SIGNAL.
            additional_parameters=self.options | {"signal": f"USR2@{site.lead_seconds}"},
        )

    @classmethod
    def affinity(cls) -> int:
        return 1  # A dry run writes the script where there is no Slurm.

    @property
    def script(self) -> str:
        return self._make_submission_file_text(self.command, "")

    def queue(self) -> str:
        """Run `sbatch`, and return the job's id."""
        atomic.replace(self._path, self.script)
        inherited = {name: value for name, value in os.environ.items() if self._is_inherited(name)}
        return scheduler.submit(self._path, inherited)

    def _is_inherited(self, name: str) -> bool:
        """Whether the job should get this environment variable from the submitting process."""
        if name.startswith("SBATCH_"):
            option = name.removeprefix("SBATCH_").lower()
            return option in _SITE_DEFAULTS and option not in self.options
        if name in _ALLOCATION_VARIABLES:
            return "SLURM_JOB_ID" not in os.environ
        return name in _SBATCH_INPUTS or not name.startswith(_JOB_PREFIXES)


def array(
    launch: Launch, resources: Resources, size: int, throttle: int, after: Sequence[str] = ()
) -> Batch:
    """Return an array of `size` tasks, `throttle` of which run at once, behind the jobs `after`."""
    options = {"array": f"0-{size - 1}%{throttle}", "output": str(launch.folder / "%a.log")}
    return _training(launch, resources, options, [], after)


def pack(launch: Launch, resources: Resources, after: Sequence[str] = ()) -> Batch:
    """Return a packed job, whose workers take the launch's tasks one after another."""
    # Left to itself, srun may bind the one task to one core of its node.
    options = {"output": str(launch.job_log())}
    return _training(launch, resources, options, ["--cpu-bind=none"], after)


def _training(
    launch: Launch,
    resources: Resources,
    of_this_kind: dict[str, str],
    srun_args: list[str],
    after: Sequence[str],
) -> Batch:
    site = resources.site
    assert site is not None
    options: Directives = {
        "constraint": site.constraint,
        "exclude": site.exclude,
        **site.sbatch,
        **of_this_kind,
        "time": site.time_minutes,
        "requeue" if site.requeue else "no-requeue": True,
    }
    if site.partition:
        options["partition"] = site.partition
    # Slurm sends the warning signal to steps only, so the task must run under srun.
    srun = [scheduler.program_path("srun"), "--unbuffered", "--export=ALL", *srun_args]
    if cpus := site.sbatch.get("cpus-per-task"):
        srun.append(f"--cpus-per-task={cpus}")  # Slurm 22.05 does not pass it on.
    task = _python(launch, site, ["hpc.run.task", str(launch.folder)])
    command = [*srun, *site.srun_args, *task]
    return Batch(launch, site, options, command, after, resources.options.device)


def closing(launch: Launch, resources: Resources, after: Sequence[str]) -> Batch:
    """Return the closing job, which starts when the jobs `after` have ended.

    Unless the profile sends it to another partition, it asks for what the tasks' partition demands.
    """
    site = resources.site
    assert site is not None
    options: Directives = {"time": min(_CLOSING_MINUTES, site.time_minutes)}
    demanded: Sequence[str] = ("account", "wckey")
    if "partition" not in site.report:
        options |= {"constraint": site.constraint, "exclude": site.exclude}
        demanded = _SITE_DEFAULTS
    options |= {key: value for key, value in site.sbatch.items() if key in demanded}
    if site.partition:
        options["partition"] = site.partition
    options |= {**site.report, "output": str(launch.job_log())}
    command = ["fss.report", "--root", str(launch.root)]
    if going := campaign_record.read(launch.root, launch.sweep):
        # A node may not see the user's marks of trust, so the script carries them.
        digests = {
            digest for entry in going.asked for digest in user_files.runnable(entry.condition)
        }
        trusted = sorted(filter(trust.is_granted, digests))
        command = ["hpc.campaign.closing", str(launch.folder), *trusted]
    command = _python(launch, site, command)
    return Batch(launch, site, options, command, after, resources.options.device)


def _expanding(path: str) -> str:
    """Quote a path for bash, but let ~, $NAME and ${NAME} expand.

    A variable that is unset gives a path that says so.
    """
    parts = re.split(r"\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)", re.sub("^~(?=/|$)", "$HOME", path))
    quoted = [shlex.quote(parts.pop(0))]
    for braced, bare, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        name = braced or bare
        quoted += [f'"${{{name}:-/dev/null/{name}-is-unset}}"', shlex.quote(text)]
    return "".join(quoted)


def _python(launch: Launch, site: Site, program: list[str]) -> list[str]:
    """Return the command that runs a module with its arguments, through the site's own `python`."""
    if not site.python:
        return [sys.executable, "-u", "-m", *program]
    shell = code.snapshot_path(launch.root) / "hpc/run/above_wrapper.sh"
    return ["bash", str(shell), str(launch.folder), site.python, *program]


def _slurm_bin() -> list[str]:
    """Return the line that tells the meter and the job's Python where Slurm's programs are."""
    folder = os.environ.get(scheduler.BIN_VARIABLE)
    return [f"export {scheduler.BIN_VARIABLE}={shlex.quote(folder)}"] if folder else []


def _metering(launch: Launch, site: Site, device: str) -> list[str]:
    """Return a campaign's first lines, which run the rest of the script under `meter.sh`."""
    if not campaign_record.exists(launch.root, launch.sweep):
        return []
    # A closing job that holds no GPU costs a campaign on GPUs nothing.
    on_gpus = device == "cuda" or (device == "auto" and site.reserves_gpus)
    if on_gpus and launch.kind == "report":
        unit = "gpus"
    elif device == "cpu":
        unit = "cores"
    else:
        unit = "either"
    meter = code.snapshot_path(launch.root) / "hpc/campaign/meter.sh"
    folders = map(str, (meter, layout.sweep(launch.root, launch.sweep), launch.folder))
    command = shlex.join(["bash", *folders, unit, launch.kind])
    return [f'[ "$1" = metered ] || exec {command} "$0"', "shift"]


def _setup(root: Path, site: Site) -> list[str]:
    """Return the lines that a script runs before its command."""
    lines = [f'echo "{HOST_LINE}$(hostname)"']
    for line in site.setup:
        # Under eval, a stray quote or bracket fails this line instead of swallowing the next.
        complaint = shlex.quote(f"set-up line failed: {line}")
        lines.append(f"eval {shlex.quote(line)} || {{ echo {complaint}; exit 1; }}")
    snapshot = shlex.quote(str(code.snapshot_path(root)))
    cache = _expanding(site.compile_cache)
    return [
        *lines,
        "unset SLURM_JWT",  # sbatch may need it, but srun refuses it.
        f"export PYTHONPATH={snapshot}${{PYTHONPATH:+:$PYTHONPATH}}",
        f'export TORCHINDUCTOR_CACHE_DIR={cache}/torchinductor_"$(id -un)"',
        'export TRITON_CACHE_DIR="$TORCHINDUCTOR_CACHE_DIR/triton"',
        "export " + " ".join(f"{name}={value}" for name, value in training.ENVIRONMENT.items()),
        # If the shell died on TERM, the log would lose what the task says while it saves.
        "trap : TERM",
    ]
