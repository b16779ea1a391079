import gzip
import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from cmbforge.platform.files import mnist
from cmbforge.platform.files.images import read_images
from cmbforge.simulations.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 5, 4), np.uint8)
LABELS = np.arange(40, dtype=np.uint8) % 3


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, pack=bytes, name="{}-{}-idx{}-ubyte"):
    for part, rows in [("train", slice(30)), ("t10k", slice(30, 40))]:
        for kind, array in [("images", IMAGES[rows]), ("labels", LABELS[rows])]:
            (folder / name.format(part, kind, array.ndim)).write_bytes(pack(idx(array)))
    return folder


def write_npz(folder, images=IMAGES, labels=LABELS):
    parts = {"x_train": images[:30], "y_train": labels[:30]}
    np.savez(folder / "set.npz", **parts, x_test=images[30:], y_test=labels[30:])
    return folder / "set.npz"


FORMS = {
    "plain": write_idx,
    "gzipped": lambda folder: write_idx(folder, gzip.compress, "{}-{}-idx{}-ubyte.gz"),
    "both": lambda folder: write_idx(write_idx(folder), gzip.compress, "{}-{}-idx{}-ubyte.gz"),
    "as Windows unpacks them": lambda folder: write_idx(folder, name="{}-{}.idx{}-ubyte"),
    "with a prefix": lambda folder: write_idx(folder, name="emnist-digits-{}-{}-idx{}-ubyte"),
    "npz": write_npz,
    "npz with spare axes": lambda folder: write_npz(
        folder, IMAGES[..., None], 1.0 * LABELS[:, None]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images_and_the_test_file_is_the_test_split(form, tmp_path):
    read = read_images(FORMS[form](tmp_path))

    np.testing.assert_array_equal(read["images"], IMAGES)
    np.testing.assert_array_equal(read["labels"], LABELS)
    assert np.bincount(read["splits"][:30]).tolist() == [25, 5]
    assert (read["splits"][30:] == 2).all()


def test_one_sorted_set_is_shuffled_into_three_splits(tmp_path):
    np.savez(tmp_path / "one.npz", images=np.zeros((200, 2, 2)), labels=np.arange(200) // 100)
    read = read_images(tmp_path / "one.npz")

    assert np.bincount(read["splits"]).tolist() == [140, 30, 30]
    assert set(read["labels"][read["splits"] == 2]) == {0, 1}


def test_faults_are_named(tmp_path):
    def refused(message, path):
        with pytest.raises(InputError, match=message):
            read_images(path)

    refused("has no train-images-idx3-ubyte", tmp_path)
    refused("not whole numbers", write_npz(tmp_path, labels=LABELS / 2))
    refused("one label for each", write_npz(tmp_path, labels=LABELS[:39]))
    refused("grey images", write_npz(tmp_path, IMAGES[..., None].repeat(3, -1)))
    refused("plain arrays", write_npz(tmp_path, labels=LABELS.astype(object)))
    np.savez(tmp_path / "set.npz", pictures=IMAGES)
    refused("holds pictures", tmp_path / "set.npz")
    file = write_idx(tmp_path) / "train-images-idx3-ubyte"
    refused("the folder that holds the IDX files", file)
    file.write_bytes(idx(IMAGES)[:-1])
    refused("cut short", tmp_path)
    file.write_bytes(bytes([0, 0, 8, 3]) + np.array([10**6] * 3, ">u4").tobytes())
    refused("over the limit", tmp_path)


def test_the_real_files(public_data):
    read = read_images(public_data / "mnist")

    assert read["images"].shape == (70000, 28, 28)
    assert np.bincount(read["splits"]).tolist() == [50000, 10000, 10000]
    assert read["labels"][[0, 1, 2, 60000, 60001, 60002]].tolist() == [5, 0, 4, 7, 2, 1]


def test_the_download_is_checked_and_made_once(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    write_idx(served, gzip.compress, "{}-{}-idx{}-ubyte.gz")
    digests = {
        name: hashlib.sha256((served / name).read_bytes()).hexdigest() for name in mnist.SHA256
    }
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(mnist, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
    try:
        with pytest.raises(InputError, match=r"checksum is wrong.*sky\.path"):
            mnist.mnist_folder()
        monkeypatch.setattr(mnist, "SHA256", digests)
        first = mnist.mnist_folder()
        shutil.rmtree(served)
        assert mnist.mnist_folder() == first
    finally:
        server.shutdown()
    np.testing.assert_array_equal(read_images(first)["images"], IMAGES)
