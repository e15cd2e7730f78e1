"""A real Slurm of three nodes and a login host, over a real network file system, on one machine.

Each host is a set of namespaces, with its own name, network, processes, /tmp and /run. The network
has no link to the machine's own. Every host but `head` mounts MooseFS at /srv through a client of
its own, which remembers attributes and failed look-ups as NFS does. `head` runs the file system's
servers and Slurm's controller. The users alice and bob exist only inside, and share /srv/lab.
"""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from cluster import wait_for
from warm import CHECKOUT

NODES = ("n1", "n2", "n3")
HOSTS = ("head", "login", *NODES)
CACHE_SECONDS = 30
PACKAGES = "moosefs-master moosefs-chunkserver moosefs-client fuse3 iproute2"

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_NAMESPACES = ("--mount", "--uts", "--ipc", "--net", "--pid")
_NETWORK = "10.77.0"
_STATE = "/run/cluster"
"""Where the hosts see the cluster's own folder."""


def why_unavailable():
    programs = ("slurmctld", "slurmd", "munged", "mfsmaster", "mfschunkserver", "mfsmount", "ip")
    if missing := [name for name in programs if not shutil.which(name, path=_PATH)]:
        return f"no {missing[0]}: install Slurm and {PACKAGES}"
    trial = "ip link add br0 type bridge && ip link add v0 type veth peer v1 && : >>/dev/fuse"
    command = ["unshare", *_NAMESPACES, "--fork", "--mount-proc", "sh", "-c", trial]
    if subprocess.run(command, env={"PATH": _PATH}, capture_output=True).returncode:
        return "needs root, with namespaces, virtual networks and FUSE"
    return None


