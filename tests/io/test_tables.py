"""Tables as people save them give what the clean one gives, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfgrn import keys
from bfgrn.data.times import require_times
from bfgrn.io.reading import read_data
from bfgrn.io.writing import write_table
from bfgrn.messages import BfgrnError, collect_findings
from bfgrn.settings import DataSettings

CLEAN = "series,time,S,E\nctrl,0,0.125,1250.5\nctrl,0.5,-0.25,\ndrug a,0,3,15.5\n"
VALUES = [[0.125, 1250.5], [-0.25, np.nan], [3, 15.5]]
LONG = "series,time,gene,value\n"
LONG += "ctrl,0,S,0.125\nctrl,0.5,S,-0.25\ndrug a,0,S,3\ndrug a,0,E,15.5\nctrl,0,E,1250.5\n"
HEADER, BODY = CLEAN.split("\n", 1)

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Run 3; as measured\n\n" + CLEAN,
    "title with the separator": "Run 3, plate 2\n" + CLEAN,
    "padded title and metadata": "Run 3,,,\nPlate,2,,\n,,,\n" + CLEAN,
    "comments": "# made by a, b, c, d, e\n" + CLEAN + "# end\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces and case in names": " Series , TIME (h) , S , E\n" + BODY.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "units row": f"{HEADER}\n,(h),(nM),[nM]\n{BODY}",
    "header repeated": CLEAN.replace("drug", f"{HEADER}\ndrug"),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "n/a": CLEAN.replace(",\n", ",n/a\n"),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "typeset minus and no-break space": CLEAN.replace("-", "−").replace("drug a", "drug\u00a0a"),
    "time labels": CLEAN.replace(",0,", ",0h,").replace(",0.5,", ",0.5 hours,"),
    "pandas index": f",{HEADER}\n" + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.splitlines())),
    "R row names": f"{HEADER}\n" + "".join(f'"{n + 1}",{row}\n' for n, row in enumerate(BODY.splitlines())),
    "title as wide as the table": "Run 3, plate 2, day 1, by Ana\n" + CLEAN,
    "footnotes": CLEAN + ",,,\nMeans,,,\nExported by the reader\n",
    "long": LONG,
    "a space before a quote": CLEAN.replace("ctrl", '"ctrl"').replace(",3,", ', "3",'),
    "a note that spans lines": CLEAN.replace("\n", ',"a\nb, c"\n').replace('"a\nb, c"', "note", 1),
    "aligned with spaces": CLEAN.replace(",\n", ",NA\n").replace("drug a", '"drug a"').replace(",", "   "),
    "one trailing separator": CLEAN.replace("1250.5", "1250.5,"),
}
STOPS = {
    "Row 3, column 'S' holds 'low'": CLEAN.replace("-0.25", "low"),
    "Row 2, column 'S' holds '1_2'": CLEAN.replace("0.125", "1_2"),
    "Row 2, column 'S' holds '1,125'": CLEAN.replace("0.125", '"1,125"'),
    "Row 2, column 'u' holds '1.5 nM'": "time,u,v\n0,1.5 nM,1\n1,2.5 nM,2\n",
    "'1,250' could mean 1250 or 1.250": 'time,u\n0,"1,250"\n1,980\n',
    "'1.250' could mean 1250 or 1.250": "time;u\n0;1.250\n1;980\n",
    "infinite, the first in data row 3, gene 'S'": CLEAN.replace(",3,", ",-inf,"),
    "more than once: S": CLEAN.replace(",E", ",S"),
    "are dates: 1-Mar": CLEAN.replace(",E", ",1-Mar"),
    "are dates: 45352": "time,A,B,45352\n0,1,2,3\n",
    "Row 4 .* has 5 cells": CLEAN.replace("15.5", "15,5"),
    "Row 4 .* has 3 cells": CLEAN.removesuffix(",15.5\n"),
    "Row 3 .* opens a quote": CLEAN.replace("ctrl,0.5", '"ctrl,0.5'),
    "Row 4 .* opens a quote": CLEAN.replace("drug a", '"drug a'),
    "looks like a summary": CLEAN + "Total,,2.875,1266\n",
    "has values but no name": CLEAN.replace(",S", ","),
    "Add a header": "0,0.5,1.5\n1,0.25,2.5\n",
    "Row 2 .* has 3 cells": "time,u\n0,1,5\n10,2,25\n",
    "data.genes_in_rows=true": "time,0,10,20\nu,1,2,3\n",
    "no rows below it": HEADER,
    "is empty; a table": "\n",
    "'series' is empty in 1 of 3 rows": CLEAN.replace("ctrl,0.5", ",0.5"),
    "'time' is empty in 1 of 3 rows": CLEAN.replace(",0.5,", ",,"),
    "mix units": CLEAN.replace(",0,", ",2d,").replace(",0.5,", ",12h,"),
    "Rows 2 and 7 both give 'S'": LONG + "ctrl,0.0,S,9\n",
    "they differ in replicate": "replicate,time,gene,value\n1,0,u,1\n2,0,u,2\n",
    "no column 'time'.*Did you mean 'tiem'": CLEAN.replace("time", "tiem"),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **settings):
        path = tmp_path / "a [1], é=*.csv"
        path.write_bytes(text.encode())
        return read_data(path, DataSettings(**settings))

    return read_text


def assert_clean(adata):
    assert list(adata.var_names) == ["S", "E"]
    np.testing.assert_array_equal(adata.X, VALUES)
    assert list(adata.obs[keys.SERIES]) == ["ctrl", "ctrl", "drug a"]
    assert list(adata.obs[keys.TIME]) == [0, 0.5, 0]


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(read, name):
    assert_clean(read(SAME[name]))


@pytest.mark.parametrize("message", STOPS)
def test_stops_and_names_the_cause(read, message):
    with pytest.raises(BfgrnError, match=message):
        require_times(read(STOPS[message]), DataSettings())


def test_gzip_xlsx_and_data_frames(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame = pd.read_csv(tmp_path / "a.csv.gz")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["The data is on the next sheet"]}).to_excel(
            book, sheet_name="a", index=False
        )
        frame.to_excel(book, sheet_name="b", startrow=2, startcol=1, index=False)
    before = frame.copy()
    frames = (frame, frame.set_index(["series", "time"]), frame.convert_dtypes(), frame.astype(object))
    for source in (tmp_path / "a.csv.gz", tmp_path / "a.xlsx", *frames):
        assert_clean(read_data(source, DataSettings()))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_header_as_numpy_writes_it(tmp_path, separator):
    np.savetxt(tmp_path / "a.txt", [[0.5, 0], [1.5, 1]], delimiter=separator, header=f"u{separator}time")
    adata = read_data(tmp_path / "a.txt", DataSettings())
    assert (adata.to_df().to_dict("list"), list(adata.obs[keys.TIME])) == ({"u": [0.5, 1.5]}, [0, 1])


def test_a_date_in_the_header_of_a_sheet_stops(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["time", "GATA1", pd.Timestamp("2024-09-02").to_pydatetime()])
    book.active.append([0, 1, 2])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(BfgrnError, match="are dates: 2024-09-02"):
        read_data(tmp_path / "a.xlsx", DataSettings())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", CLEAN.encode("utf-16-le"), "not a text file"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "Check that it is whole"),
        ("a.xlsx", CLEAN.encode(), "Check that it is whole"),
        ("a.h5ad", CLEAN.encode(), "cannot be read as an h5ad file"),
        ("a.rds", b"X", "files are not read"),
    ],
)
def test_foreign_and_cut_off_files_stop(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BfgrnError, match=message):
        read_data(tmp_path / name, DataSettings())


def test_a_missing_file_or_column_gets_the_nearest_name(read, tmp_path):
    with pytest.raises(BfgrnError, match="Did you mean 'series'"):
        read(CLEAN, group_key="seires")
    (tmp_path / "course.csv").touch()
    with pytest.raises(BfgrnError, match=r"Did you mean 'course\.csv'"):
        read_data(tmp_path / "cuorse.csv", DataSettings())


def test_no_numeric_column_passes_for_a_gene_unnoticed():
    counts = np.random.default_rng(0).poisson(3, (40, 6))
    genes = ["PCTP", "ID1", "T", "h", "Oct-4", "SEPT2"]
    frame = pd.DataFrame(counts, columns=genes).assign(
        Batch=[1, 2] * 20, chip=[1, 2, 3, 4] * 10, notes="fine"
    )
    with collect_findings() as findings:
        adata = read_data(frame, DataSettings())
    assert list(adata.var_names) == [*genes, "chip"]
    first, second = (finding.text for finding in findings if finding.is_warning)
    assert "names: Batch." in first
    assert "counters: chip." in second
    assert list(read_data(frame, DataSettings(ignore="Chip")).var_names) == genes
    assert list(read_data(frame, DataSettings(genes=["t", "Batch"])).var_names) == ["T", "Batch"]


def test_empty_genes_extra_columns_and_combined_series(tmp_path):
    (tmp_path / "a.csv").write_text(
        "line;drug;Dose;time;u;v\n1;a;0,5;0;1;\n1;;1,5;0;2;\n10;a;2;0;3;\n2;a;2;0;3;\n"
    )
    adata = read_data(tmp_path / "a.csv", DataSettings(series_key=["line", "drug"]), extra_columns=["dose"])
    assert list(adata.var_names) == ["u", "v"]
    assert np.isnan(adata.X[:, 1]).all()
    assert list(adata.obs["dose"]) == [0.5, 1.5, 2, 2]
    assert list(adata.obs[keys.SERIES].cat.categories) == ["1 / ", "1 / a", "2 / a", "10 / a"]


@given(
    st.lists(
        st.sampled_from(["µM", "é", "Müller", "TNFα", "细胞", "€", "“x”", "×", "ÄÖÜ", "½"]),
        min_size=1,
        unique=True,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([1, 500]),
)
def test_the_encodings_of_excel(tmp_path_factory, names, encoding, rows):
    names = [name for name in names if name.encode(encoding, "ignore").decode(encoding) == name]
    path = tmp_path_factory.getbasetemp() / "encoded.txt"
    text = "u\tlabel\r\n" + "1.5\ta\r\n" * rows + "".join(f"2\t{name}\r\n" for name in names)
    path.write_bytes(text.encode(encoding))
    assert list(read_data(path, DataSettings()).obs["label"][rows:]) == names


def test_a_zip_with_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in {"data/a.csv": CLEAN, "__MACOSX/data/._a.csv": "\0", "README.txt": "Notes"}.items():
            archive.writestr(name, text)
    assert_clean(read_data(tmp_path / "a.zip", DataSettings()))
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(BfgrnError, match=r"holds 2 files \(data/a.csv, b.csv\)"):
        read_data(tmp_path / "a.zip", DataSettings())


SYMBOLS = ["Gata1", "Spi1", "Fos", "Nanog", "T"]


@pytest.mark.parametrize(
    ("corner", "genes", "cell"),
    [
        ("", ["g0", "g1", "g2", "g3", "g4"], "ACGTACGTACGTAC-{}"),
        ("", SYMBOLS, "E37_5_{}"),
        ("Geneid", SYMBOLS, "wt{}"),
        ("", [f"ENSG0000012{n}" for n in range(5)], "Plate1_A{}"),
    ],
)
def test_genes_in_rows_are_noticed_and_read(read, corner, genes, cell):
    values = np.random.default_rng(0).poisson(5, (5, 12))
    frame = pd.DataFrame(values, genes, list(map(cell.format, range(12)))).rename_axis(corner or None)
    for source in (
        lambda **keys: read(frame.to_csv(), **keys),
        lambda **keys: read_data(frame, DataSettings(**keys)),
    ):
        with pytest.raises(BfgrnError, match=r"looks transposed.*data\.genes_in_rows=true"):
            source()
        found = source(genes_in_rows=True)
        assert (list(found.var_names), list(found.obs_names)) == (genes, list(frame.columns))
        np.testing.assert_array_equal(found.X, values.T)
        assert source(genes_in_rows=False).shape == (5, 12)
    assert read(frame.T.to_csv()).shape == (12, 5)


def test_genes_in_rows_with_keys_and_facts(read):
    assert_clean(
        read("time,0,0.5,0\nseries,ctrl,ctrl,drug a\nS,0.125,-0.25,3\nE,1250.5,,15.5\n", genes_in_rows=True)
    )
    text = "gene_id,gene_name,Length,a,b\nE1,Fos,2100,1,2\nE2,Jun,980,3,4\n"
    assert read(text, genes_in_rows=True).to_df().to_dict() == {
        "Fos": {"a": 1, "b": 2},
        "Jun": {"a": 3, "b": 4},
    }
    assert list(read("a,b,gene\n1,2,Fos\n3,4,Jun\n", genes_in_rows=True).obs_names) == ["a", "b"]
    assert list(read(text, genes_in_rows=True, gene_key="gene_id").var_names) == ["E1", "E2"]


def test_thousands_of_columns(read):
    values = np.random.default_rng(0).random((3, 3000))
    text = pd.DataFrame(values).add_prefix("g").to_csv(sep=";", decimal=",", index=False)
    np.testing.assert_array_equal(read("A title\n" + text).X, values)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=64), min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # squares of the largest floats overflow
def test_floats_round_trip_exactly(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    write_table(pd.DataFrame({"time": values, "u": values}), path)
    adata = read_data(path, DataSettings())
    assert list(adata.X[:, 0]) == list(adata.obs[keys.TIME]) == values
