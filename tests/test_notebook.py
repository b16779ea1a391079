"""The example notebook, in a real kernel: a running event loop, no terminal, and Ray."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).resolve().parents[1] / "docs" / "example.ipynb"
NEAR_THE_TRUTH = (
    "assert all(abs(posterior.mean[n] - truth[n]) < 4 * posterior.sigma[n] for n in truth)"
)


def test_it_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


@pytest.mark.slow
def test_it_runs_to_a_triangle_plot(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(NEAR_THE_TRUTH))
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [set(output.data) - {"text/plain"} for output in outputs if "data" in output]
    assert shown == [{"text/html"}] * 3 + [{"image/png"}]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Training" in printed
    assert not re.search(r"Traceback|for Jupyter support|\x1b\[\?25l", printed)
