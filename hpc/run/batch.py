"""Batch scripts, written and submitted through submitit."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from hpc.config.site import Directives, Site
from hpc.jobs import code
from hpc.jobs.launch import Launch
from hpc.jobs.scheduler import SchedulerError
from hpc.jobs.survey import HOST_LINE
from hpc.worker import training

_JOB_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_")
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_ALLOCATION_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")
# Any SBATCH_ variable beats the script, so only these stay, and only where the script is silent.
_SITE_DEFAULTS = ("account", "qos", "partition", "reservation", "constraint", "wckey")


class Batch(submitit.SlurmExecutor):
    """A launch's job, running a plain command.

    submitit's pickled callables are not used. It puts them in place only after `sbatch` has
    answered, so a job queued by an `sbatch` that timed out would find none, and its signal
    handlers save nothing on TERM.
    """

    def __init__(
        self,
        launch: Launch,
        site: Site,
        options: Directives,
        command: list[str],
        after: Sequence[str],
    ) -> None:
        super().__init__(launch.folder)
        self.command = shlex.join(command)
        common = {key: getattr(site, key) for key in ("partition", "account", "qos")}
        merged = common | {"time": 30, "ntasks": 1, "chdir": str(launch.folder)} | options
        self.options = {key: value for key, value in merged.items() if value not in ("", False)}
        self.update_parameters(
            job_name=launch.job_name,
            dependency=f"afterany:{':'.join(after)}" if after else None,
            signal_delay_s=site.lead_seconds,
            wckey=None,
            stderr_to_stdout=True,
            use_srun=False,
            setup=_setup(launch.root, site),
            additional_parameters=self.options,
        )

    @classmethod
    def affinity(cls) -> int:
        return 1  # A dry run writes the script where there is no Slurm.

    @property
    def script(self) -> str:
        return self._make_submission_file_text(self.command, "")

    def queue(self) -> str:
        """Run `sbatch`, and return the job's id."""
        try:
            with redirect_stderr(StringIO()):  # submitit prints the error that it also raises.
                return self._submit_command(self.command).job_id
        except (FailedJobError, FailedSubmissionError) as error:
            raise SchedulerError(" ".join(str(error).split()) or "sbatch failed") from error

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        unset = [f"--unset={name}" for name in os.environ if not self._is_inherited(name)]
        return ["env", *unset, "sbatch", str(submission_file_path)]

    def _is_inherited(self, name: str) -> bool:
        if name.startswith("SBATCH_"):
            option = name.removeprefix("SBATCH_").lower()
            return option in _SITE_DEFAULTS and option not in self.options
        if name in _ALLOCATION_VARIABLES:
            return "SLURM_JOB_ID" not in os.environ
        return name in _CLUSTER_VARIABLES or not name.startswith(_JOB_PREFIXES)


def array(launch: Launch, site: Site, size: int, throttle: int, after: Sequence[str] = ()) -> Batch:
    options: Directives = {
        "constraint": site.constraint,
        "exclude": site.exclude,
        **site.sbatch,
        "array": f"0-{size - 1}%{throttle}",
        "time": site.time_minutes,
        "requeue" if site.requeue else "no-requeue": True,
        "output": str(launch.folder / "%a.log"),
    }
    if site.partition:
        options["partition"] = site.partition
    # Slurm sends the warning signal to steps only, so the task must run under srun.
    srun = ["srun", "--unbuffered", "--export=ALL", *site.srun_args]
    if cpus := site.sbatch.get("cpus-per-task"):
        srun.insert(3, f"--cpus-per-task={cpus}")  # Slurm 22.05 does not pass it on.
    command = [*srun, *_python(site), "-m", "hpc.run.task", str(launch.folder)]
    return Batch(launch, site, options, command, after)


def closing(launch: Launch, site: Site, after: Sequence[str]) -> Batch:
    options = {**site.report, "output": str(launch.log_path(0))}
    command = [*_python(site), "-m", "fss.report", "--root", str(launch.root)]
    return Batch(launch, site, options, command, after)


def _python(site: Site) -> list[str]:
    return [site.python or sys.executable, "-u"]


def _setup(root: Path, site: Site) -> list[str]:
    lines = [f'echo "{HOST_LINE}$(hostname)"']
    for line in site.setup:
        # Under eval, a stray quote or bracket fails this line instead of swallowing the next.
        complaint = shlex.quote(f"set-up line failed: {line}")
        lines.append(f"eval {shlex.quote(line)} || {{ echo {complaint}; exit 1; }}")
    snapshot, cache = shlex.quote(str(code.snapshot_path(root))), shlex.quote(site.compile_cache)
    return [
        *lines,
        f"export PYTHONPATH={snapshot}${{PYTHONPATH:+:$PYTHONPATH}}",
        f'export TORCHINDUCTOR_CACHE_DIR={cache}/torchinductor_"$(id -un)"',
        'export TRITON_CACHE_DIR="$TORCHINDUCTOR_CACHE_DIR/triton"',
        "export " + " ".join(f"{name}={value}" for name, value in training.ENVIRONMENT.items()),
        # If the shell died on TERM, the log would lose what the task says while it saves.
        "trap : TERM",
    ]
