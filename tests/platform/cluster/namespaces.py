"""Several Linux hosts on this machine, in a network of their own that has only loopback."""

import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[3]
PATIENCE_SECONDS = 300

# Not 127.x, which cmbforge takes for a single machine. These are reserved for documentation.
ADDRESSES = {"head": "192.0.2.1", "worker": "192.0.2.2"}

# As the hosts see them.
HOME, SHARED, SMALL_DISK = "/tmp/home", "/tmp/shared", "/tmp/shared/small"


def wait_until(condition, *jobs):
    """Wait for a condition, for as long as `jobs` run."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        for job in jobs:
            assert job.process.poll() is None, job.output
        assert time.monotonic() < deadline, [job.output for job in jobs]
        time.sleep(0.05)
    return outcome


class Namespaces:
    """New namespaces, prepared by a script. They end at `stop`, or with this process."""

    def __init__(self, command, script):
        self.process = subprocess.Popen(
            [*command, "bash", "-ec", f"{script}\necho ready; read"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"ready\n"

    def stop(self):
        if self.process.returncode is None:
            self.process.communicate()


class Site(Namespaces):
    """The network, and a shared folder with a disk of 32 MB in it."""

    def __init__(self, folder):
        self.folder, self.shared = folder, folder / "shared"
        (self.shared / "small").mkdir(parents=True)
        script = ["ip link set lo up", f"mount -t tmpfs -o size=32m small {self.shared}/small"]
        script += [f"ip address add {address} dev lo" for address in ADDRESSES.values()]
        super().__init__(["unshare", "--net", "--mount"], "\n".join(script))
        self.small_disk = Path(f"/proc/{self.process.pid}/root{self.shared}/small")


class Host(Namespaces):
    """Processes, a name, a /tmp and a home of its own. Stopping it kills all that runs there."""

    def __init__(self, site, name, variables):
        self.name, self.tmp = name, site.folder / name
        self.home = self.tmp / "home"
        self.home.mkdir(parents=True)
        self.tmp.chmod(0o1777)
        self.variables = {"HOME": HOME, "LANG": "C.UTF-8", **variables}
        self.variables["PATH"] = f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        users = Path("/etc/passwd").read_text().splitlines()
        users = [f"root:x:0:0::{HOME}:/bin/bash", *(u for u in users if not u.startswith("root:"))]
        (self.tmp / "passwd").write_text("\n".join(users) + "\n")
        hosts = {"localhost": "127.0.0.1", name: "127.0.0.1", **ADDRESSES}
        (self.tmp / "hosts").write_text("".join(f"{ip} {host}\n" for host, ip in hosts.items()))

        mounts = {self.tmp / "shared": site.shared}
        for needed in map(Path, (CHECKOUT, sys.prefix, sys.base_prefix)):
            if needed.is_relative_to("/tmp"):
                mounts[self.tmp / needed.relative_to("/tmp")] = needed
        script = [f"hostname {name}", "mount -t tmpfs run /run"]
        script += [f"mkdir -p {to}; mount --rbind {source} {to}" for to, source in mounts.items()]
        script += [f"mount --bind {self.tmp / file} /etc/{file}" for file in ("passwd", "hosts")]
        script += [f"mount --rbind {self.tmp} /tmp"]
        command = ["nsenter", f"--target={site.process.pid}", "--net", "--mount"]
        command += ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
        super().__init__(command, "\n".join(script))
        (self.init,) = psutil.Process(self.process.pid).children()
        self.jobs = 0

    def start(self, command, folder=HOME):
        self.jobs += 1
        enter = ["nsenter", f"--target={self.init.pid}", "--net", "--mount", "--pid", "--uts"]
        script = f"cd {shlex.quote(str(folder))} && exec {command}"
        return Job([*enter, "bash", "-c", script], self.variables, self.tmp / f"{self.jobs}.log")

    def run(self, command, folder=HOME):
        return self.start(command, folder).finish()


class Job:
    def __init__(self, command, variables, log):
        self.log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def finish(self, status=0):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        assert self.process.returncode == status, self.output[-5000:]
        return self.output

    def send_signal(self, number):
        (command,) = psutil.Process(self.process.pid).children()
        command.send_signal(number)
