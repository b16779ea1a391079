"""How fast training reads a bucket: `python benchmarks/bucket.py`, as root, with `weed` at hand.

SeaweedFS runs in a network namespace that has loopback alone, behind a relay that holds back each
request. The baseline reads the same windows in one thread, with s3fs's plain `cat_file`.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path

DELAY_SECONDS = 0.03
SERVER_PORT, RELAY_PORT = 8333, 8334
CHUNKS, EPOCHS = 40, 3
KEYS = {"accessKey": "reader", "secretKey": "made-up"}
VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{RELAY_PORT}",
    "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
    "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SERVER = (
    "weed server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.peers=none "
    "-master.volumeSizeLimitMB=256 -volume.max=20 -volume.minFreeSpace=0 "
    f"-s3 -s3.port={SERVER_PORT} -s3.config=users.json"
)


async def relay():
    async def forward(source, target):
        with closing(target), suppress(ConnectionError):
            while data := await source.read(2**20):
                if data.startswith((b"GET /", b"HEAD /")):
                    await asyncio.sleep(DELAY_SECONDS)
                target.write(data)
                await target.drain()

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", SERVER_PORT)
        await asyncio.gather(forward(from_client, to_server), forward(from_server, to_client))

    await (await asyncio.start_server(connect, "127.0.0.1", RELAY_PORT)).serve_forever()


def upload(folder):
    import s3fs

    s3 = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{SERVER_PORT}", use_listings_cache=False)
    for _ in range(100):
        with suppress(Exception):  # the server's parts start one after another
            if "maps" not in s3.ls(""):
                s3.mkdir("maps")
            return s3.put(str(folder), "maps/store", recursive=True)
        time.sleep(0.5)
    sys.exit("SeaweedFS did not start.")


def plain_rate(split):
    """Maps a second, with no checks and no shuffling."""
    start = time.perf_counter()
    for index in range(CHUNKS):
        for array in split.layout.arrays.values():
            split.root.fs.cat_file(f"{split.root.path}/{array.key(index)}")
    return sum(split.sizes) / (time.perf_counter() - start)


def training_rate(split, priors):
    """Maps a second that reach a network which takes no time."""
    from cmbforge.training.data.streams import WINDOW_CHUNKS, Prefetch, Share, shuffled_windows

    start = time.perf_counter()
    with closing(Prefetch()(shuffled_windows(Share(split, 0, 1), priors, [0], 0))) as windows:
        count = sum(len(maps) for maps, _ in islice(windows, EPOCHS * CHUNKS // WINDOW_CHUNKS))
        return count / (time.perf_counter() - start)


def compare():
    import cmbforge

    os.environ.update(VARIABLES)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        user = {"name": "reader", "credentials": [KEYS], "actions": ["Admin", "Read", "Write"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        for command in (SERVER.split(), [sys.executable, __file__, "relay"]):
            quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, **quiet))
            stack.callback(process.kill)
        sizes = {"data.train": 128 * CHUNKS, "data.val": 10, "data.test": 10}
        experiment = cmbforge.load_experiment("peak-qu", sizes)
        upload(cmbforge.simulate(experiment, folder / "store").path)
        split = cmbforge.open_store("s3://maps/store").split("train")
        ours = max(training_rate(split, experiment.priors) for _ in range(2))
        plain = plain_rate(split)
    print(f"{ours:,.0f} maps a second, and {plain:,.0f} in one thread: {ours / plain:.1f}×")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["relay"]:
            asyncio.run(relay())
        case ["isolated"]:
            compare()
        case _:
            os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "isolated"])
