"""The cluster of docs/clusters/lab.yaml, on hosts from `namespaces`."""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import yaml

from namespaces import ADDRESSES, CHECKOUT, HOME, Host, wait_until

S3_PORT = 8333

VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "RAY_USAGE_STATS_ENABLED": "0",
}

# With one core a host, two workers are on two hosts.
NODE_VARIABLES = VARIABLES | {
    "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}',
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_health_check_period_ms": "500",
    "RAY_worker_niceness": "0",
}

EXPERIMENT = {
    "sky": {"model": "hurdles:Sky", "nside": 4, "priors": {"ell_p": [3, 8]}},
    "instrument": {"noise": {"sigma": 0.5}},
    "data": {"train": 8191, "val": 301, "test": 200},  # no even shares for two workers
    "model": {"name": "hurdles.network:Network"},
    "training": {"epochs": 2, "batch_size": 512, "checkpoint_seconds": 0},
    "evaluation": {"classical": False},
}
CHUNKS = [f"sky_{first}" for first in (*range(0, 8191, 1024), 8191, 8492)]
STEPS = 2 * 16

WAIT_FOR_TWO_NODES = """
import ray, time
ray.init("auto", logging_level="error")
while ray.cluster_resources().get("CPU") != 2:
    time.sleep(0.1)
"""


def user_host(site, name, variables=VARIABLES):
    """A host with the experiment and its modules in its home."""
    host = Host(site, name, variables)
    shutil.copytree(Path(__file__).with_name("hurdles"), host.home / "hurdles")
    (host.home / "experiment.yaml").write_text(yaml.safe_dump(EXPERIMENT))
    return host


class Lab:
    def __init__(self, site, laptop, stack):
        self.laptop = laptop
        self.head = user_host(site, "head", NODE_VARIABLES)
        stack.callback(self.head.stop)
        self.worker = Host(site, "worker", NODE_VARIABLES)
        stack.callback(self.worker.stop)
        self.hosts = {"head": self.head, "worker": self.worker}
        (laptop.home / ".ssh").mkdir()
        laptop.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/cmbforge")
        for host in self.hosts.values():
            self._serve_ssh(host)
        self._write_file()
        laptop.run(f"env RAY_UP_enable_autoscaler_v2=0 ray up --yes {HOME}/lab.yaml", CHECKOUT)
        self.head.run(f"python -c {shlex.quote(WAIT_FOR_TWO_NODES)}")

    def cmbforge(self, arguments):
        return self.head.start(f"cmbforge {arguments} --address auto")

    def ray_exec(self, command):
        return self.laptop.start(f"ray exec {HOME}/lab.yaml {shlex.quote(command)}", CHECKOUT)

    def kill(self, host, pid):
        self.hosts[host].run(f"bash -c 'kill -9 {pid}'")

    def _serve_ssh(self, host):
        exports = [f"export {name}={shlex.quote(text)}\n" for name, text in NODE_VARIABLES.items()]
        (host.home / ".bashrc").write_text("".join(exports))
        shutil.copy(self.laptop.home / ".ssh/cmbforge.pub", host.tmp / "keys")
        host.run("mkdir /run/sshd")
        host.run("ssh-keygen -q -t ed25519 -N '' -f /tmp/host_key")
        sshd = host.start(
            f"/usr/sbin/sshd -De -f /dev/null -h /tmp/host_key -o StrictModes=no -o PidFile=none "
            f"-o ListenAddress={ADDRESSES[host.name]} -o AuthorizedKeysFile=/tmp/keys"
        )
        wait_until(lambda: "Server listening" in sshd.output, sshd)

    def _write_file(self):
        settings = yaml.safe_load((CHECKOUT / "docs/clusters/lab.yaml").read_text())
        settings["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker"]]}
        settings["auth"]["ssh_user"] = "root"
        # There is no package index to install from, and the hosts share their ports.
        settings["setup_commands"][0] = f"ln -sfn {sys.prefix} ~/cmbforge-node/.venv"
        settings["worker_start_ray_commands"][-1] += (
            " --min-worker-port=20000 --max-worker-port=29999"
        )
        (self.laptop.home / "lab.yaml").write_text(yaml.safe_dump(settings))


class Hurdles:
    """The test's side of the `hurdles` package."""

    def __init__(self, folder):
        self.folder = folder
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    def hold(self, *places):
        for place in places:
            (self.folder / f"hold-{place}").touch()

    def wait_at(self, place, job):
        """The host and pid of the process that stands there."""
        held = self.folder / f"held-{place}"
        host, pid = wait_until(lambda: held.exists() and held.read_text().split(), job)
        return host, int(pid)

    def release(self, *places):
        for place in places:
            (self.folder / f"held-{place}").unlink()

    def passed(self, kind, host="*"):
        logs = self.folder.glob(f"log-{host}")
        return [place for log in logs for place in log.read_text().split() if kind in place]

    def take_log(self):
        """How often each place was reached since the last call."""
        places = Counter(self.passed("_"))
        for log in self.folder.glob("log-*"):
            log.unlink()
        return places
