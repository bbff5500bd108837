import gzip
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from refimpl import Game
from refimpl.io.files import read_matrix, read_table, read_vector, readings
from refimpl.io.table import TextOptions

M = np.array([[1.5, -2, 0], [4, 0.25, 600]])
COORDINATE = "%%MatrixMarket matrix coordinate real"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(name):
    matrix = read_matrix(str(name))
    return (matrix.toarray() if sp.issparse(matrix) else matrix).tolist()


def written(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("m.npy", lambda name: np.save(name, np.asfortranarray(M.astype(">f8")))),
        ("m.npz", lambda name: np.savez_compressed(name, M)),
        ("m.npz:A", lambda name: np.savez("m.npz", A=M, a=[1, 2])),
        *[
            ("m.npz", lambda name, kind=kind: sp.save_npz(name, sp.coo_array(M).asformat(kind)))
            for kind in ("csr", "csc", "coo", "dia")
        ],
        ("m.mat", lambda name: scipy.io.savemat(name, {"A": M})),
        (
            "m.mat:A",
            lambda name: scipy.io.savemat("m.mat", {"A": sp.csc_array(M), "note": "text"}, do_compression=True),
        ),
        ("m.mtx", lambda name: scipy.io.mmwrite(name, M)),
        (
            "m.mtx.gz",
            lambda name: (
                scipy.io.mmwrite("m.mtx", sp.coo_array(M)),
                written(name, gzip.compress(Path("m.mtx").read_bytes())),
            ),
        ),
        ("m.txt", lambda name: np.savetxt(name, M, header="made by savetxt, 2 x 3")),
        ("m.csv.gz", lambda name: np.savetxt(name, M, delimiter=",")),
    ],
)
def test_each_format(name, write):
    write(name)
    assert dense(name) == M.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,0\n4,0.25,600",
        "\ufeff1.5,-2,0\r\n4,0.25,6E+02\r\n\r\n",
        "1.5,-2,0\r4,.25,600\r",
        '"1.5", "−2", "0"\n"4", "0.25", "600"\n',
        "1,5;-2;0\n4;0,25;600\n",
        "sep=;\n1.5;-2;0\n4;0.25;600\n",
        '"1,5",-2,0\n4,"0,25",600\n',
        "1,5\t-2\t0\n4\t0,25\t600\n",
        "  1.5  -2   0\n\n  4 \t0.25 600\n",
        ",,,,\n,1.5,-2,0,\n,4,0.25,600,\n,,,,\n",
        "Payoffs for 2026,,\n,,\nleft,middle,right\n1.5,-2,0\n4,0.25,600\n",
        ",left,middle,right\nup,1.5,-2,0\ndown,4,0.25,600\n",
        ",0,1,2\n0,1.5,-2.0,0.0\n1,4.0,0.25,600.0\n",
        '"","V1","V2","V3"\n"1",1.5,-2,0\n"2",4,0.25,600\n',
        '"V1" "V2" "V3"\n"1" 1.5 -2 0\n"2" 4 0.25 600\n',
    ],
)
def test_tables_as_people_save_them(text):
    assert dense(written("m.csv", text)) == M.tolist()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,1\n0.5,0.5\n", [[0, 1], [0.5, 0.5]]),
        ("1,2\n2,1\n", [[1, 2], [2, 1]]),
        ("Our payoff table\n5 1 2 3\n4 5 6 7\n", [[5, 1, 2, 3], [4, 5, 6, 7]]),
        ("Table 1\nPayoffs for 2026\n5 1 2\n4 5 6\n", [[5, 1, 2], [4, 5, 6]]),
        ("#comment\n%comment\n5,1\n#6,6\n4,5 # the last\n", [[5, 1], [4, 5]]),
        ("5\t1 2\n4 5\t6\n", [[5, 1, 2], [4, 5, 6]]),
        ("5\t1\t2\n4 5 6\n", [[5, 1, 2], [4, 5, 6]]),
        ("1/3,-2 / 3\n1.0D+03,1\n", [[1 / 3, -2 / 3], [1000, 1]]),
        ("a,b,c\n0,1,2\n5,5,5\n", [[0, 1, 2], [5, 5, 5]]),
        ("0.0,1.0,2.0\n1.0,5.0,5.0\n2.0,5.0,5.0\n", [[0, 1, 2], [1, 5, 5], [2, 5, 5]]),
        ("My plan 1,5\nMy plan 2,7\n", [[5], [7]]),
        ("1,2;3,4\n5,6;7,8\n", [[1.2, 3.4], [5.6, 7.8]]),
        ("up,1,2\n#was,8,9\ndown,3,4\n", [[1, 2], [3, 4]]),
        ("# Created by Octave 7.3.0\n# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n 0 1 2\n 1 5 5\n\n",
         [[0, 1, 2], [1, 5, 5]]),
        ("%%matrixmarket MATRIX Coordinate Real General\n2 2 1\n2 1 7\n", [[0, 0], [7, 0]]),
        ("%MatrixMarket matrix coordinate real general\n2 2 1\n2 1 7\n", [[0, 0], [7, 0]]),
    ],
)  # fmt: skip
def test_files_that_leave_no_doubt(content, expected):
    assert dense(written("m.txt", content)) == expected


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        (",1st,2nd\n1st,5,6\n2nd,7,8\n", ["1st", "2nd"], ["1st", "2nd"]),
        ('move,"(2,0)","(0,2)"\n"(2,0)",5,6\nNone,7,8\n', ["(2,0)", "None"], ["(2,0)", "(0,2)"]),
        (",(2,0),(0,2)\n(2,0),5,6\n(0,2),7,8\n", ["(2,0)", "(0,2)"], ["(2,0)", "(0,2)"]),
        ("(2,0) 5 6\n(0,2) 7 8\n", ["(2,0)", "(0,2)"], None),
        (",0,1\n0,5,6\n1,7,8\n", ["0", "1"], ["0", "1"]),
        ("   0  1\n0  5  6\n1  7  8\n", ["0", "1"], ["0", "1"]),
        (",2020,2021\na;b,5,6\nc,7,8\n", ["a;b", "c"], ["2020", "2021"]),
        ('"V1" "V 2"\n"3" 5 6\n"9" 7 8\n', ["3", "9"], ["V1", "V 2"]),
        ('"two\nlines",b\n5,6\n7,8\n', None, ["two lines", "b"]),
        ("Payoffs,,,\n,,x,y\n,a,5,6\n,b,7,8\n", ["a", "b"], ["x", "y"]),
        ("5,6\n7,8\n", None, None),
    ],
)
def test_labels_are_kept(content, rows, columns):
    table = read_table(written("m.csv", content))
    assert table.values.tolist() == [[5, 6], [7, 8]]
    assert table.row_labels == rows
    assert table.column_labels == columns


