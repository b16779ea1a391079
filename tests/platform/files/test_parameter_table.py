import numpy as np
import pytest

from cmbforge.platform.files.parameter_table import read_parameters
from cmbforge.simulations.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "file,sky,tau,r\na b.fits,007,0.05,1e-3\nsub/c.fits,7,0.06,0\n",
        "\ufeffFilename;Sky ID;tau;r\r\na b.fits;007;0,05;0,001\r\nsub\\c.fits;7;0,06;0\r\n;;;\r\n",
        ',tau,r,name,sky,note\n0,0.05,0.001,"a b.fits",007,fine\n1,0.06,0,sub/c.fits,7.0,',
    ],
)
def test_parameters_as_people_save_them(save_table, text):
    table = read_parameters(save_table(text), ["tau", "r"])
    assert (table.files, table.sky) == ([("a b.fits",), ("sub/c.fits",)], ["007", "7"])
    np.testing.assert_array_equal(table.values, [[0.05, 0.001], [0.06, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.fits,0.05", "no header.*--table-columns"),
        ("file,tau\na.fits,0.05\nTotal,0.05", "line 3 .* 'Total'"),
        ("tau,r\n0.05,0", "named 'file'"),
        ("file,tau\na.fits,0.05\nb.fits,", "line 3"),
        ("file,tau\na.fits,\nb.fits,0.05", "line 2"),
        ("file,tau\na.fits,n/a\nb.fits,0.05", "line 2"),
        ("file,tau\na.fits,0,04\nb.fits,0.05\nc.fits,0.06", "line 2"),
        ("file,tau\na.fits,0.05\na.fits,0.06", "repeats the file a.fits"),
    ],
)
def test_bad_parameters_are_refused(save_table, text, message):
    with pytest.raises(InputError, match=message):
        read_parameters(save_table(text), ["tau"])


@pytest.mark.parametrize(
    "text",
    [
        "file,remarks,tau\na.fits,,0.05\nb.fits,,0.06\n",
        "file,tau,why\na.fits,0.05,2nd try\nb.fits,0.06,\n",
        'file,why,tau\na.fits,"one, ""two""\n\n# three # 4",0.05\r\nb.fits,5" off,0.06\r\n',
        "file,why,tau\na.fits,good; kept,0.05\nb.fits,fair; kept,0.06\n",
        "file,why,tau\na.fits,,0.05 # kept, for now\nb.fits,run # 3,0.06\n",
        "file,why,tau\na.fits,run # 2,0.05\nb.fits,run # 3,0.06\n",
        'file,tau,why\na.fits,0.05,"\nb.fits,0.06,"\n',
        'file tau why\na.fits 0.05 "wide\nb.fits 0.06 30"\n',
        'file,tau,why\na.fits,0.05,"a copy of\nc.fits"\nb.fits,0.06,\n',
        "file,tau,notes\na.fits,0.05\nb.fits,0.06\n",
        "# file tau remark\na.fits 0.05 the 1st of two, kept\nb.fits 0.06\n",
        'Run 7 of\nfile why Tau\na.fits "a first try" 0.05\nb.fits "" 0.06\n',
        "file,file_mask,tau,seed\na.fits,m.fits,0.05,n/a\nb.fits,m.fits,0.06,3\n",
    ],
)
def test_only_the_wanted_parameters_must_be_numbers(save_table, text):
    table = read_parameters(save_table(text), ["tau"])
    assert (table.files, table.values.tolist()) == ([("a.fits",), ("b.fits",)], [[0.05], [0.06]])


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("file_143,tau,file_100,seed\n", None),
        ("file,tau,file2,seed\n", None),
        ("map_Ka,tau,map_K,seed\n", None),
        ("first,depth,second,seed\n", ["file1", "tau", "file2", "seed"]),
        ("", ["file", "tau", "file", "seed"]),
    ],
)
def test_a_file_for_each_channel(save_table, header, columns):
    path = save_table(f"{header}a.fits,0.05,b.fits,7\nc.fits,0.06,d.fits,7")
    table = read_parameters(path, ["tau"], columns=columns)
    assert table.files == [("a.fits", "b.fits"), ("c.fits", "d.fits")]
    assert (table.values.tolist(), table.others) == ([[0.05], [0.06]], {"seed": ["7", "7"]})


@pytest.mark.parametrize(
    ("header", "bands", "order"),
    [
        ("file_143,file_030,file_100", [28.4, 100, 143], "bca"),
        ("map_143GHz,map_30GHz,map_100GHz", [100, 143, 30], "cab"),
        ("file3,file1,file2", [None] * 3, "bca"),
        ("file_143,file_030,file_100", [None] * 3, "abc"),
        ("file_nside16_W,file_nside16_Q,file_nside16_V", [41, 61, 94], "abc"),
    ],
)
def test_numbers_in_the_columns_names_place_the_channels(save_table, header, bands, order):
    table = read_parameters(save_table(f"{header},r\na.npy,b.npy,c.npy,0"), ["r"], bands=bands)
    assert table.files == [tuple(f"{letter}.npy" for letter in order)]


@pytest.mark.parametrize("ids", [("1,000", "1,001"), ("1.000", "1.001"), ("1000,00", "1001")])
def test_ids_as_spreadsheets_format_them(save_table, ids):
    path = save_table("file;sky;tau\na.fits;{};0,05\nb.fits;{};0,06".format(*ids))
    table = read_parameters(path, ["tau"])
    assert (table.sky, table.values.tolist()) == (["1000", "1001"], [[0.05], [0.06]])


def test_files_that_may_not_be_channels_are_refused(save_table):
    with pytest.raises(InputError, match="file1, file2"):
        read_parameters(save_table("cmb,noise,tau\na.fits,b.fits,0.05"), ["tau"])
