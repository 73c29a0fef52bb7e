"""CSV, TSV and TXT files as people and spreadsheets write them."""

import re

import numpy as np
import pytest
from input_helpers import all_values, opened

from runner.data.arrays import read_array
from runner.errors import ConfigError

CLEAN = [[1.5, -2, 3], [4, 0.125, 6]]


@pytest.fixture
def table(tmp_path):
    def write(content):
        path = tmp_path / "matrix.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2,3\n4,0.125,6",
        "\ufeff1.5,-2,3\r\n4,0.125,6\r\n",
        "1.5,-2,3\r4,0.125,6\r",
        "1,5;-2;3\n4;0,125;6\n",
        '"1,5",-2,3\n4,"0,125",6\n',
        "1,5\t-2\t3\n4\t0,125\t6\n",
        "1,5 -2 3\n4 0,125 6\n",
        "  1.5   -2  3\n\t4\t.125\t 6 \n",
        "1.5, -2, 3\n4, 1.25e-1, +6\n",
        "1.5,\t-2,\t3\n4,\t0.125,\t6\n",
        "3/2|\N{MINUS SIGN}2|3\n4|1/8|6\n",
        "a,b,c\n1.5,-2,3\n4,0.125,6\n",
        "My kernel, version 2,,\n\nx,y,z\n1.5,-2,3\n4,0.125,6\n",
        "Kernel 2 x 3\n1.5 -2 3\n4 0.125 6\n",
        "sep=;\nGr\xf6\xdfe;b;c\n1,5;-2;3\n4;0,125;6\n".encode("cp1252"),
        "# saved by numpy\n1.5,-2,3\n# a note\n4,0.125,6\n",
        "\n\n1.5,-2,3,,\n\n,,,,\n4,0.125,6,,\n\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,0.125,6\n",
        '"","V1","V2","V3"\n"first",1.5,-2,3\n"second",4,0.125,6\n',
    ],
)
def test_untidy_file_gives_the_clean_matrix(table, content):
    assert read_array(table(content)).tolist() == CLEAN


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1\n2.5\n3\n", [[1], [2.5], [3]]),
        ("value\n1\n2\n", [[1], [2]]),
        ("1,5;\n2,25;\n", [[1.5], [2.25]]),
        ("1,2,3", [[1, 2, 3]]),
        ("7", [[7]]),
        ("0,1\n3,4\n", [[0, 1], [3, 4]]),
        ("1,234;5\n", [[1.234, 5]]),
        ("nan,inf\n", [[np.nan, np.inf]]),
    ],
)
def test_narrow_and_unusual_tables(table, content, expected):
    np.testing.assert_array_equal(read_array(table(content)), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n4,5\n7,8,9\n", "row 2, column 3 is empty or missing"),
        ("1,2\n4,5,6\n7,8,9\n", "row 1, column 3 is empty or missing"),
        ("a,b,c\n\n1,2,3\n4,,6\n", "row 4, column 2 is empty"),
        (",2,3\n4,5,6\n", "row 1, column 1 is empty"),
        ("1\t\t3\n4\t\t6\n", "row 1, column 2 is empty"),
        ("1\t1 250\n2\t2 500\n", "'1 250' at row 1, column 2"),
        ('1\n""\n3\n', "row 2, column 1 is empty"),
        ("x,2,3\n4,5,6\n", "'x' at row 1, column 1 is not a number"),
        ("NA,NA\n1,2\n", "'NA' at row 1, column 1"),
        ("#DIV/0!,2\n3,4\n", "'#DIV/0!' at row 1, column 1"),
        ("1O\n2\n", "'1O' at row 1, column 1"),
        ("Wert\n1,5\n2,25\n", "row 2 may be one number with a decimal comma"),
        ("1,5\n2,05\n", "row 1 may be one number with a decimal comma"),
        ("1_2,3\n", "'1_2' at row 1, column 1"),
        ("1,234\t5\n6\t7\n", "'1,234' at row 1, column 1 the comma may mark decimals or thousands"),
        ("1.200;2,5\n", "'2,5' at row 1, column 2 has a comma, but '1.200'"),
        ("0,1,2\n0.5,1.0,2.5\n", "row 1 may be a header"),
        ("0,1\n1,2\n3,4\n", "row 1 may be a header"),
        (",a,b\nx,1,2\nTotal,1,2\n", "row 3 is called 'Total'"),
        ("a,b,c\n", "no row of numbers"),
        ("\n \n", "no row of numbers"),
        ("", "the file is empty"),
        ("1,2\n".encode("utf-16"), "not UTF-8 text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not UTF-8 text"),
    ],
)
def test_doubtful_file_is_refused_by_name_and_place(table, content, message):
    with pytest.raises(ConfigError, match=rf"matrix\.csv: .*{re.escape(message)}"):
        read_array(table(content))


@pytest.mark.parametrize("seed", range(40))
def test_what_numpy_writes_reads_back_exactly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal(rng.integers(1, 30, 2)) * 10.0 ** rng.integers(-8, 8)
    delimiter, newline = rng.choice([",", ";", "\t", " ", ", "]), rng.choice(["\n", "\r\n"])
    np.savetxt(tmp_path / "m.txt", matrix, delimiter=delimiter, newline=newline, header="made up")
    np.testing.assert_array_equal(read_array(tmp_path / "m.txt"), matrix)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("label,1x1,1x2\ncat,1,2\ndog,3,4\n", None),
        ("0,1,Class\n1,2,cat\n3,4,dog\n", None),
        ("a;pet;b\n1;cat;2\n3;dog;4\n", "Pet"),
        ("cat,1,2\ndog,3,4\n", 0),
        ("1,2,cat\n3,4,dog\n", -1),
    ],
)
def test_label_column(table, content, column):
    source = opened(table(content), label_column=column, layout="w")
    assert (all_values(source)[..., 0].tolist(), source.classes) == ([[1, 2], [3, 4]], ["cat", "dog"])


def test_missing_label_column_lists_the_header(table):
    with pytest.raises(ConfigError, match="did you mean species"):
        opened(table("species,a\n1,2\n"), label_column="specie")
