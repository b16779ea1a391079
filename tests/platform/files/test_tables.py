import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.experiment.yaml_text import parse_yaml
from cmbforge.platform.files.limits import MAX_TABLE_BYTES
from cmbforge.platform.files.tables import read_beam, read_noise_spectra, read_spectra
from cmbforge.platform.files.writing import write_spectra
from cmbforge.simulations.errors import InputError

CLASS = "# dimensionless total [l(l+1)/2pi] C_l's"
ELL = np.arange(9)
TRUTH = {
    name: (ELL > 1) * level / (ELL + 1)
    for name, level in {"TT": 900.5, "EE": 2.25, "BB": 0.125, "TE": -3.5}.items()
}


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
        "ell\t\tCl(TT)\n2\t\t1.5\n3\t2.5",
        "ell;TT\n2;1,5\n3;2,5\n;\n",
        '"ell","Cl_TT"\n"2","1.5"\n"3","2.5"',
        "# l TT [mK^2]\n# two words\n2 1.5e-6\n3 2.5D-6",
        "#   1:l   2:TT\n2 1.5\n3 2.5",
    ],
)
def test_other_spellings(save_table, text):
    np.testing.assert_allclose(read_spectra(save_table(text), "Cl", 3)["TT"], [0, 0, 1.5, 2.5])


@pytest.mark.parametrize("cells", [("1,234.5", "2.5"), ("1.234,5", "2,5"), ("1\xa0234,5", "2,5")])
def test_thousands_before_a_decimal_mark(save_table, cells):
    path = save_table("l;TT\n2;{}\n3;{}".format(*cells))
    assert read_spectra(path, "Cl", 3)["TT"].tolist() == [0, 0, 1234.5, 2.5]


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
def test_a_bad_table_is_refused(save_table, text, message):
    with pytest.raises(InputError, match=message):
        read_spectra(save_table(text), "Cl", 3)


def test_limits_are_checked_before_reading(save_table):
    path = save_table("")
    with path.open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_spectra(path, "Cl", 3)
    with pytest.raises(InputError, match="4096"):
        read_spectra(save_table("2 1"), "Cl", 10**9)


def test_beams(save_table, tmp_path):
    beam = hp.gauss_beam(0.1, 8, pol=True)
    hp.write_cl(tmp_path / "beam.fits", list(beam.T[:3]))
    np.testing.assert_allclose(read_beam(tmp_path / "beam.fits", 8), beam.T[:2], rtol=1e-6)
    np.testing.assert_allclose(read_beam(save_table("1 0.9\n2 0.8"), 2), [[1, 0.9, 0.8]] * 2)
    with pytest.raises(InputError, match="normalised"):
        read_beam(save_table("0 100\n1 90\n2 80"), 2)


def as_text(header, *columns):
    return "\n".join([header, *(" ".join(map(str, row)) for row in np.transpose(columns))])


def as_dl(values):
    return values * ELL * (ELL + 1) / (2 * np.pi)


@pytest.mark.parametrize(
    ("header", "unit", "scale"),
    [
        (f"{CLASS}\n# 1:l 2:TT 3:EE 4:BB 5:TE", None, 2.7255e6**-2),
        (f"{CLASS}\n# 1:l 2:TT 3:EE 4:BB 5:TE", "dimensionless", 2.7255e6**-2),
        ("# total [l(l+1)/2pi] C_l's (units: [microK]^2)\n# l TT EE BB TE", None, 1),
        ("# the lensing potential, left out, is dimensionless\n# l TT EE BB TE", None, 1),
        ("# in $\\mu{\\rm K}^2$, converted from mK^2\n# l TT EE BB TE", None, 1),
        ("# D_l in mK^2\n# l TT EE BB TE", None, 1e-6),
        ("l TT[K^2] EE BB TE", None, 1e-12),
        ("l TT_mK2 EE_mK2 BB_mK2 TE_mK2", None, 1e-6),
        ("l TT EE BB TE", "mK^2", 1e-6),
        ("l TT EE BB TE", "K_CMB", 1e-12),
        ("# ell | D_ell_TT | D_ell_EE | D_ell_BB | D_ell_TE", None, 1),
        ("| ℓ | TT (µK²) | EE (µK²) | BB (µK²) | TE (µK²) |", None, 1),
        ("# Columns: L TT_lensed EE_lensed BB_lensed TE_lensed", None, 1),
    ],
)
def test_headers_and_units(save_table, header, unit, scale):
    path = save_table(as_text(header, ELL, *(scale * as_dl(values) for values in TRUTH.values())))
    assert_is_truth(read_spectra(path, "Dl", 7, unit=unit))


