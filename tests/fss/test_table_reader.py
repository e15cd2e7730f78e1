import gzip
import re

import effort
import pytest
from helpers import CHECKOUT
from hypothesis import given, settings
from hypothesis import strategies as st

from fss.data import table_files, table_grids
from fss.data.columns import Columns, Reading
from fss.data.table_files import TableFiles
from observables.support.errors import UserError

ROWS = [(8, 0.5, 0, 0.1 + 0.2), (8, 0.5, 1, -1e-05), (16, 0.25, 0, 3.0), (16, 0.25, 1, 2.5)]
LINES = ["size,control,seed,value", *(",".join(map(str, row)) for row in ROWS)]
INPUTS = CHECKOUT.parent / "shared" / "inputs"
CLEAN = "\n".join(LINES) + "\n"


def load(tmp_path, content, name="table.csv", columns=None, names=()):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (grid,) = table_grids.from_files(TableFiles([path], columns or Columns(), header=names))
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
    "a cell of several lines": re.sub(r"(?m)(?<=\d)$", ',"a ""b""\n\n# 1,2\n"', CLEAN).replace(
        "value", "value,note"
    ),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "joined twice": CLEAN + "# again\n" + CLEAN,
    "quotation marks in comments": CLEAN.replace("\n8,0.5,1", '\n# 5" disk\n8,0.5,1') + '# 3"\n',
    "a long comment among the rows": CLEAN.replace(",", " ").replace("\n16", "\n# a b c d e f\n16"),
    "a comment that names the columns": "# the value by size and control for each seed\n" + CLEAN,
    "remarks after rows": CLEAN.replace("5\n", "5  # checked, twice\n"),
    "fortran": CLEAN.replace("e-05", "D-05").replace("0.25", "2.5000d-01"),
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
        (LINES[0] + "\n8,0.5,0,-inf\n", "row 2: '-inf'"),
        (LINES[0] + "\n8,inf,0,1\n", "control is not a finite.*only a sample's time"),
        (CLEAN + "0,0.5,2,1\n", "row 6: the size 0"),
        (CLEAN + "8,0,5,2,1\n", "row 6 has more fields"),
        (CLEAN + "8,0,5,2,1,5\n", "row 6 has more fields"),
        ("size;control;seed;value\n1.024;0,5;0;1\n", "both commas.*row 2"),
        ("size,control,seed,VALUE,Value\n1,1,1,1,2\n", "two columns named value"),
        ("L,T,run,m\n1,1,1,1\n", "no header with the columns size, control, seed, value"),
        ("size control seed time (s) value energy\n8 0.5 0 12.5 0.2 -1.7\n", "header has 7 words"),
        (CLEAN.partition("\n")[2], "list its columns with --columns"),
        (CLEAN + '8,0.5,2,"1\n8,0.5,3,1\n', "row 6 has a quotation mark"),
        (LINES[0], "no rows"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_true_and_false_are_numbers_in_any_case_and_without_a_header(tmp_path):
    words = ["True", "FALSE", " true", "false", "1"]
    rows = "\n".join(f"8,0.5,{seed},{word},False,inf,Inf" for seed, word in enumerate(words))
    expected = [(8, 0.5, seed, value) for seed, value in enumerate([1, 0, 1, 0, 1])]
    assert load(tmp_path, f"{LINES[0]},a,b,c\n{rows}") == expected
    assert load(tmp_path, rows, names=[*LINES[0].split(","), "a", "b", "c"]) == expected


@pytest.mark.skipif(not INPUTS.exists(), reason="needs ../shared/inputs")
def test_the_shared_forms_of_one_table(tmp_path):
    def read(name, **options):
        return load(tmp_path, (INPUTS / name).read_bytes(), name, **options)

    base = read("base.csv")
    for name in ("comment_quote.csv", "comment_mid.dat", "comment_above.csv", "fortran.dat"):
        assert read(name) == base
    assert read("seed64.csv") == [(a, b, seed + 1, d) for a, b, seed, d in base]
    assert read("T_and_t.csv", columns=Columns("L", "T")) == base
    assert read("noheader.dat", names=LINES[0].split(",")) == base
    with pytest.raises(UserError, match="Write each name as one word"):
        read("unit_in_header.dat")


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_ROWS", 3)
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


def test_of_two_names_that_differ_in_case_the_exact_one_wins(tmp_path):
    content = "L,t,T,seed,value\n" + "\n".join(f"{a},-9,{b},{c},{d}" for a, b, c, d in ROWS)
    assert load(tmp_path, content, columns=Columns("L", "T")) == ROWS


def test_seeds_of_64_bits_stay_apart_and_in_order(tmp_path):
    rows = [f"{a},{b},{17 * 10**17 + c},{d}" for a, b, c, d in ROWS]
    found = load(tmp_path, "\n".join([LINES[0], *rows]))
    assert found == [(a, b, c + 1, d) for a, b, c, d in ROWS]


def test_a_file_without_a_header_takes_its_columns_names(tmp_path):
    content = "Run 3\n" + "\n".join(f"{b} 7 {a} {c} {d}" for a, b, c, d in ROWS)
    assert load(tmp_path, content, names=["control", "other", "size", "seed", "value"]) == ROWS
    with pytest.raises(UserError, match="row 2 has 5 fields, and --columns names 4"):
        load(tmp_path, content, names=["control", "size", "seed", "value"])


def test_sizes_and_controls_come_from_the_files_names(tmp_path):
    for size, control, _, value in ROWS:
        (path := tmp_path / f"L{size}" / f"m_T{control}_run1.dat").parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            print(value, file=file)
    paths = sorted(tmp_path.glob("*/*"))

    def read(pattern):
        (grid,) = table_grids.from_files(TableFiles(paths, header=["value"], pattern=pattern))
        return sorted(map(tuple, grid.rows[["size", "control", "seed", "value"]].to_numpy()))

    assert read("L{size}/m_T{control}_*.dat") == ROWS
    with pytest.raises(UserError, match="does not end as --pattern"):
        read("m_L{size}_T{control}.dat")
    with pytest.raises(UserError, match=r"not \{run\}"):
        read("L{size}/m_T{control}_run{run}.dat")


_REMARKS = ['# a 5" disk', "# size, control, seed and value", "#", "", "  ", "# 1 2 3 4"]
_TITLES = ["Run 3", "value by size", 'The "final" run; 2026', "# seed value size control"]


@st.composite
def rewritings(draw):
    """The text, and whether its form is one that can have only one meaning."""
    separator = draw(st.sampled_from([",", ";", "\t", "|", " ", "   ", " , "]))
    mark = draw(st.sampled_from(".,"))
    style = draw(st.sampled_from(["{!r}", "{:.17e}", "{:+.17E}"]))
    exponent = draw(st.sampled_from("ED"))
    quote = draw(st.sampled_from(["", '"']))
    order = draw(st.permutations(range(5)))
    extra = draw(st.sampled_from(["time", "time (s)"]))

    def line(fields):
        return separator.join(f"{quote}{fields[place]}{quote}" for place in order)

    def number(x):
        text = style.format(x) if isinstance(x, float) else str(x)
        return text.replace(".", mark).replace("E", exponent)

    lines = [line([*map(number, row), 12]) for row in draw(st.permutations(ROWS))]
    for remark in draw(st.lists(st.sampled_from(_REMARKS), max_size=3)):
        lines.insert(draw(st.integers(1, len(lines))), remark)
    case = draw(st.sampled_from([str.lower, str.upper, str.title]))
    header = draw(st.sampled_from(["", "# "])) + line([*map(case, LINES[0].split(",")), extra])
    titles = draw(st.lists(st.sampled_from(_TITLES), max_size=2))
    is_plain = quote or not (mark in separator or (separator.isspace() and " " in extra))
    text = draw(st.sampled_from(["\n", "\r\n"])).join([*titles, header, *lines])
    return text, is_plain and not any(title.startswith("#") for title in titles)


@settings(max_examples=effort.examples(100, 300))
@given(rewritings())
def test_a_rewritten_table_reads_the_same_or_is_refused(tmp_path_factory, rewriting):
    text, has_one_meaning = rewriting
    try:
        assert load(tmp_path_factory.getbasetemp(), text) == ROWS
    except UserError:
        assert not has_one_meaning


def two_starts_table(tmp_path, **columns):
    """Read four rows of two starts, in which these columns have these two entries."""
    entries = {"size": ("8", "8"), "control": ("2", "2"), "seed": ("0", "0"), "value": ("1", "0")}
    entries |= {"time": ("500", "1000")} | columns
    rows = [
        ";".join([*row, start])
        for row in zip(*entries.values(), strict=True)
        for start in ("hot", "cold")
    ]
    (path := tmp_path / "table.csv").write_text("\n".join([";".join([*entries, "start"]), *rows]))
    (grid,) = table_grids.from_files(TableFiles([path], reading=Reading("start", "time")))
    return grid.histories.rows


@pytest.mark.parametrize("column", ["size", "control", "seed", "value", "time"])
@pytest.mark.parametrize(
    "entries",
    [("500", "1,000"), ("1,024", "2,048"), ("500", "1.000"), ("5", "1,000,000"), ("5", "1 000")],
)
def test_grouped_thousands_are_refused_in_every_column(tmp_path, column, entries):
    with pytest.raises(UserError, match=rf"{column} has '1.*thousands"):
        two_starts_table(tmp_path, **{column: entries})


def test_the_other_columns_show_what_a_comma_in_a_time_means(tmp_path):
    times = ("1,125", "2,250")
    rows = two_starts_table(tmp_path, time=times, value=("0,5", "1"))
    assert set(rows["time"]) == {1.125, 2.25}
    with pytest.raises(UserError, match="thousands"):
        two_starts_table(tmp_path, time=times, value=("0.5", "1"))