def test_labels_in_another_encoding_do_not_stop_the_numbers():
    text = ",côté,œil\népée,5,6\nécu,7,8\n"
    table = read_table(written("m.csv", text.encode("cp1252")))
    assert table.values.tolist() == [[5, 6], [7, 8]]
    assert "--encoding" in table.notes[-1]
    for encoding in ("cp1252", "utf-16"):
        table = read_table(written("m.csv", text.encode(encoding)), TextOptions(encoding=encoding))
        assert table.values.tolist() == [[5, 6], [7, 8]]
        assert table.row_labels == ["épée", "écu"]


@pytest.mark.parametrize(
    ("content", "question", "shapes"),
    [
        ("0,1,2\n0,-1,1\n1,0,-1\n-1,1,0\n", "header", [(4, 3), (3, 3)]),
        ("0,1,2\n1.5,2.5,3.5\n", "header", [(2, 3), (1, 3)]),
        ("move,0,1\na,0,-1\nb,1,0\n", "header", [(3, 2), (2, 2)]),
        ("Our game\nmove 0 1\na 0 -1\nb 1 0\n", "header", [(3, 2), (2, 2)]),
        ("Payoffs, in euros\n0,1\n5,6\n7,8\n", "header", [(3, 2), (2, 2)]),
        ("Payoff matrix\n1 2\n5 6\n7 8\n", "header", [(3, 2), (2, 2)]),
        ('"10","20"\n5,6\n7,8\n', "header", [(3, 2), (2, 2)]),
        ("2020,2021,2022\n1.5,2.0,0.0\n", "header", [(2, 3), (1, 3)]),
        ("0,2.5,-1.25\n1,1.5,4\n2,-0.75,2\n", "row_labels", [(3, 3), (3, 2)]),
        ('"1" 2.5 -1.25\n', "row_labels", [(1, 3), (1, 2)]),
        ('"7" 2.5 -1.25\n"3" 1.5 4\n', "row_labels", [(2, 3), (2, 2)]),
        ("Payoff matrix\n0 -1 1\n1 0 -1\n2 1 0\n", "row_labels", [(3, 3), (3, 2)]),
        ("id,a\n1,5\n2,6\n3,7\n", "row_labels", [(3, 2), (3, 1)]),
        (",a\n10,5\n20,6\n", "row_labels", [(2, 2), (2, 1)]),
        ("10,1.5\n20,2.0\n30,0.0\n", "row_labels", [(3, 2), (3, 1)]),
    ],
)
def test_an_ambiguous_table_is_refused_until_an_option_settles_it(content, question, shapes):
    option = question.replace("_", "-")
    with pytest.raises(ValueError, match=f"ambiguous.*--no-{option} for.*--{option} for"):
        read_matrix(written("m.csv", content))
    for answer, shape in zip((False, True), shapes, strict=True):
        assert read_matrix("m.csv", TextOptions(**{question: answer})).shape == shape