@pytest.mark.parametrize(("unit", "scale"), [("K^2", 1e-12), ("mK^2", 1e-6), ("nK^2", 1e6)])
def test_fits_spectra_of_an_impossible_size_need_their_unit(tmp_path, unit, scale):
    hp.write_cl(tmp_path / "cl.fits", [scale * values for values in TRUTH.values()])
    with pytest.raises(InputError, match=r"cl\.fits states no unit.*`unit`"):
        read_spectra(tmp_path / "cl.fits", "Cl", 7)
    assert_is_truth(read_spectra(tmp_path / "cl.fits", "Cl", 7, unit=unit))


@pytest.mark.parametrize(
    ("read", "name", "level", "faint_in"),
    [
        (read_spectra, "TT", 1, 1e-12),
        (read_spectra, "TT", 1e-5, 1e-6),
        (read_spectra, "EE", 0.03, 1e-6),
        (read_spectra, "BB", 2e-6, 1e-6),
        (read_noise_spectra, "EE", np.radians(0.3 / 60) ** 2, 1e-6),
        (read_noise_spectra, "TT", np.radians(30 / 60) ** 2, 1e-6),
        (read_noise_spectra, "TT", 10, 1e-12),
    ],
)
def test_toys_and_deep_noise_are_read_and_other_units_are_not(
    save_table, read, name, level, faint_in
):
    path = save_table(as_text(f"l {name}", ELL, np.full(9, level)))
    np.testing.assert_allclose(read(path, "Cl", 4)[name], level)
    path = save_table(as_text(f"l {name}", ELL, np.full(9, level * faint_in)))
    with pytest.raises(InputError, match="states no unit"):
        read(path, "Cl", 4)
    np.testing.assert_allclose(read(path, "Cl", 4, unit="uK^2")[name], level * faint_in)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (f"{CLASS}\nl TT\n2 1e-10\n3 1e-10", {}, "said to hold Cl"),
        ("# dimensionless\nl TT\n2 1e-10\n3 1e-10", {"unit": "K^2"}, "says dimensionless, but"),
        ("l TT[mK^2]\n2 1\n3 1", {"unit": "uK^2"}, r"says mK\^2, but"),
        ("l TT[uK_RJ^2]\n2 1\n3 1", {"unit": "uK^2"}, "convert it"),
        ("l TT\n2 1000\n3 500", {"unit": "K^2"}, "correct its `unit`"),
        ("l TT\n2 1\n3 1", {"unit": "watt"}, "'watt' .* is unknown"),
        ("2 1 1\n3 1 1", {"columns": ["ell", "EE"]}, "has 3 columns"),
        ("2 1 1\n3 1 1", {"columns": ["ell", "EE", "BBB"]}, "call that one BB"),
        ("l EE B\n2 1 1\n3 1 1", {}, "call that one BB"),
        ("l TT[K^2]\n2 1000\n3 500", {}, "correct its header"),
        ("l EE TT\n2 1 9\n3 1 9", {"columns": ["l", "TT", "EE"]}, "header has it as column 3"),
        ("l BB_tensor BB_lens\n2 1 1\n3 1 1", {}, "both the columns"),
        ("# EE spectrum\n2 1\n3 1", {}, "`columns`"),
        ("l TT\n2 1\n3 1", {"needed": ["EE"]}, "has no EE"),
    ],
)
def test_a_wrong_description_is_refused(save_table, text, settings, message):
    with pytest.raises(InputError, match=message):
        read_spectra(save_table(text), "Cl", 3, **settings)


@pytest.mark.parametrize("header", ["", "# one of CAMB's old tables here", "u v w x y z"])
def test_columns_name_a_table(save_table, header):
    path = save_table(as_text(header, ELL, *TRUTH.values(), -ELL))
    with pytest.raises(InputError, match="name its 6 in order with `columns`"):
        read_spectra(path, "Cl", 7)
    assert_is_truth(read_spectra(path, "Cl", 7, columns=["ell", *TRUTH, "skip"]))


