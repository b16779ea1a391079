import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.files.tables import read_beam, read_parameters, read_spectra
from cmbforge.platform.files.writing import write_spectra
from cmbforge.platform.limits import MAX_TABLE_BYTES
from cmbforge.simulations.errors import InputError

ELL = np.arange(9)
TRUTH = {
    name: (ELL > 1) * level / (ELL + 1)
    for name, level in {"TT": 900.5, "EE": 2.25, "BB": 0.125, "TE": -3.5}.items()
}


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "table.txt").write_bytes(text.encode())
        return tmp_path / "table.txt"

    return save


def assert_is_truth(spectra):
    assert spectra.keys() == TRUTH.keys()
    for name, values in TRUTH.items():
        np.testing.assert_allclose(spectra[name], values[:8], rtol=1e-6)


@given(
    first=st.sampled_from([0, 1, 2]),
    order=st.permutations(["ell", *TRUTH]),
    delimiter=st.sampled_from([" ", "\t", ",", ", ", ";"]),
    opening=st.sampled_from(["", "#", "# ", "\ufeff", "\ufeff# ", "Best fit 2018\n\n"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    kind=st.sampled_from(["Cl", "Dl"]),
)
def test_every_form_of_table_gives_one_sky(
    tmp_path_factory, first, order, delimiter, opening, ending, kind
):
    factor = ELL * (ELL + 1) / (2 * np.pi) if kind == "Dl" else 1
    columns = {"ell": ELL} | {name: values * factor for name, values in TRUTH.items()}
    rows = [order] + [[str(columns[name][ell]) for name in order] for ell in ELL[first:]]
    path = tmp_path_factory.mktemp("table") / "table.txt"
    path.write_bytes((opening + ending.join(map(delimiter.join, rows))).encode())
    assert_is_truth(read_spectra(path, kind, 7))


@pytest.mark.parametrize(
    "text",
    [
        "2 1.5\n3 2.5",
        "ell;TT\n2;1,5\n3;2,5\n;\n",
        '"ell","Cl_TT"\n"2","1.5"\n"3","2.5"',
        "# l TT [mK^2]\n# two words\n2 1.5e-6\n3 2.5D-6",
        "#   1:l   2:TT\n2 1.5\n3 2.5",
    ],
)
def test_other_spellings(save, text):
    np.testing.assert_allclose(read_spectra(save(text), "Cl", 3)["TT"], [0, 0, 1.5, 2.5])


@pytest.mark.parametrize("name", ["cl.txt", "cl.csv", "cl.fits"])
def test_written_spectra_read_back(tmp_path, name):
    write_spectra(tmp_path / name, TRUTH)
    assert_is_truth(read_spectra(tmp_path / name, "Cl", 7))


def test_the_files_of_healpy_and_camb(tmp_path):
    from camb.results import save_cmb_power_array

    hp.write_cl(tmp_path / "cl.fits", list(TRUTH.values()))
    assert_is_truth(read_spectra(tmp_path / "cl.fits", "Cl", 7))
    powers = np.transpose(list(TRUTH.values())) * (ELL * (ELL + 1) / (2 * np.pi))[:, None]
    save_cmb_power_array(str(tmp_path / "camb.dat"), powers, "TT EE BB TE")
    assert_is_truth(read_spectra(tmp_path / "camb.dat", "Dl", 7))


def test_plancks_best_fit(public_data):
    path = next(public_data.glob("planck/*theory*"))
    ell, tt, te = np.loadtxt(path, skiprows=1, usecols=(0, 1, 2), max_rows=1999, unpack=True)
    spectra = read_spectra(path, "Dl", 2000)
    factor = ell * (ell + 1) / (2 * np.pi)
    np.testing.assert_allclose([spectra["TT"][2:] * factor, spectra["TE"][2:] * factor], [tt, te])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("l TT\n2 1", "ends at ℓ = 2"),
        ("2 1 1 1\n3 1 1 1", "which column is which"),
        ("TT\n1\n1\n1\n1", "no column of multipoles"),
        ("l TT\n30 1\n31 1", "starts at ℓ = 30"),
        ("l TT\n2 1\n4 1", "from ℓ = 2 to 4"),
        ("l TT\n2 1\n3 -1", "negative at ℓ = 3"),
        ("l TT\n2 1\n3 nan", "line 3"),
        ("l TT\n2 1\n3 1\n4", "line 4"),
        ("l;TT\n2;1,234\n3;2,345", "'1,234'"),
        ("l TT TT\n2 1 1\n3 1 1", "both the columns"),
        ("l Dl_TT\n2 1\n3 1", "said to hold Cl"),
        ("l TT EE TE\n2 1 1 5\n3 1 1 5", "TE²"),
    ],
)
def test_a_bad_table_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_spectra(save(text), "Cl", 3)


def test_limits_are_checked_before_reading(save):
    path = save("")
    with path.open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_spectra(path, "Cl", 3)
    with pytest.raises(InputError, match="4096"):
        read_spectra(save("2 1"), "Cl", 10**9)


def test_beams(save, tmp_path):
    beam = hp.gauss_beam(0.1, 8, pol=True)
    hp.write_cl(tmp_path / "beam.fits", list(beam.T[:3]))
    np.testing.assert_allclose(read_beam(tmp_path / "beam.fits", 8), beam.T[:2], rtol=1e-6)
    np.testing.assert_allclose(read_beam(save("1 0.9\n2 0.8"), 2), [[1, 0.9, 0.8]] * 2)
    with pytest.raises(InputError, match="normalised"):
        read_beam(save("0 100\n1 90\n2 80"), 2)


@pytest.mark.parametrize(
    "text",
    [
        "file,sky,tau,r\na b.fits,007,0.05,1e-3\nsub/c.fits,7,0.06,0\n",
        "\ufeffFilename;Sky ID;tau;r\r\na b.fits;007;0,05;0,001\r\nsub\\c.fits;7;0,06;0\r\n;;;\r\n",
        ',tau,r,name,sky,note\n0,0.05,0.001,"a b.fits",007,fine\n1,0.06,0,sub/c.fits,7.0,',
    ],
)
def test_parameters_as_people_save_them(save, text):
    table = read_parameters(save(text))
    assert (table.files, table.sky) == (["a b.fits", "sub/c.fits"], ["007", "7"])
    assert table.names == ["tau", "r"]
    np.testing.assert_array_equal(table.values, [[0.05, 0.001], [0.06, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.fits,0.05", "no header"),
        ("file,tau\na.fits,0.05\nTotal,0.05", "line 3 .* 'Total'"),
        ("tau,r\n0.05,0", "named 'file'"),
        ("file,tau\na.fits,0.05\nb.fits,", "line 3"),
        ("file,tau\na.fits,\nb.fits,0.05", "line 2"),
        ("file,tau\na.fits,n/a\nb.fits,0.05", "line 2"),
        ("file,tau\na.fits,0,04\nb.fits,0.05\nc.fits,0.06", "line 2"),
        ("file,tau\na.fits,0.05\na.fits,0.06", "repeats the file a.fits"),
    ],
)
def test_bad_parameters_are_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_parameters(save(text))