@pytest.mark.parametrize(
    ("content", "with_points", "with_commas"),
    [
        ("1,2;3,4\n", [[1, 2], [3, 4]], [[1.2, 3.4]]),
        ("5,2;\n3,4;\n", [[5, 2], [3, 4]], [[5.2], [3.4]]),
        ("up 2,5\ndown 1,5\n", [[5], [5]], [[2.5], [1.5]]),
        ('"V1"\n2,5\n1,5\n', [[2, 5], [1, 5]], [[2.5], [1.5]]),
    ],
)
def test_commas_with_two_meanings_are_refused_until_an_option_settles_them(content, with_points, with_commas):
    with pytest.raises(ValueError, match=r"ambiguous.*--decimal point.*--decimal comma"):
        read_matrix(written("m.csv", content))
    assert read_matrix("m.csv", TextOptions(decimal="point")).tolist() == with_points
    assert read_matrix("m.csv", TextOptions(decimal="comma")).tolist() == with_commas


def test_header_takes_no_row_of_data_from_under_a_heading():
    assert read_matrix(written("m.csv", "a,b\n5,6\n7,8\n"), TextOptions(header=True)).shape == (2, 2)
    table = read_table(written("m.csv", ",5,6\n10,1,2\n20,3,4\n"), TextOptions(header=True, row_labels=True))
    assert (table.values.tolist(), table.row_labels, table.column_labels) == (
        [[1, 2], [3, 4]],
        ["10", "20"],
        ["5", "6"],
    )


@settings(suppress_health_check=list(HealthCheck))
@given(
    matrix=arrays(np.int64, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=4), elements=st.integers(-1, 3)),
    delimiter=st.sampled_from(",;\t "),
    heading=st.sampled_from([None, "x{}", "{}"]),
    label=st.sampled_from([None, "y{}", "{}"]),
    title=st.booleans(),
)
def test_a_table_is_read_rightly_or_refused(matrix, delimiter, heading, label, title):
    rows = [[str(number) for number in row] for row in matrix]
    if label:
        rows = [[label.format(i), *row] for i, row in enumerate(rows)]
    if heading:
        corner = ['""'] if label else []
        rows.insert(0, corner + [heading.format(j) for j in range(matrix.shape[1])])
    written("m.csv", "Our game\n" * title + "\n".join(map(delimiter.join, rows)))
    assert matrix.tolist() in [table.values.tolist() for table in readings("m.csv") if not table.last_resort]


@pytest.mark.parametrize("fault", ["x", "", "nan", "1,2", "1_0"])
def test_a_fault_far_down_is_found(fault):
    with pytest.raises(ValueError, match="line 5001"):
        read_matrix(written("m.csv", "5,6\n" * 5000 + f"7,{fault}\n"))