def test_fewer_columns_pick_among_a_headers(save_table):
    path = save_table("l EE TT_lensed TT_unlensed\n2 1 5 7\n3 1 6 8")
    spectra = read_spectra(path, "Cl", 3, columns=["TT_unlensed"])
    assert {name: values.tolist() for name, values in spectra.items()} == {"TT": [0, 0, 7, 8]}


def test_the_columns_of_healpix_and_healpy(tmp_path):
    names = ["Temperature C_l", "E-mode C_l", "B-mode C_l", "T-E cross-corr.", "T-B cross-corr."]
    Table([*TRUTH.values(), -ELL], names=names).write(tmp_path / "cl.fits")
    assert_is_truth(read_spectra(tmp_path / "cl.fits", "Cl", 7))
    hp.write_cl(tmp_path / "eb.fits", [TRUTH["EE"], TRUTH["BB"]])
    spectra = read_spectra(tmp_path / "eb.fits", "Cl", 8, columns=["EE", "BB"])
    np.testing.assert_allclose([spectra["EE"], spectra["BB"]], [TRUTH["EE"], TRUTH["BB"]])


def test_the_cure_for_noise_without_bb_works(save_table):
    path = save_table("# ell TT EE\n2 1e-5 3e-5\n3 1e-5 2e-5")
    with pytest.raises(InputError, match=r"table\.txt has no BB") as refusal:
        read_noise_spectra(path, "Cl", 3, needed=["EE", "BB"])
    cure = parse_yaml(str(refusal.value).split("`")[1], "the message")
    noise = read_noise_spectra(path, "Cl", 3, needed=["EE", "BB"], **cure)
    assert noise["BB"].tolist() == noise["EE"].tolist() == [0, 0, 3e-5, 2e-5]


def test_noise_must_cover_the_largest_scales(save_table):
    with pytest.raises(InputError, match=r"table\.txt starts at ℓ = 4.*ℓ = 2 to 3"):
        read_noise_spectra(save_table("l TT\n4 1\n5 1"), "Cl", 5, needed=["TT"])
    with pytest.raises(InputError, match=r"table\.txt is zero below ℓ = 4"):
        read_noise_spectra(save_table("l TT\n2 0\n3 0\n4 1\n5 1"), "Cl", 5, needed=["TT"])


@pytest.mark.parametrize(
    "header", ["", "# first column: multipole", "# beam transfer function", "l b_l error"]
)
def test_a_beam_with_error_bars(save_table, header):
    beam = hp.gauss_beam(0.1, 8)
    np.testing.assert_allclose(
        read_beam(save_table(as_text(header, ELL, beam, ELL / 1e3)), 8), [beam] * 2
    )


def test_two_unnamed_beams_need_columns(save_table):
    beams = hp.gauss_beam(0.1, 8, pol=True).T[:2]
    path = save_table(as_text("", ELL, *beams))
    with pytest.raises(InputError, match="`columns`"):
        read_beam(path, 8)
    np.testing.assert_allclose(read_beam(path, 8, columns=["ell", "T", "P"]), beams)


def test_a_beam_behind_a_map_of_any_size(tmp_path, monkeypatch):
    path, beams = tmp_path / "map.fits", hp.gauss_beam(0.1, 8, pol=True).T[:2]
    hp.write_map(path, np.zeros(12))
    fits.append(path, Table(list(beams), names=["INT_BEAM", "POL_BEAM"]).as_array())
    monkeypatch.setattr("cmbforge.platform.files.table_formats.MAX_TABLE_BYTES", 1000)
    np.testing.assert_allclose(read_beam(path, 8), beams)
    np.testing.assert_allclose(read_beam(path, 8, columns=["INT_BEAM"]), beams[[0, 0]])


def test_a_large_value_may_stand_for_most_of_the_noise(save_table):
    path = save_table("ell TT\n2 1e10\n3 1e10\n4 1e-4")
    assert read_noise_spectra(path, "Cl", 4)["TT"].tolist() == [0, 0, 1e10, 1e10, 1e-4]
    for text in ("2 1e10\n3 1e10\n4 1e-16", "2 1e10\n3 1e10\n4 1e10"):
        with pytest.raises(InputError, match="states no unit"):
            read_noise_spectra(save_table(text), "Cl", 4)


