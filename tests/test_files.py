import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from refimpl import Game
from refimpl.io.files import read_matrix, read_vector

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


def test_a_heading_or_labels_are_never_dropped_in_silence(capsys):
    dense(written("m.csv", ",x,\nup,1,\ndown,2,\n"))
    notes = capsys.readouterr().err
    assert "line 1 taken as a heading" in notes
    assert "row labels" in notes
    assert "1 empty column" in notes
    assert dense(written("m.csv", "0,1,2\n-1,0,3\n-2,-3,0\n"))[0] == [0, 1, 2]
    assert capsys.readouterr().err == ""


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
        ("m.csv", "0,1,2\n1.5,2.5,3.5\n", "may number the columns"),
        ("m.csv", "id,a\n1,5\n2,6\n3,7\n", "may be an index"),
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


@pytest.mark.parametrize("text", ["1\n2.5\n3\n", "1,2.5,3", "a\n1\n2.5\n3\n", "1;2,5;3"])
def test_a_vector_is_a_row_or_a_column(text):
    assert read_vector(written("v.csv", text), 3, "--a").tolist() == [1, 2.5, 3]
    with pytest.raises(ValueError, match="decimal commas"):
        read_vector(written("v.csv", "1,5\n2,5\n"), 2, "--a")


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
