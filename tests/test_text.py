"""Tables as text, in and out."""

import gzip
import json
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from support import NUMPY_DTYPES, REALS, assert_same, pick, random_limits, random_shape, random_tensor

from tensorcli.formats.text import lines, sample

PLAIN = [[1.5, -2.0], [3.0, 40.0]]
SPELLINGS = {
    "commas": "1.5,-2\n3,40\n",
    "tabs": "1.5\t-2\n3\t40\n",
    "semicolons": "1.5;-2\n3;40\n",
    "spaces": "  1.5   -2\n  3     40",
    "spaces and tabs": "1.5 -2\t\n3 40\t\n",
    "padded": "1.5, -2\n3,\t40\n",
    "CRLF and a byte-order mark": "\ufeff1.5,-2\r\n3,40\r\n",
    "CR": "1.5,-2\r3,40\r",
    "quotes": '"a, b","c"\n"1.5","-2"\n"3","40"\n',
    "decimal commas": "a;b\n1,5;-2\n3,0;40\n",
    "decimal commas and tabs": "1,5\t-2\n3\t40\n",
    "comments": "# one, two, three\n1.5,-2 # first\n  # between\n3,40\n",
    "title": "Results of run 7\n\nx,y\n1.5,-2\n3,40\n",
    "Excel's hint": "sep=;\nx;y\n1,5;-2\n3;40\n",
    "units": "x,y\nm,kg\n1.5,-2\n3,40\n",
    "underline": "x    y\n---  ---\n1.5  -2\n3    40\n",
    "blank rows": ",\n1.5,-2\n\n3,40\n,\n\n",
    "blank rows between labelled ones": "a,1.5,-2\n,,\nb,3,40\n",
    "R's write.table without quotes": "x\ty\n7157\t1.5\t-2\n1956\t3\t40\n",
    "a title that is one cell short": "Results\n1.5;-2\n3;40\n",
    "a corner over words": ",2020,2021\na,1.5,-2\nb,3,40\n",
    "a corner over a count": ",2020,2021\n1,1.5,-2\n2,3,40\n",
    "a corner beside words": ",x,y\n17,1.5,-2\n4,3,40\n",
    "words anywhere": "x,name,y,remark\n1.5,Ann Lee,-2,\n3,Bo,40,checked; twice\n",
    "a remark of two lines": 'x,y,remark\n1.5,-2,"one,\n2,3"\n3,40,"a ""b"""\n',
    "labels with #": "id,x,y\n#1,1.5,-2\n# a comment, of sorts\nRun #2,3,40\n",
    "only labels with #": "colour,x,y\n#ff0000,1.5,-2\n#00ff00,3,40\n",
    "a row that is commented out": "#########\n1.5,-2\n# 7,8\n3,40\n",
    "trailing separators": "x,y,\n1.5,-2,\n3,40,\n",
    "empty first column": ",1.5,-2\n,3,40\n",
    "indented with tabs": "\t1.5\t-2\n\t3\t40\n",
    "labels": "name,x,y\nfirst one,1.5,-2\nsecond,3,40\n",
    "dates": "2024-01-01 12:00\t1.5\t-2\n2024-01-02 12:00\t3\t40\n",
    "other dates": "1.5,5.1.2027,-2,2027-01,12:00\n3,6.1.2027,40,2027-02,1/2/27\n",
    "pandas": ",0,1\n0,1.5,-2\n1,3,40\n",
    "R's write.csv": '"","V1","V2"\n"1",1.5,-2\n"2",3,40\n',
    "R's write.table": '"V1" "V2"\n"1" 1.5 -2\n"2" 3 40\n',
    "notations": "15e-1,\N{MINUS SIGN}2\n+3.,4.0D+01\n",
}


