import pytest


@pytest.fixture
def save_table(tmp_path):
    def save(text):
        (tmp_path / "table.txt").write_bytes(text.encode())
        return tmp_path / "table.txt"

    return save
