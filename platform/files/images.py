"""Labelled images from IDX files or an .npz, divided between the splits."""

import gzip
import re
import zipfile
import zlib
from math import prod
from pathlib import Path

import numpy as np

from cmbforge.platform.files.limits import MAX_IMAGE_BYTES, check_file
from cmbforge.simulations.conventions import SPLITS, Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.library import divide

VALIDATION_SHARE = 1 / 6  # of a training file: 10,000 of MNIST's 60,000

_IDX_NAME = re.compile(r"(train|t10k|test)[-_](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?$", re.I)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NPZ_NAMES = (
    (("x_train", "y_train"), ("x_test", "y_test")),
    (("images", "labels"),),
    (("x", "y"),),
)

Labelled = tuple[Array, Array]


def read_images(path: str | Path) -> dict[str, Array]:
    """`images` `(image, row, column)`, whole-number `labels`, and each image's place in `splits`.

    A test file is the test split. The division does not depend on any seed, so no image changes
    its split from one store to another.
    """
    path = Path(path)
    sets = [_checked(*pair, path) for pair in (_idx_sets if path.is_dir() else _npz_sets)(path)]
    if len({images.shape[1:] for images, _ in sets}) > 1:
        raise InputError(f"The training and test images of {path} differ in size: make them agree.")
    count = len(sets[0][1])
    if count < 2 * len(SPLITS) or not len(sets[-1][1]):
        raise InputError(f"{path} has too few images for training, validation and test: add more.")
    images, labels = (np.concatenate(parts) for parts in zip(*sets, strict=True))
    splits = np.full(len(labels), SPLITS.index("test"), np.int8)
    order = np.random.default_rng(0).permutation(count)
    if len(sets) == 1:
        shares = divide(count)
    else:
        held = round(VALIDATION_SHARE * count)
        shares = {"train": slice(held, count), "val": slice(held)}
    for split, share in shares.items():
        splits[order[share]] = SPLITS.index(split)
    return {"images": images, "labels": labels, "splits": splits}


def _checked(images: Array, labels: Array, path: Path) -> Labelled:
    if images.ndim == 4 and 1 in (images.shape[1], images.shape[3]):
        images = images.squeeze(1 if images.shape[1] == 1 else 3)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise InputError(
            f"{path} has images of shape {images.shape} and labels of shape {labels.shape}: give "
            "grey images as (image, row, column), and one label for each."
        )
    if images.dtype.kind not in "buif" or not np.isfinite(images).all():
        raise InputError(f"{path} has pixels that are not finite numbers: replace them.")
    if labels.dtype.kind not in "buif" or not np.array_equal(labels, labels.round()):
        raise InputError(f"{path} has labels that are not whole numbers: number the classes.")
    pixels = images if images.dtype == np.uint8 else images.astype(np.float32)
    return pixels, labels.astype(np.int64)


def _idx_sets(folder: Path) -> list[Labelled]:
    found: dict[tuple[bool, str], Path] = {}
    for file in sorted(folder.glob("[!.]*")):
        if file.is_file() and (match := _IDX_NAME.search(file.name)):
            other = found.setdefault((match[1].lower() != "train", match[2].lower()), file)
            if other.name != file.name.removesuffix(".gz") and other != file:
                raise InputError(f"{other} and {file.name} are of two data sets: keep one here.")
    sets = []
    for is_test in sorted({is_test for is_test, _ in found} | {False}):
        for kind in ("images", "labels"):
            if (is_test, kind) not in found:
                name = f"{'t10k' if is_test else 'train'}-{kind}-idx{3 if kind == 'images' else 1}"
                raise InputError(f"{folder} has no {name}-ubyte(.gz): add it, or give an .npz.")
        sets.append((_read_idx(found[is_test, "images"]), _read_idx(found[is_test, "labels"])))
    return sets


def _read_idx(path: Path) -> Array:
    """Two zero bytes, the type, the number of axes, their lengths, and the values, big-endian."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, _, kind, axes = file.read(4)
            shape = np.frombuffer(file.read(4 * axes), ">u4").tolist()
            dtype = np.dtype(_IDX_TYPES[kind if zero == 0 else 0])
            _check_size(prod(shape) * dtype.itemsize, path)
            return np.frombuffer(file.read(prod(shape) * dtype.itemsize + 1), dtype).reshape(shape)
    except InputError:
        raise
    except ValueError, KeyError, EOFError, gzip.BadGzipFile, zlib.error:
        raise InputError(f"{path} is cut short or is no IDX file: fetch it again.") from None


def _npz_sets(path: Path) -> list[Labelled]:
    check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(item.file_size for item in archive.infolist()), path)
        with np.load(path) as arrays:
            keys = {key.lower(): key for key in arrays}
            for pairs in _NPZ_NAMES:
                if all(name in keys for pair in pairs for name in pair):
                    return [(arrays[keys[x]], arrays[keys[y]]) for x, y in pairs]
    except InputError:
        raise
    except ValueError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InputError(
            f"{path} is no .npz of plain arrays: give one, or the folder that holds the IDX files."
        ) from None
    raise InputError(
        f"{path} holds {', '.join(keys.values()) or 'nothing'}: name its arrays images and "
        "labels, or x_train, y_train, x_test and y_test."
    )


def _check_size(size: int, path: Path) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, over the limit of {MAX_IMAGE_BYTES / 1e9:g} GB for "
            "images: give fewer or smaller ones."
        )