def table(text):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "t.csv"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(cli, spelling):
    assert_same(cli.result("convert", table(SPELLINGS[spelling])), PLAIN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7\n", [7]),
        ("loss\n3\n\n1\n", [3, 1]),
        ("Run 7\nloss\n3\n1\n", [3, 1]),
        ("1,2,3\n", [[1, 2, 3]]),
        ("9007199254740993\n-9223372036854775808\n", [2**53 + 1, -(2**63)]),
        ("18446744073709551615\n0x10\n", np.array([2**64 - 1, 16], "uint64")),
        ("TRUE,false\nFalse,True\n", [[True, False], [False, True]]),
        ("TRUE,2\nFALSE,3\n", [[1, 2], [0, 3]]),
        ("nan,inf\n-Infinity,-0.0\n", [[nan, inf], [-inf, -0.0]]),
        ("1,,NA\n***,#N/A,2\n", [[1, nan, nan], [nan, nan, 2]]),
        ("a,b\n1,\n2,\n", [[1, nan], [2, nan]]),
        ("a\tb\n1\t\n\t3\n", [[1, nan], [nan, 3]]),
        (",1.5\n,2\n3,4\n", [[nan, 1.5], [nan, 2], [3, 4]]),
        ("kind,n\nall,1\ntotal,2\nall,3\ntotal,4\n", [1, 2, 3, 4]),
        ("Totally fine,1\nTotal sales,2\n", [1, 2]),
        ("n,a\nx,\ny,1\n", [nan, 1]),
        (",a,b\n0,,\n1,1.5,2\n", [[nan, nan], [1.5, 2]]),
        (",a,a\n,mean,max\nb,,\n4,1.5,2\n5,3,4\n", [[1.5, 2], [3, 4]]),
        ("n,a,b\nx,1,2\n#2,NA,\nz,5,6\n", [[1, 2], [nan, nan], [5, 6]]),
        ("a;b\n1,5;2\n#NV;4\n", [[1.5, 2], [nan, 4]]),
        ("element,Na\nx,2\ny,4\n", [2, 4]),
        ('a,t\n1,"x\n\n2,3"\n2,z\n3,"y\n# z\n4,5"\n', [1, 2, 3]),
        ("1 2\t3\n4 5\t6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1.234;0.125\n", [[1.234, 0.125]]),
        (b"\xb5m,\xb0C\n1,2\n", [[1, 2]]),
        (gzip.compress(b"1,2\n3,4\n", mtime=0), [[1, 2], [3, 4]]),
    ],
)
def test_values_and_types(cli, text, expected):
    assert_same(cli.result("convert", table(text)), expected)


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("2020,2021\n1,2\n", "--header", [[1, 2]]),
        ("x,2020,2021\na,1,2\nb,3,4\n", "--header", [[1, 2], [3, 4]]),
        (",2,3\n4,5,6\n", "--no-header", [[nan, 2, 3], [4, 5, 6]]),
        (",2.5,3\n4,5,6\n", "--header", [[5, 6]]),
        ("1,2\n,\n3,4\n", "--blank-rows=skip", [[1, 2], [3, 4]]),
        ("1,2\n,\n3,4\n,\n", "--blank-rows=missing", [[1, 2], [nan, nan], [3, 4], [nan, nan]]),
        ("x\n1,5\n2,5\n", "--header", [1.5, 2.5]),
        ("x\n1,5\n2,5\n", "--no-header", [[1, 5], [2, 5]]),
        ("Title\nsample 1\n5\n6\n", "--header", [5, 6]),
    ],
)
def test_header_option_settles_it(cli, text, option, expected):
    assert_same(cli.result("convert", table(text), option), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3\n4,5\n", "line 2, column 2: this row has 1 cell and the others 2"),
        ("1,2\n3,4\n5,6,7\n", "line 3, column 3: this row has 3 cells"),
        ("1,2\n# note\n3,oops\n5,6\n", "line 3, column 2: 'oops' is not a number"),
        ("1,oops\n3,4\n5,6\n", "line 1, column 2: 'oops' is not a number; use --header"),
        ("x,y\n1,oops\n3,4\n", "line 2, column 2: 'oops' is not a number\n"),
        (",2.5,3\n4,5,6\n7,8,9\n", "use --no-header to read every number, or --header"),
        ("a,b\n1,2\n,\n3,4\n", "line 3 has only separators"),
        ("a,b\n1,2\n#####,4\n", "line 3, column 1: '#####'"),
        ("a\n######\n1\n2\n", "line 2, column 1: '######'"),
        ("n,a,b\nParis, TX,1,2\nLyon,3,4\nRome,5,6\n", "line 2, column 4: this row has 4 cells"),
        ("New York 1 2\nParis 3 4\nRome 5 6\n", "line 1, column 4: this row has 4 cells"),
        ("n,a,b\nx,<LOD,<LOD\ny,1,2\nz,3,4\n", "line 2, column 2: '<LOD'"),
        ("n,a,b\nx,1,2\n#2,3,oops\nz,5,6\n", "line 3, column 3: 'oops'"),
        *((f"a,b\n1,2\n{it},4\n5,6\n", f"line 3, column 1: '{it}'") for it in ("#SPILL!", "#WERT!", "##")),
        *((f"a,b\n1,{it}\n2,{it}\n", "line 2, column 2") for it in ("1+2i", "\N{EN DASH}5", "'1.5'", "1.2±0.4", "3*")),
        ("[1.5, 2.5, 3.5]\n", "column 3: '3.5]'"),
        ("t v\n0,1 2,5\n0,2 4,5\n", "line 2, column 2: '1 2'"),
        ("a,share\n1,12%\n2,5%\n", "line 2, column 2: '12%'"),
        ("1,2\n" * 600 + "3,oops\n", "line 601, column 2: 'oops'"),
        ("a,b\n" + "1,\n" * 600 + "1,2\n3,oops\n", "line 603, column 2: 'oops'"),
        ("a,b\n" + "1,pending\n" * 501 + "3,4\n" * 600, "column 2 starts with words"),
        ('a,1\n"b,2\nc,3\nd,4\n', "line 2"),
        ("1O\n1\n2\n", "line 1, column 1: '1O'"),
        ("loss\n#DIV/0!\n1\n2\n", "line 2, column 1: '#DIV/0!'"),
        ("loss\nabout 0.5\n1\n2\n", "line 2, column 1: 'about 0.5'"),
        ("x,y\n-,-\n1,2\n", "line 2: its dashes may be units or missing cells"),
        ("x\n1,5\n2,5\n", "the commas may be decimal marks"),
        ("1\t1,234\n2\t5\n", "line 1, column 2: 1,234 is ambiguous"),
        ("1;1.234\n2;5\n", "line 1, column 2: 1.234 is ambiguous"),
        ("1,5;2\n3;4.5\n", "line 2, column 2: 4.5 is ambiguous"),
        ('1,"1,234,567"\n', "line 1, column 2: 1,234,567 has a thousands separator"),
        ("0.5\n9007199254740993\n", "line 2, column 1: the table needs floats"),
        ("1\n1e400\n", "line 2, column 1: 1e400 is too large"),
        ("1|2\n3|4\n", "holds no numbers; line 2, column 1: '3|4'"),
        ("# nothing\n", "holds no numbers"),
        ("1,2\n".encode("utf-16"), "UTF-8 text"),
        ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "git lfs pull"),
    ],
)
def test_refusals_name_the_place(cli, text, message):
    assert message in cli.fails("convert", table(text), "-o", "out.npy")