class Nodes:
    """The running cluster. `scratch` is a folder that the test and every host see at once."""

    def __init__(self, folder):
        self._folder = folder
        self._hosts = {}
        self.scratch = folder / "scratch"
        self.env = {name: x for name, x in os.environ.items() if name.startswith("OPENBLAS_")}
        """Further variables for the users' commands. Those of BLAS change the last digits."""

    def run(self, *command, host="login", user="alice", fails=False):
        """Run a command in /srv/lab, and return its output."""
        variables = {"HOME": f"/srv/{user}", "USER": user, "PYTHONPATH": CHECKOUT} | self.env
        as_user = [
            "setpriv",
            "--reuid",
            user,
            "--regid",
            user,
            "--init-groups",
            "env",
            "-C/srv/lab",
        ]
        as_user += [f"{name}={value}" for name, value in variables.items()]
        as_user += ["sh", "-c", 'umask 002 && exec "$@"', "-"]
        done = self._inside(host, *as_user, *command, check=False)
        assert bool(done.returncode) == fails, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def grokfss(self, module, *arguments, **options):
        return self.run(sys.executable, "-m", module, *arguments, **options)

    def jobs(self):
        return self.run("squeue", "-h", "-r", "-o", "%i").split()

    def fetch(self, path, destination):
        """Copy a folder of /srv/lab out of the cluster, as its server has it."""
        self.run("cp", "-r", path, self.scratch / "fetched", host="head", user="root")
        shutil.move(self.scratch / "fetched", destination)

    def freeze(self, host):
        self._signal(host, signal.SIGSTOP)

    def thaw(self, host):
        self._signal(host, signal.SIGCONT)

    def kill(self, host):
        """Cut a host's power. The kernel ends all its processes with its first."""
        first, parent = self._hosts.pop(host)
        first.kill()
        parent.communicate()

    def boot(self, host):
        """Start the login host or a node."""
        self._power_on(host)
        self._mount(host, CACHE_SECONDS)
        if host in NODES:
            self._daemon(host, "slurmd", "-D", "-b")

    def start(self):
        _configure(self._folder)
        self._power_on("head")
        self._daemon("head", "mfsmaster", "-f", "-c", f"{_STATE}/master.cfg")
        wait_for(lambda: self._inside("head", "ss", "-Hltn", "sport = 9420").stdout, 120)
        self._daemon("head", "mfschunkserver", "-f", "-c", f"{_STATE}/chunkserver.cfg")
        self._daemon("head", "slurmctld", "-D")
        self._mount("head", cache_seconds=0)
        homes = (
            "mfssettrashtime 0 /srv; chmod 755 /srv; install -d -g lab -m 2770 /srv/lab; "
            "install -d -o alice /srv/alice; install -d -o bob /srv/bob; echo ready >/srv/ready"
        )
        self._inside("head", "sh", "-ec", homes)
        for host in HOSTS[1:]:
            self.boot(host)
        wait_for(lambda: self.run("sinfo", "-h", "-o", "%t %D") == "idle 3\n", 120, "Slurm")

    def stop(self):
        for host in reversed(list(self._hosts)):
            self.kill(host)

    def _entering(self, host):
        first, _ = self._hosts[host]
        return ["nsenter", "--target", str(first.pid), *_NAMESPACES]

    def _inside(self, host, *command, check=True):
        done = subprocess.run(
            [*self._entering(host), *map(str, command)],
            env={"PATH": _PATH, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert not (check and done.returncode), done.stdout
        return done

    def _daemon(self, host, *command):
        log = f"{_STATE}/log/{host}-{command[0]}.log"
        self._inside(host, "sh", "-c", f"setsid --fork {shlex.join(command)} >>{log} 2>&1")

    def _signal(self, host, number):
        """Signal every process of a host, and no other."""
        first, _ = self._hosts[host]
        for pid in psutil.pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/ns/pid").samefile(f"/proc/{first.pid}/ns/pid"):
                    os.kill(pid, number)

    def _power_on(self, host):
        # The first process collects orphans, and ends the host when the tests close its input.
        command = ["unshare", *_NAMESPACES, "--fork", "--mount-proc", "bash", "-c", "echo; cat; :"]
        parent = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,  # Or a frozen host is hung up when the tests' shell exits.
        )
        parent.stdout.readline()
        (first,) = psutil.Process(parent.pid).children()
        self._hosts[host] = first, parent
        self._inside(host, "sh", "-ec", f"hostname {host}\n{_mounts(self._folder, self.scratch)}")
        self._connect(host)
        files = (f"--key-file={_STATE}/munge.key", "--seed-file=/run/munge/seed")
        self._daemon(host, "munged", "--foreground", "--force", *files)
        self._wait_until(host, "munge", "-n")

    def _connect(self, host):
        """Plug a host into the bridge, which lies inside `head`."""
        if host == "head":
            self._inside(host, "ip", "link", "add", "eth0", "type", "bridge")
        else:
            head, _ = self._hosts["head"]
            first, _ = self._hosts[host]
            cable = f"{host}-{secrets.token_hex(2)} up master eth0 type veth peer name eth0"
            command = f"nsenter --target {head.pid} --net ip link add {cable} netns {first.pid}"
            subprocess.run(command.split(), env={"PATH": _PATH}, check=True)
        number = HOSTS.index(host) + 1
        # A fixed hardware address keeps the neighbours' tables true after a boot.
        self._inside(host, *f"ip link set eth0 address 02:00:00:00:00:0{number} up".split())
        self._inside(host, *f"ip address add {_NETWORK}.{number}/24 dev eth0".split())
        self._inside(host, "ip", "link", "set", "lo", "up")

    def _mount(self, host, cache_seconds):
        # Like NFS, a host checks a file that exists each time that it opens it.
        caches = [f"mfs{kind}cacheto={cache_seconds}" for kind in ("attr", "direntry", "negentry")]
        options = "mfsentrycacheto=0,mfsmaster=head,nonempty,mfsnice=0,mfsallowoomkiller"
        self._daemon(host, "mfsmount", "/srv", "-f", "-o", ",".join([*caches, options]))
        self._wait_until(host, "mountpoint", "/srv")

    def _wait_until(self, host, *command):
        wait_for(lambda: not self._inside(host, *command, check=False).returncode, 120, command)


@contextmanager
def running(folder):
    nodes = Nodes(folder)
    try:
        nodes.start()
        yield nodes
    finally:
        nodes.stop()


def _mounts(folder, scratch):
    """Return the lines that give a host its own folders, and show it the checkout and Python."""
    shown = sorted({Path(x).resolve() for x in (CHECKOUT, sys.prefix, sys.base_prefix, scratch)})
    lines = ["mount -t tmpfs -o mode=755 run /run", f"mount --mkdir --bind {folder} {_STATE}"]
    lines += [f"mount --mkdir --bind {path} /run/shown/{n}" for n, path in enumerate(shown)]
    lines += ["mkdir /run/munge", "mount -t tmpfs tmp /tmp", "mount -t tmpfs shm /dev/shm"]
    # A folder on the way that users cannot enter is covered by an empty one.
    closed = {x for path in shown for x in path.parents if not x.stat().st_mode & 1}
    lines += [f"mount --mkdir -t tmpfs -o mode=755 way {path}" for path in sorted(closed)]
    lines += [f"mount --mkdir --bind /run/shown/{n} {path}" for n, path in enumerate(shown)]
    lines += [f"mount --bind {_STATE}/{x} /etc/{x}" for x in ("passwd", "group", "hosts", "slurm")]
    return "\n".join(lines)


def _configure(folder):
    for name in ("log", "slurm", "state", "master", "chunkserver", "disk", "scratch"):
        (folder / name).mkdir()
    folder.chmod(0o755)
    (folder / "scratch").chmod(0o777)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    addresses = (f"{_NETWORK}.{number} {host}\n" for number, host in enumerate(HOSTS, 1))
    # By default MooseFS takes the highest priority, and exempts itself from the memory killer.
    modest = "WORKING_USER = root\nWORKING_GROUP = root\nNICE_LEVEL = 0\nDISABLE_OOM_KILLER = 0\n"
    files = {
        "passwd": Path("/etc/passwd").read_text()
        + "alice:x:42001:42001::/srv/alice:/bin/bash\nbob:x:42002:42002::/srv/bob:/bin/bash\n",
        "group": Path("/etc/group").read_text()
        + "alice:x:42001:\nbob:x:42002:\nlab:x:42000:alice,bob\n",
        "hosts": "127.0.0.1 localhost\n" + "".join(addresses),
        "master/metadata.mfs": "MFSM NEW",
        "exports.cfg": f"{_NETWORK}.0/24 / rw,alldirs,admin,maproot=0:0\n",
        "hdd.cfg": f"{_STATE}/disk\n",
        "master.cfg": f"{modest}DATA_PATH = {_STATE}/master\n"
        f"EXPORTS_FILENAME = {_STATE}/exports.cfg\nTOPOLOGY_FILENAME = /dev/null\n",
        "chunkserver.cfg": f"{modest}DATA_PATH = {_STATE}/chunkserver\n"
        f"HDD_CONF_FILENAME = {_STATE}/hdd.cfg\nMASTER_HOST = head\n"
        "MASTER_RECONNECTION_DELAY = 1\nHDD_LEAVE_SPACE_DEFAULT = 0\n",
        "slurm/slurm.conf": _SLURM_CONF,
    }
    for name, text in files.items():
        (folder / name).write_text(text)


# By default a requeued job waits 120 s for its credential to expire, and a silent node is down
# only after 300 s.
_SLURM_CONF = f"""
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation={_STATE}/state
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU,CR_LLN
SlurmdParameters=config_overrides
ReturnToService=2
AuthInfo=cred_expire=15
SlurmdTimeout=20
KillWait=10
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
NodeName=n[1-3] CPUs=2 RealMemory=8000
PartitionName=batch Nodes=ALL Default=YES
"""
