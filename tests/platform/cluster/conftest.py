import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from lab import S3_PORT, VARIABLES, Hurdles, Lab, user_host
from namespaces import SHARED, Host, Site, wait_until

MAKE_BUCKET = """
import s3fs, time
s3 = s3fs.S3FileSystem(use_listings_cache=False)
while True:
    try:
        if "maps" not in s3.ls(""):
            s3.mkdir("maps")
        s3.pipe_file("maps/ready", bytes(10**5))
        break
    except Exception as error:  # the server's parts start one after another
        print(repr(error), flush=True)
        time.sleep(0.2)
"""


def require(*programs):
    """CI sets CMBFORGE_REQUIRE_HOSTS, so that none of these tests is skipped there unnoticed."""
    lacking = [name for name in programs if not shutil.which(name)]
    if os.geteuid() or lacking:
        give_up = pytest.fail if os.environ.get("CMBFORGE_REQUIRE_HOSTS") else pytest.skip
        give_up(f"needs {', '.join(lacking) or 'root'}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require("unshare", "nsenter", "ip")
    trial = subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"])
    if trial.returncode:
        require("the right to make namespaces")
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.stop()


@pytest.fixture(scope="module")
def laptop(site):
    host = user_host(site, "laptop")
    yield host
    host.stop()


@pytest.fixture(scope="module")
def undisturbed(site, laptop):
    """A run on a private Ray with two workers, and each address that any of its processes used."""
    require("strace")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    Hurdles(site.shared / "control")
    trace = "strace -f -qq --seccomp-bpf -e trace=bind,connect,sendto -o /tmp/trace"
    laptop.run(f"{trace} cmbforge run experiment.yaml --workers 2 --out {SHARED}/undisturbed")
    return site.shared / "undisturbed"


@pytest.fixture(scope="module")
def lab(site, laptop):
    require("/usr/sbin/sshd", "ssh", "rsync")
    with ExitStack() as stack:
        yield Lab(site, laptop, stack)


@pytest.fixture(scope="module")
def bucket(site):
    """On SeaweedFS, which checks signatures as S3 does."""
    require("weed")
    host = Host(site, "storage", VARIABLES)
    try:
        keys = {
            "accessKey": VARIABLES["AWS_ACCESS_KEY_ID"],
            "secretKey": VARIABLES["AWS_SECRET_ACCESS_KEY"],
        }
        user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (host.home / "users.json").write_text(json.dumps({"identities": [user]}))
        (host.home / "make_bucket.py").write_text(MAKE_BUCKET)
        shutil.copy(shutil.which("weed"), host.home)  # it may lie under the /tmp that is hidden
        server = host.start(
            "./weed server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.peers=none "
            "-master.volumeSizeLimitMB=64 -volume.max=20 -volume.minFreeSpace=0 "
            f"-s3 -s3.port={S3_PORT} -s3.config=users.json"
        )
        client = host.start("python make_bucket.py")
        wait_until(lambda: client.process.poll() is not None, server)
        client.finish()
        yield "s3://maps"
    finally:
        host.stop()
