import gzip
import re

import pytest

from fss.data import grid_sources, table_reader
from fss.data.columns import Columns
from observables.support.errors import UserError

ROWS = [(8, 0.5, 0, 0.1 + 0.2), (8, 0.5, 1, -1e-05), (16, 0.25, 0, 3.0), (16, 0.25, 1, 2.5)]
LINES = ["size,control,seed,value", *(",".join(map(str, row)) for row in ROWS)]
CLEAN = "\n".join(LINES) + "\n"


def load(tmp_path, content, name="table.csv", columns=None):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (grid,) = grid_sources.from_file(path, columns or Columns())
    return sorted(
        grid.rows[["size", "control", "seed", "value"]].itertuples(index=False, name=None)
    )


FORMS = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"[^,\n]+", lambda m: f'"{m[0].replace(".", ",")}"', CLEAN),
    "upper case and spaces": CLEAN.upper().replace(",", " , "),
    "aligned columns": "# " + CLEAN.replace(",", "   "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Run 3, "final; size 8\n\n' + CLEAN,
    "row order": "\n".join([LINES[0], *LINES[:0:-1]]),
    "other columns": re.sub(r"(?m)^(?=.)", "note,", CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "joined twice": CLEAN + "# again\n" + CLEAN,
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_of_one_table_give_the_same_rows(tmp_path, content):
    assert load(tmp_path, content) == ROWS


def test_gzip_and_named_columns(tmp_path):
    content = gzip.compress(CLEAN.replace(LINES[0], "L,Temp K,run,|m|").encode())
    assert load(tmp_path, content, "a.csv.gz", Columns("l", "temp k", "run", "|m|")) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n" + CLEAN + "\n8,0.5,1,7\n", "rows 4 and 8 are conflicting duplicates"),
        (
            CLEAN + "8,0.5,2,n/a\n8,0.5,3,\n",
            "value is not a finite number.*row 6: 'n/a'; row 7: ''",
        ),
        (CLEAN + "8,0.5,2,inf\n", "row 6: 'inf'"),
        (CLEAN + "0,0.5,2,1\n", "row 6: the size 0"),
        (CLEAN + "8,0,5,2,1\n", "row 6 has more fields"),
        (CLEAN + "8,0,5,2,1,5\n", "line 6"),
        ("size;control;seed;value\n1.024;0,5;0;1\n", "both commas.*row 2"),
        ("size,control,seed,value,Value\n1,1,1,1,2\n", "two columns named value"),
        ("L,T,run,m\n1,1,1,1\n", "no header with the columns size, control, seed, value"),
        (LINES[0], "no rows"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "MAX_ROWS", 3)
    with pytest.raises(UserError, match="limit of 3 rows"):
        load(tmp_path, CLEAN)


def test_seeds_of_different_settings_are_never_pooled(tmp_path):
    rows = [
        "operation;p;fraction;seed;htc;settings",
        "add;7;0.5;0;1;{}",
        'add;7;0.5;1;1;{"data.seed":1}',
    ]
    with pytest.raises(UserError, match="rows 2 and 3 have different settings"):
        load(tmp_path, "\n".join(rows))