def test_error_page_is_no_tensor(cli):
    Path("x.npy").write_text("Not Found\n404\n")
    assert "is not a .npy file" in cli.fails("show", "x.npy")


def test_summary_says_what_was_skipped(cli):
    report = cli.json("convert", table("Title\n,x,y\na,1,NA\n,,\nb,3,4\nTotal,4,4\n"), "-o", "out.npy")
    assert report["inputs"][0]["notes"] == [
        "skipped 2 header lines, a label column, 1 blank row",
        "1 missing cell",
    ]


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        ("name,a\nx,1\ny,3\nGrand Total,4\n,\n# end\n", [1, 3], "the last row, which is labelled Grand Total"),
        ("year,a\n2020,1\n2021,3\nTOTAL,4", [[2020, 1], [2021, 3]], "labelled TOTAL"),
        ("n,a\nx,1\ny,3\nTotal,4\n,\nSource: a survey,\n", [1, 3], "labelled Total"),
        ('"","2020","Sum"\n"x",1,1\n"y",3,3\n"Sum",4,4\n', [[1, 1], [3, 3]], "labelled Sum"),
        ("r,p,All\nx,1,1\ny,3,3\nAll,4,4\n", [[1, 1], [3, 3]], "labelled All"),
        *((f"1,{it}\n2,{it}\n", [1, 2], "column 2 as words") for it in ("tensor(0.5)", "5 mmol/L", "1.23(4)")),
        ("a,1\nb,2\n3,3\n", [1, 2, 3], "column 1 as words, with 1 cell"),
        ("1,5kg\n2,6kg\n", [1, 2], "column 2 as words, with 2 cells"),
        ("Results\n7\t1.5\n9\t2.5\n", [1.5, 2.5], "column 1 as labels"),
    ],
)
def test_numbers_that_are_left_out_are_never_left_out_quietly(cli, text, expected, warning):
    assert_same(cli.result("convert", table(text)), expected)
    for command in (["convert", "-q"], ["check", "-q"], ["info"], ["show"]):
        assert warning in cli(*command, "t.csv").err
    assert warning in cli("convert", "--each", "t.csv", "-qo", "{stem}.npy").err


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_clean_reading_has_no_warning(cli, spelling):
    assert cli("convert", table(SPELLINGS[spelling]), "-q").err == ""


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (",1.5", "2.5,1.5", [2.5, 1.5]),
        ("1,2,", "1,2,3", [1, 2, 3]),
        ("1,2,", "1,2,late", [1, 2]),
        ("1,,2", "1,ok,2", [1, 2]),
    ],
)
def test_a_column_that_is_blank_at_first(cli, first, last, expected):
    assert cli.result("convert", table(f"{first}\n" * 600 + last))[-1].tolist() == expected


