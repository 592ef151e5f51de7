"""A real Slurm of two nodes, in namespaces of its own, where it can reach nothing but itself."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import ROOT

PACKAGES = "slurmctld slurmd slurm-client munge iproute2"
NODES = ("n1", "n2")
_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", "mount")
_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED")

# The nodes claim what the shipped scripts ask for. Their GPUs are empty files, which Slurm hands
# out like real ones. A job in the partition `urgent` preempts those in `main`.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job waits until its old credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=DEFAULT CPUs=32 RealMemory=131072 Gres=gpu:4
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""

# getaddrinfo wants an address besides loopback's. The veth pair leads nowhere.
_NAMESPACES = """
mount --bind "$1/hosts" /etc/hosts
hostname localhost
ip link set lo up
ip link add veth0 type veth peer name veth1
ip address add 192.0.2.1/32 dev veth0
ip link set veth0 up
echo ready
exec cat
"""


class Cluster:
    def __init__(self, folder, namespace_pid):
        self._folder = folder
        # Put this before any command that talks to Slurm, and give it `environment()`.
        self.prefix = ["nsenter", f"--target={namespace_pid}", "--net", "--uts", "--mount"]

    def environment(self):
        """As in a login shell with this Python activated, even if the tests run inside a job."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM_", "SBATCH_", "SRUN_", "MASTER_"))
        }
        return inherited | {
            "SLURM_CONF": str(self._folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
        }

    def run(self, *command, cwd=ROOT):
        """The standard output of a command that has to succeed."""
        done = subprocess.run(
            [*self.prefix, f"--wd={cwd}", *map(str, command)],
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr + self._logs()
        return done.stdout

    def submit(self, *arguments, cwd):
        """Calls sbatch. The job's output goes to `cwd`."""
        return Job(self, self.run("sbatch", "--parsable", *arguments, cwd=cwd).strip(), cwd)

    def wait_until(self, condition, what, timeout_s=120, explain=str):
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                pytest.fail(f"Waited {timeout_s} s for {what}.\n{explain()}{self._logs()}")
            time.sleep(0.2)

    def cancel_jobs(self):
        if jobs := self.run("squeue", "--noheader", "--format=%F").split():
            self.run("scancel", *set(jobs))
        self.wait_until(lambda: not self.run("squeue", "--noheader"), "an empty queue")

    def _logs(self):
        return "".join(
            f"\n--- {path.name}\n{path.read_text()[-1500:]}" for path in self._folder.glob("*.log")
        )

    @contextlib.contextmanager
    def _daemon(self, name, *command):
        with (self._folder / f"{name}.log").open("w") as log:
            # nsenter becomes the daemon, so this is the daemon's own process id.
            process = subprocess.Popen(
                [*self.prefix, *command],
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # After Ctrl-C the daemons are still needed, to cancel the jobs.
                start_new_session=True,
            )
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class Job:
    def __init__(self, cluster, job_id, folder):
        self._cluster, self.id, self._folder = cluster, job_id, folder

    @property
    def output(self):
        path = self._folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def facts(self):
        """The fields of `scontrol show job`, each up to its first space."""
        return dict(
            re.findall(r"(\w+)=(\S*)", self._cluster.run("scontrol", "show", "job", self.id))
        )

    def _has_ended(self):
        return self.facts()["JobState"] in _ENDED

    def wait_for(self, path):
        self._cluster.wait_until(
            lambda: path.exists() or self._has_ended(), path, explain=lambda: self.output
        )
        assert path.exists(), self.output

    def wait(self, status=0):
        """Waits for the job's end and checks its exit status, unless that is None."""
        self._cluster.wait_until(self._has_ended, f"job {self.id}", explain=lambda: self.output)
        facts = self.facts()
        assert status is None or facts["ExitCode"] == f"{status}:0", f"{facts}\n{self.output}"
        return facts


@contextlib.contextmanager
def running():
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        problem = f"{', '.join(missing)} not found. Run, as root: apt-get install {PACKAGES}"
    if os.geteuid() != 0:
        problem = "not root. Run: sudo make test-slurm"
    if missing or os.geteuid() != 0:
        pytest.fail(f"Cannot start Slurm: {problem}", pytrace=False)

    with contextlib.ExitStack() as stack:
        # Not under pytest's folder, whose path can be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        _write_files(folder)
        # It holds the namespaces until its input is closed.
        holder = stack.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "--uts", "--mount", "sh", "-ec", _NAMESPACES, "sh", folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        )
        if (answer := holder.stdout.readline().strip()) != "ready":
            pytest.fail(
                f"Cannot make Slurm's namespaces: {answer}. A container needs --privileged.",
                pytrace=False,
            )
        cluster = Cluster(folder, holder.pid)

        munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket = folder / "munge.socket"
        stack.enter_context(
            cluster._daemon("munged", "munged", "-F", "-f", f"--socket={socket}", *munge_files)
        )
        cluster.wait_until(socket.exists, "munged", 30)
        stack.enter_context(cluster._daemon("slurmctld", "slurmctld", "-D"))
        for node in NODES:
            stack.enter_context(cluster._daemon(node, "slurmd", "-D", "-N", node))
        states = ("sinfo", "--noheader", "--Node", "--partition=main", "--format=%t")
        cluster.wait_until(lambda: cluster.run(*states).split() == ["idle"] * 2, "idle nodes", 60)
        stack.callback(cluster.cancel_jobs)
        yield cluster


def _write_files(folder):
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    for index in range(4):
        (folder / f"gpu{index}").touch()
    # Ranks find each other by the names in Slurm's node list, as on a real cluster.
    (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(NODES)}\n")
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
