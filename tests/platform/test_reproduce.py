import json

import pytest

from cmbforge.platform.published import ROWS
from cmbforge.platform.reproduce import experiments_of, reproduce
from cmbforge.platform.runs.training_job import check_network
from cmbforge.simulations.errors import InputError


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_both_methods_of_a_row_face_the_same_problem(row):
    ours, papers = experiments_of(row, quick=True)
    check_network(papers)

    assert ours.differences(papers, ("seed", "sky", "instrument")) == []
    assert papers.model.name in ("nnhealpix", "planar")


def test_a_misspelt_row_is_named_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="did you mean 'tau'"):
        reproduce(["t", "tua"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_row_comes_from_its_runs_resumes_and_survives_another_rows_failure(tmp_path, files_of):
    arguments = {"out": tmp_path / "out", "quick": True, "mnist": tmp_path / "absent"}
    first = reproduce(["t", "mnist"], **arguments)
    before = files_of(tmp_path / "out" / "quick" / "t")
    ours, papers = (
        json.loads((tmp_path / "out" / "quick" / name / "metrics.json").read_text())["estimators"]
        for name in ("t", "t-paper")
    )
    scores = [papers["network"], ours["network"], ours["chi2"], ours["exact"]]
    expected = [score["ell_p"]["mean_percent_error"] for score in scores]

    (line,) = first.table.rows
    assert line[2] == "1.3"
    assert [float(cell.rstrip("†")) for cell in line[3:7]] == pytest.approx(expected, rel=0.015)
    assert ["†" in cell for cell in line[3:5]] == [value > 1.3 for value in expected[:2]]
    assert "absent does not exist" in first.failures[0]
    assert reproduce(["t"], **arguments).table == first.table
    assert files_of(tmp_path / "out" / "quick" / "t") == before