@pytest.mark.parametrize("shape", [(300, 300), (30_000, 3)])
def test_a_large_table_costs_about_the_memory_of_loadtxt(shape):
    matrix = np.random.default_rng(0).standard_normal(shape)
    np.savetxt("m.csv", matrix, delimiter=",", header="payoffs")
    assert (read_matrix("m.csv") == matrix).all()
    peaks = []
    for read in (read_matrix, lambda name: np.loadtxt(name, delimiter=",")):
        tracemalloc.start()
        read("m.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < 1.5 * peaks[1]


def octave(kind, body):
    return f"# Created by Octave 7.3.0\n# name: A\n# type: {kind}\n{body}\n\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "", "no numbers"),
        ("m.csv", "1,2\n3\n", "line 2 has 1 cells"),
        ("m.csv", "1,2\n3\n4,5\n", "line 2 has 1 cells"),
        ("m.csv", "1,,2\n3,4,5\n", "line 1, cell 2 is empty"),
        ("m.tsv", "1\t\t2\n3\t\t5\n", "line 1, cell 2 is empty"),
        ("m.csv", "1,2\n,\n3,4\n", "line 2 is a row of empty cells"),
        ("m.csv", "a,b,c\n1,2,\n3,4,\n", "3 headings"),
        ("m.csv", "#N/A,#N/A\n3,4\n", "line 1, cell 1"),
        ("m.csv", "1,x\n3,4\n", "line 1, cell 2"),
        ("m.csv", "1_0,2\n3,4\n", "not a plain number"),
        ("m.csv", "5%,2\n3,4\n", "not a plain number"),
        ("m.csv", '"1,234",2\n3,4\n', "thousands"),
        ("m.csv", "1.234;2\n3;4,5\n", "thousands"),
        ("m.csv", "5\u00a0000\n6\u00a0000\n", "thousands"),
        ("m.csv", "5%,2%\n3,4\n", "line 1, cell 1.*--header"),
        ("m.csv", "–1,–2\n3,4\n".encode("cp1252"), "line 1, cell 1"),
        ("m.csv", "$1,2\n$3,4\n", "line 1, cell 1"),
        ("m.csv", "up,1,x\ndown,3,4\n", "line 1, cell 3"),
        ("m.csv", "up,1\ndown,3,4\n", "line 1 has 2 cells"),
        ("m.csv", "1,2\n3,4\na,b\n5,6\n", "line 3, cell 1"),
        ("m.txt", "A = [5 2\n3 4\n", "line 1, cell"),
        ("m.csv", "1/0,2\n", "not finite"),
        ("m.csv", "a,b,Total\n1,2,3\n4,5,9\n", "totals"),
        ("m.txt", "A =\n\n 1.0e+03 *\n\n 1.5 2.5\n 3.5 4.5\n", "line 3 scales"),
        ("m.txt", octave("sparse matrix", "# nnz: 2\n# rows: 2\n# columns: 2\n1 1 5\n2 2 6"), "save -v7"),
        ("m.txt", octave("diagonal matrix", "# rows: 2\n# columns: 2\n5\n6"), "save -v7"),
        ("m.txt", octave("double_range", "# base, limit, increment\n1 5 1"), "save -v7"),
        ("m.txt", octave("matrix", "# ndims: 3\n 1 1 2\n 5\n 6"), "save -v7"),
        ("m.mat", octave("matrix", "# rows: 1\n# columns: 2\n 5 6") * 2, "save -v7"),
        ("m.csv", "up,1\ndown,2\nTotal,3\n", "totals"),
        ("m.csv", '"1,2\n3,4\n', "not valid CSV"),
        ("m.csv", "1,nan\n", "cell 2 is not finite"),
        ("m.csv", "1,2\n".encode("utf-16"), "UTF-8"),
        ("m.mtx", "1 2\n", "Matrix Market"),
        ("m.mtx", f"{COORDINATE} general\n2 2 2\n1 1 1\n", "Truncated"),
        ("m.mtx", f"{COORDINATE} general\n2 2 1\n1 1 1\n2 2 1\n", "Too many"),
        ("m.mtx", f"{COORDINATE} general\n2 2 1\n0 1 1\n", "out of bounds"),
        ("m.mtx", f"{COORDINATE} general\n2 2 1\n1 1 1,5\n", "line 3"),
        ("m.mtx", f"{COORDINATE} general\n2 2 1\n1 1 1.0D+03\n", "line 3"),
        ("m.mtx", f"{COORDINATE} general\n2 2 1\n1 1 1 2\n", "line 3"),
        ("m.mtx", "%%MatrixMarket matrix coordinate integer general\n2 2 1\n1 1 1.5\n", "line 3"),
        ("m.mtx", "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n", "holds 2 numbers"),
        ("m.mtx", f"{COORDINATE} skew-symmetric\n2 2 2\n2 1 1\n1 2 -1\n", "both triangles"),
        ("m.mtx", f"{COORDINATE} skew-symmetric\n2 2 1\n2 2 1\n", "diagonal"),
        ("m.mtx", f"{COORDINATE} general\n9 9 99999999999\n", "past the limit"),
        ("m.mtx", f"{COORDINATE} general\n9 9 99999999\n", "cut short"),
        ("m.mtx", "%%MatrixMarket matrix array real general\n200000 200000\n1\n", "past the limit"),
        ("m.mtx.gz", gzip.compress(b"%%MatrixMarket")[:-9], "damaged"),
        ("m.npy", pickle.dumps(M), "magic"),
        ("m.npz", "text", "damaged"),
        ("m.mat", "text", "damaged"),
        ("m.mat", b"MATLAB 7.3".ljust(124) + b"\0\x02IM", "-v7"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_the_cause(name, content, cause):
    with pytest.raises(ValueError, match=f"^{name}: .*({cause})"):
        read_matrix(written(name, content))


def test_binary_files_that_must_not_be_loaded():
    np.save("objects.npy", np.array([[None]]), allow_pickle=True)
    np.savez("two.npz", A=M, B=M)
    np.savez("stray.npz", format="csc", shape=[2, 2], data=[1.0], indices=[10**8], indptr=[0, 1, 1])
    np.savez("wide.npz", format="coo", shape=[10**11, 2], data=[1.0], row=[0], col=[0])
    scipy.io.savemat("struct.mat", {"Problem": {"A": M}})
    with open("huge.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    for name, cause in [
        ("objects.npy", "pickled"),
        ("two.npz", "FILE:NAME"),
        ("stray.npz", "indices"),
        ("wide.npz", "past the limit"),
        ("struct.mat", "struct"),
        ("huge.npy", "past the limit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_matrix(name)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_mirrored_half_of_a_skew_file_is_kept(ending):
    text = f"\ufeff{COORDINATE} skew-symmetric\n% é\n\n3 3 2\n2 1 1.5\n3 2 -2".replace("\n", ending)
    assert dense(written("g.mtx", text)) == [[0, -1.5, 0], [1.5, 0, 2], [0, -2, 0]]


@pytest.mark.parametrize(
    "text",
    ["1\n2.5\n3\n", "1,2.5,3", "a\n1\n2.5\n3\n", "Total\n1\n2.5\n3", "1;2,5;3", "0\n1\n2.5\n3", ",0\n0,1\n1,2.5\n2,3"],
)
def test_a_vector_is_a_row_or_a_column(text):
    assert read_vector(written("v.csv", text), 3, "--a").tolist() == [1, 2.5, 3]


@pytest.mark.parametrize("text", ["1,5\n2,5\n", "2,5\n1,5\n", "1,2\n3,4\n", "0,5\n1,5\n2,5\n", "2,5\n3\n"])
def test_a_column_with_decimal_commas_is_not_taken_for_an_index_and_a_vector(text):
    expected = [float(line.replace(",", ".")) for line in text.split()]
    with pytest.raises(ValueError, match="decimal commas"):
        read_vector(written("v.csv", text), len(expected), "--a")
    assert read_vector("v.csv", len(expected), "--a", TextOptions(decimal="comma")).tolist() == expected


def test_the_public_files_of_every_kind(data):
    refused = {"eye3_complex": "complex", "matrix_coordinate_real_skew-symmetric": "diagonal", "skew_fp64": "inf"}
    files = sorted((data / "formats").glob("*.mtx"))
    assert len(files) > len(refused)
    for file in files:
        if file.stem in refused:
            with pytest.raises(ValueError, match=refused[file.stem]):
                read_matrix(str(file))
            continue
        assert dense(file) == sp.coo_array(scipy.io.mmread(file, spmatrix=False)).toarray().tolist()
        if "skew" in file.stem:
            assert Game(read_matrix(str(file))).toarray().any()


def test_the_bots_keep_their_names(data):
    table = read_table(str(data / "games" / "roshambo_bots.csv"))
    assert table.shape == (43, 43)
    assert table.row_labels == table.column_labels
    assert table.values[0, table.column_labels.index("antiflatbot")] == 994.095
