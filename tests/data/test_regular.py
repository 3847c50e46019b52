import gzip

import numpy as np
import pandas as pd
import pytest

from bfgrn.data import reading, regular
from bfgrn.messages import BfgrnError, collect_findings
from bfgrn.settings import DataSettings

HEADER = ",type,batch,time,note,u,v,w"
ROWS = [
    f'c{n},0{n % 3},00{n % 2},{n % 4},"a, b",{n / 7:.6f},{n % 5 * 3},{n / 8 if n % 9 else ""}'
    for n in range(70)
]
LONG = ["cell,type,lot,gene,value", *(f"{n // 2},01,007,{n % 2 + 11},{n / 8}" for n in range(120))]


def with_row(row, place=60):
    return [HEADER, *ROWS[:place], row, *ROWS[place:]]


QUICK = {
    "plain": [HEADER, *ROWS],
    "long": LONG,
    "empty lines at the end": [HEADER, *ROWS, "", ""],
    "17 digits": with_row("x,01,001,1,a,0.00012345678901234567,1,1"),
    "an exponent": with_row("x,01,001,1,a,1.234567e-200,1,1"),
    "words for gaps, and spaces": with_row("x , 01 ,001,1,a,NA, 1 ,n/a"),
}
UNUSUAL = {
    "a short row": with_row("x,01,001,1,a,0.5,1"),
    "a short row with a quoted comma": with_row('x,01,001,1,"a, b",0.5,1'),
    "a long row": with_row("x,01,001,1,a,0.5,1,2,3"),
    "an empty line": with_row(""),
    "an empty row": with_row(",,,,,,,"),
    "a repeated header": with_row(HEADER),
    "text among numbers": with_row("x,01,001,1,a,ND,1,1"),
    "a well among numbers": with_row("x,01,001,1,a,1_2,1,1"),
    "a decimal comma": with_row('x,01,001,1,a,"0,5",1,1'),
    "an open quote": with_row('x,01,001,1,"a,0.5,1,1'),
    "a total": with_row("Total,,,,,1,1,1", 70),
    "a title": ["Run 7,,,,,,,", HEADER, *ROWS],
    "units": with_row(",,,h,,nM,nM,nM", 0),
}


def outcome(path):
    with collect_findings() as findings:
        try:
            adata = reading.read_data(path, DataSettings(label_key="type"))
        except BfgrnError as error:
            return str(error)
    return adata.X.tobytes(), list(adata.var_names), adata.obs.to_csv(), list(adata.obs.dtypes), findings


@pytest.mark.parametrize("case", QUICK | UNUSUAL)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_quick_reader_changes_no_value_and_no_message(tmp_path, monkeypatch, case, ending):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(ending.join((QUICK | UNUSUAL)[case]).encode()))
    expected = outcome(path)
    monkeypatch.setattr(regular, "LEAST_BYTES", 0)
    if case in QUICK:
        monkeypatch.delattr(reading, "read_table")
    assert outcome(path) == expected


def test_numbers_of_up_to_15_digits_are_read_exactly(tmp_path):
    rng = np.random.default_rng(0)
    texts = [f"{value:.13f}"[:15] for value in rng.lognormal(0, 5, 100_000)]
    pd.DataFrame(np.reshape(texts, (-1, 4)), columns=list("abcd")).to_csv(tmp_path / "t.csv", index=False)
    table = regular.read_regular(tmp_path / "t.csv", lambda header: [0, 1, 2, 3])
    assert table.to_numpy().ravel().tolist() == list(map(float, texts))
