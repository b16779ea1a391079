import errno
import json
import os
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


def test_a_killed_commands_lock_does_not_block(tmp_path):
    script = "import sys\nfrom cmbforge.platform.folders import locked\n"
    script += "with locked(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="Another command"):
            lock_briefly(tmp_path)
        holder.kill()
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
    monkeypatch.setattr("cmbforge.platform.folders.LEASE_SECONDS", 0.3)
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