@pytest.mark.seeds(60)
def test_missing_cells_and_words_anywhere_in_pieces_of_any_size(cli, rng, monkeypatch):
    """Lines may be longer than a piece, and than what is sampled of them."""
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", pick(rng, [7, 100, 1 << 20]))
    monkeypatch.setattr(lines, "LONG_LINE", pick(rng, [16, 1 << 20]))
    if is_wide := rng.random() < 0.4:
        monkeypatch.setattr(sample, "WIDE_LINE", 200)
    separator, shape = pick(rng, ",;\t "), (rng.integers(3, 12), 120 if is_wide else rng.integers(2, 9))
    x = rng.integers(-999, 999, shape) / pick(rng, [1, 16])
    gaps = rng.random(shape) < pick(rng, [0, 0.05, 0.4])
    gaps[:2] = False
    gaps[:, 0] &= ~gaps.all(1)
    marks = ["NA", "N/A", "#N/A", "***", "?", ".", "missing", *["", " ", '"NA"'] * (separator != " ")]
    cells = np.where(gaps, rng.choice(marks, shape), np.vectorize("{:g}".format)(x)).tolist()
    header = [f"c{column}" for column in range(shape[1])]
    for column in sorted({pick(rng, [0, shape[1]] if is_wide else range(shape[1])) for _ in range(rng.integers(3))})[
        ::-1
    ]:
        for row in (header, *cells):
            row.insert(column, pick(rng, ["word", "é", f'"a{separator}b"'][: 2 if is_wide else 3]))
    text = pick(rng, ["\n", "\r\n"]).join(separator.join(row) for row in [header] * rng.integers(2) + cells)
    expected = np.where(gaps, nan, x) if gaps.any() or (x % 1).any() else x.astype(int)
    assert_same(cli.result("convert", table(text), "--threads", 1), expected)
    assert_same(cli.result("eval", "ismissing(x)", "t.csv", "--threads", 1), gaps)


def test_a_few_missing_cells_do_not_need_the_slow_parser(cli, monkeypatch):
    monkeypatch.setattr("tensorcli.formats.text.rows.value_of", pytest.fail)
    assert cli("eval", "sum(x)", table("a,1,,3,\nb,NA,5,,\n\nc,,,9,\n")).out == b"18.0\n"


