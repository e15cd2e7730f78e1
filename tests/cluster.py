"""A real one-node Slurm on loopback, with four pretend GPUs and no accounting.

`python tests/cluster.py FOLDER` keeps one running until Ctrl-C, for trying things by hand.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from simulated_slurm import MAX_ARRAY_SIZE

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"


def why_unavailable():
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    if missing := [name for name in programs if not shutil.which(name, path=SEARCH_PATH)]:
        return f"no {missing[0]}: install slurmctld, slurmd, slurm-client and munge"
    if os.geteuid() != 0:
        return "the test Slurm cluster needs root"
    # The daemons bind to whatever the host name resolves to.
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return "the host name does not resolve to 127.0.0.1, so Slurm would listen beyond loopback"
    return None


def wait_for(condition, seconds=400, what="a condition"):
    """Return the first true result of `condition`. The time limit only ends a test that hangs."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause := min(1.3 * pause, 0.5))
    return result


class Cluster:
    """A real or simulated Slurm, which the programs reach through the variables in `env`."""

    def __init__(self, env):
        self.env = env

    def program(self, name):
        """Return the path of one of Slurm's programs, for a stand-in that wraps it."""
        return shutil.which(name, path=self.env.get("PATH"))

    def run(self, *command):
        env = os.environ | self.env
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

    def jobs(self, *filters):
        return self.run("squeue", "-h", "-r", "-o", "%i", *filters).split()

    def drain(self):
        def is_empty():
            if jobs := self.jobs():
                self.run("scancel", "-Q", *jobs)
            return not jobs

        wait_for(is_empty, what="an empty queue")


@contextmanager
def running(folder):
    folder = Path(folder).resolve()
    _configure(folder)
    cluster = Cluster({"SLURM_CONF": str(folder / "slurm.conf")})
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    daemons = [
        ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge],
        ["slurmctld", "-D", "-c"],
        ["slurmd", "-D", "-c"],
    ]
    with ExitStack() as stack:
        for command in daemons:
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            env = os.environ | cluster.env | {"PATH": SEARCH_PATH}
            process = subprocess.Popen(command, env=env, stdout=log, stderr=log, process_group=0)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)
            wait_for((folder / "munge.socket").exists, 120, "munged")
        wait_for(
            lambda: cluster.run("sinfo", "-h", "-p", "a100", "-o", "%t") == "idle", 120, "Slurm"
        )
        stack.callback(cluster.drain)
        yield cluster


def _configure(folder):
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    for index in range(4):
        (folder / f"gpu{index}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": ports[0],
        "SlurmdPort": ports[1],
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        # A requeued job waits for its credential to expire.
        "AuthInfo": f"socket={folder}/munge.socket,cred_expire=10",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/pgid",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=2",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "KillWait": 30,
        "MaxArraySize": MAX_ARRAY_SIZE,
        "ReturnToService": 2,
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000 Gres=gpu:4 Features=fast",
    }
    partitions = [
        "a100 Default=YES PriorityTier=1",
        "graceful PriorityTier=1 GraceTime=30",
        "urgent PriorityTier=10 PreemptMode=OFF",
        "closed PriorityTier=1 State=DOWN",  # Takes jobs and never starts them.
        "short PriorityTier=1 MaxTime=10",
    ]
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [f"PartitionName={partition} Nodes=ALL" for partition in partitions]
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if reason := why_unavailable():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with running(sys.argv[1]) as started:
        print(f"export SLURM_CONF={started.env['SLURM_CONF']}", flush=True)
        signal.pause()
