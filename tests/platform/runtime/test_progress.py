import threading
import uuid

from fsspec.implementations.memory import MemoryFileSystem
from upath import UPath

from cmbforge.platform.folders import write_atomically
from cmbforge.platform.runtime import progress


def test_news_outlasts_reads_that_a_write_overtakes_and_the_last_is_told(monkeypatch):
    file, told, heard = UPath(f"memory://{uuid.uuid4().hex}/progress.json"), [], threading.Event()
    failures = [OSError("The file has changed, as an object store says.")] * 2
    read = MemoryFileSystem.cat_file

    def overtaken(self, path):
        if failures:
            raise failures.pop()
        return read(self, path)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", overtaken)
    monkeypatch.setattr(progress, "POLL_SECONDS", 0.01)
    write_atomically(file, b'"of an earlier command"')
    with progress.following(file, lambda news: (told.append(news), heard.set())):
        assert not file.exists()
        write_atomically(file, b'"first"')
        assert heard.wait(60)
        write_atomically(file, b'"last"')
    assert (failures, told[0], told[-1], file.exists()) == ([], "first", "last", False)