def test_a_large_integer_among_later_floats_is_not_rounded(cli, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", 32)
    for cells in (["0.5"] * 50 + [str(2**53 + 1)] * 50, [str(2**53 + 1)] * 50 + ["NA"] * 50):
        assert "cannot hold 9007199254740993" in cli.fails("show", table("\n".join(cells)), "--threads", 1)


@pytest.mark.parametrize(("cell", "total"), [("NA", b"3.0\n"), ("nan", b"nan\n")])
def test_reductions_skip_only_missing_cells(cli, cell, total):
    assert cli("eval", "sum(x)", table(f"1\n{cell}\n2\n")).out == total


def test_standard_input(cli):
    assert cli("sort", "-", "--to", "csv", stdin=b"3\n10\n2\n").out == b"2\n3\n10\n"


@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [(True, 2, "int64"), (1, 0.5, "float64"), (1, 2**63, "uint64"), (2**63, -1, "float64"), (0.5, True, "float64")],
)
def test_late_lines_widen_the_type(cli, monkeypatch, first, last, dtype):
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", 32)
    cells = [first] * 50 + [last] * 50
    assert_same(cli.result("convert", table("\n".join(map(str, cells)))), np.array(cells, dtype))


def test_lines_are_counted_across_pieces(cli, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", 32)
    assert "line 102, column 2" in cli.fails("show", table("x,y\n" + "1,2\n" * 100 + "3,z\n"))


@pytest.mark.seeds(25)
def test_tables_keep_every_digit(cli, rng):
    array = random_tensor(rng, (rng.integers(1, 9), rng.integers(2, 5)), pick(rng, REALS))
    np.save("x.npy", array)
    name, separator = pick(rng, [("t.csv", ","), ("t.tsv", "\t"), ("t.txt", "\t")])
    cli("convert", "x.npy", "-o", name, "-q", *random_limits(rng))
    cells = np.loadtxt(name, str, delimiter=separator, ndmin=2)
    assert_same(cells == "True" if array.dtype == bool else cells.astype(array.dtype), array, bits=False)
    assert_same(cli.result("convert", name, "--dtype", array.dtype), array, bits=False)


@pytest.mark.seeds(25)
def test_json_is_strict_nested_lists(cli, rng):
    array = random_tensor(rng, random_shape(rng), pick(rng, NUMPY_DTYPES))
    np.save("x.npy", array)
    lists = json.loads(cli("convert", "x.npy", "--to", "json", *random_limits(rng)).out, parse_constant=pytest.fail)
    if array.size:
        assert_same(np.array(lists, object).astype(array.dtype), array, bits=False)
    else:
        assert lists == array.tolist()


def test_a_table_has_two_axes(cli):
    np.save("x.npy", np.zeros((2, 2, 2)))
    assert "--to json" in cli.fails("convert", "x.npy", "-o", "t.csv")


def test_numbered_columns_above_floats_need_a_decision(cli):
    table = b"0,1\n0.5,2.0\n1e-3,\n"
    assert "--header or --no-header" in cli.fails("convert", "-", stdin=table)
    assert [len(cli.result("convert", "-", flag, stdin=table)) for flag in ("--header", "--no-header")] == [2, 3]
    assert cli.result("convert", "-", stdin=b"0,1\n2,3.5\n").shape == (2, 2)


def test_float16_text_is_the_same_number_to_other_readers(cli):
    np.save("x.npy", np.float16([65504, 0.1]))
    assert cli("convert", "x.npy", "--to", "csv").out == b"65504.0\n0.099975586\n"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_piped_number_takes_the_type_of_what_it_meets(cli, dtype):
    np.save("x.npy", np.array([0.05, 0.1], dtype))
    piped = cli("eval", "max(x)", "x.npy").out
    assert cli.result("eval", "x == m", "x.npy", "m=-", stdin=piped).tolist() == [False, True]
    assert cli.result("eval", "x / m", "x.npy", "m=-", stdin=piped)[1] == 1


def test_the_first_row_of_a_wide_table(cli, monkeypatch):
    monkeypatch.setattr(sample, "WIDE_LINE", 200)
    full, sparse = ",".join(["1.5"] * 300) + "\n", "," * 290 + "7" + "," * 9 + "\n"
    assert np.nansum(cli.result("convert", table(sparse + full * 2)), axis=1).tolist() == [7, 450, 450]
    assert np.nansum(cli.result("convert", table(f"a,{sparse}b,{full}c,{full}")), axis=1).tolist() == [7, 450, 450]
    assert "may number the columns" in cli.fails("convert", table(",".join(map(str, range(300))) + "\n" + full * 2))