def test_a_doubtful_name_matters_only_if_its_spectrum_is_used(save_table):
    path = save_table("ell TxT E B\n2 900 2 1")
    assert read_spectra(path, "Cl", 2, needed=["TT"])["TT"][2] == 900
    with pytest.raises(InputError, match=r"named 'E'.* that one EE"):
        read_spectra(path, "Cl", 2, needed=["EE"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_in_another_encoding_is_told_how_to_be_saved(tmp_path, encoding):
    (tmp_path / "cl.txt").write_text("l\tTT [µK²]\r\n2\t1.5\r\n3\t2.5\r\n", encoding)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_spectra(tmp_path / "cl.txt", "Cl", 3)


@pytest.mark.parametrize(
    "header",
    [
        "l l(l+1)C_l/2pi",
        "ell ell*(ell+1)*C_ell^TT/(2*pi)",
        "l l(l+1)/2pi*TT[uK^2]",
        r"$\ell$ $\ell(\ell+1)C_\ell/2\pi$",
        "l Dl_TT_lensed",
        "# D_l = l(l+1) C_l / 2pi, in uK^2\n# l TT",
        "# dimensionless spectrum, times l(l+1)/2pi",
    ],
)
def test_a_header_says_dl_in_any_spelling(save_table, header):
    path = save_table(f"{header}\n2 900")
    assert read_spectra(path, "Dl", 2)["TT"][2] == pytest.approx(300 * np.pi)
    with pytest.raises(InputError, match="said to hold Cl"):
        read_spectra(path, "Cl", 2)


@pytest.mark.parametrize(
    "header",
    [
        "# C_l, not l(l+1)C_l/2pi",
        "# the factor l(l+1)/2pi is not included",
        "# C_l in uK^2, where D_l = l(l+1)C_l/2pi",
        "# PP is [L(L+1)]^2 C_L/2pi",
        "# D_l = l(l+1)C_l/2pi\n# l Cl_TT",
        "l C_l_TT_lensed",
    ],
)
def test_a_remark_on_dl_need_not_be_about_the_values(save_table, header):
    assert read_spectra(save_table(f"{header}\n2 900"), "Cl", 2)["TT"][2] == 900


@pytest.mark.parametrize(
    "text", ["0 nan\n1 inf\n2 5\n3 4", "1 -1e-20\n2 5\n3 4", "0\n0\n5\n4", "TT\nnan\n0\n5\n4"]
)
def test_the_monopole_and_dipole_may_be_undefined_and_show_where_rows_start(save_table, text):
    assert read_spectra(save_table(text), "Cl", 3)["TT"].tolist() == [0, 0, 5, 4]


def test_a_beam_with_no_multipoles_starts_at_its_one(tmp_path):
    beams = hp.gauss_beam(0.1, 8, pol=True)
    np.savetxt(tmp_path / "beam.txt", beams[:, 0])
    np.testing.assert_allclose(read_beam(tmp_path / "beam.txt", 8), beams.T[[0, 0]])
    np.savetxt(tmp_path / "beam.txt", beams[2:, 0])
    with pytest.raises(InputError, match="no column of multipoles"):
        read_beam(tmp_path / "beam.txt", 4)


def test_zeros_are_no_noise_level(save_table):
    path = save_table("ell EE BB\n2 3e-5 0\n3 2e-5 0")
    with pytest.raises(InputError, match="has no BB") as refusal:
        read_noise_spectra(path, "Cl", 3, needed=["EE", "BB"])
    cure = parse_yaml(str(refusal.value).split("`")[1], "the message")
    assert read_noise_spectra(path, "Cl", 3, needed=["EE", "BB"], **cure)["BB"][3] == 2e-5
    with pytest.raises(InputError, match="zero at ℓ = 4"):
        read_noise_spectra(save_table("2 1\n3 1\n4 0"), "Cl", 4, needed=["TT"])
    assert not read_noise_spectra(save_table("2 0\n3 0"), "Cl", 3, needed=["TT"])["TT"].any()
