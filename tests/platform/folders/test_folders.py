import errno
import fcntl
import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from cmbforge.platform.folders import LOCK, as_path, claim, locked, write_atomically
from cmbforge.simulations.errors import InputError


@pytest.fixture(params=["disk", "object store"])
def folder(request, tmp_path):
    return as_path(tmp_path / "out" if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


def lock_briefly(folder):
    with locked(folder):
        return True


def test_a_lock_is_reentrant_refuses_others_and_leaves_nothing(folder):
    with ThreadPoolExecutor(1) as other:
        with locked(folder):
            lock_briefly(folder)
            with pytest.raises(InputError, match="Another command is writing"):
                other.submit(lock_briefly, folder).result()
        assert other.submit(lock_briefly, folder).result()
    assert not folder.exists()


HOLDER = """
import fcntl, sys
from cmbforge.platform.folders import locked
def fail(*_):
    raise OSError(524, "Unknown error 524")
if sys.argv[2] == "False":
    fcntl.flock = fail
with locked(sys.argv[1]):
    print(flush=True)
    input()
"""


def without_flock(monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", fail)


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_has_one_writer_all_the_same(tmp_path, monkeypatch, number):
    without_flock(monkeypatch, number)
    with ThreadPoolExecutor(1) as other, locked(tmp_path / "out"):
        claim(tmp_path / "out")
        with pytest.raises(InputError, match="Another command is writing"):
            other.submit(lock_briefly, tmp_path / "out").result()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".cmbforge"]


@pytest.mark.parametrize("first_has_flock", [True, False])
@pytest.mark.parametrize("second_has_flock", [True, False])
def test_a_command_blocks_others_until_it_is_killed_though_nothing_reaps_it(
    tmp_path, monkeypatch, first_has_flock, second_has_flock
):
    if not second_has_flock:
        without_flock(monkeypatch, errno.ENOLCK)
    command = [sys.executable, "-c", HOLDER, tmp_path, str(first_has_flock)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        for _ in range(2):  # a command that is refused must leave the lock as it was
            with pytest.raises(InputError, match="Another command"):
                lock_briefly(tmp_path)
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
        assert lock_briefly(tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_copy_of_a_locked_folder_is_not_locked(tmp_path):
    with locked(tmp_path / "original"):
        assert lock_briefly(shutil.copytree(tmp_path / "original", tmp_path / "copy"))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"until": "soon"}', b"\xff"])
def test_a_damaged_lease_lapses_like_any_other(tmp_path, content):
    lease = tmp_path / ".cmbforge.lease"
    lease.write_bytes(content)
    with pytest.raises(InputError, match="Another command"):
        lock_briefly(tmp_path)
    os.utime(lease, (0, time.time() - 61))
    assert lock_briefly(tmp_path)


def test_a_lease_from_another_machine_holds_until_it_lapses():
    folder = as_path(f"memory://{uuid.uuid4().hex}")
    lease = {"host": "another machine", "pid": 1}
    write_atomically(folder / LOCK, json.dumps(lease | {"until": 1e12}).encode())
    with pytest.raises(InputError, match="Another command"):
        lock_briefly(folder)
    write_atomically(folder / LOCK, json.dumps(lease | {"until": 0}).encode())
    assert lock_briefly(folder)


def test_a_command_whose_lease_was_taken_over_stops_and_leaves_it(monkeypatch):
    monkeypatch.setattr("cmbforge.platform.folders.leases.LEASE_SECONDS", 0.3)
    folder = as_path(f"memory://{uuid.uuid4().hex}")
    theirs = json.dumps({"host": "another machine", "id": "theirs", "until": 1e12}).encode()
    with pytest.raises(InputError, match="it took over"), locked(folder):
        for _ in range(6000):
            write_atomically(folder / LOCK, theirs)
            time.sleep(0.01)
    assert (folder / LOCK).read_bytes() == theirs


def test_a_lease_is_not_judged_by_a_pid_from_another_container():
    folder = as_path(f"memory://{uuid.uuid4().hex}")
    lease = {"host": socket.gethostname(), "pid": 2**22 + 1, "until": 1e12}
    write_atomically(folder / LOCK, json.dumps(lease).encode())
    with pytest.raises(InputError, match="Another command"):
        lock_briefly(folder)


def test_only_a_vacant_or_claimed_folder_is_claimed(folder):
    write_atomically(folder / "theirs" / "thesis.tex", b"years of work")
    with pytest.raises(InputError, match=r"thesis\.tex"):
        claim(folder / "theirs")
    with pytest.raises(InputError, match="is a file"):
        claim(folder / "theirs" / "thesis.tex")
    assert [path.name for path in (folder / "theirs").iterdir()] == ["thesis.tex"]
    claim(folder / "ours")
    write_atomically(folder / "ours" / "metrics.json", b"{}")
    claim(folder / "ours")


def test_a_full_disk_is_explained_and_keeps_the_old_file(tmp_path, monkeypatch, files_of):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="no room"):
        write_atomically(tmp_path / "file", b"new")
    assert files_of(tmp_path) == {"file": b"old"}


def test_an_unknown_protocol_is_refused():
    with pytest.raises(InputError, match="cannot be reached"):
        as_path("s4://bucket/store")


@pytest.mark.parametrize("name", ["loop", "loop/run", "x" * 300])
def test_a_path_that_leads_nowhere_is_refused(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="no usable path"):
        lock_briefly(tmp_path / name)


@pytest.mark.parametrize(
    ("error", "sentence"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device; free some"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error; check the disk"),
        (OSError("The server\nwent away."), "The server went away; check the disk"),
        (OSError(errno.ESTALE, "Stale file handle", "map.fits"), "map.fits: Stale file handle; "),
        (MemoryError(), "The memory ran out: "),
    ],
)
def test_a_fault_of_the_system_ends_a_command_in_one_sentence(error, sentence):
    script = f"""
import pickle, cmbforge.platform.cli as cli
def app():
    raise pickle.loads({pickle.dumps(error)})
cli.app = app
cli.main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith(f"Error: {sentence}")
