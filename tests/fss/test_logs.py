"""Anyone's logs, in the forms in which people keep them. All of them are synthetic."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

import fss
from fss.data import table_files, table_grids, table_reader
from fss.data.columns import Columns, Reading
from fss.data.table_files import TableFiles
from fss.report import pages
from fss.report.contents import Contents
from fss.verdict.analysis import analyse
from observables.support.errors import UserError

MAKE_TABLES = CHECKOUT.parent / "shared" / "inputs" / "own" / "make_tables.py"
QUICK = fss.Rules(resamples=50)
AXES = Columns("p", "frac")
PATTERN = "p{size}_f{control}_s{seed}"
RUN = ["p", "frac", "seed"]


def study(seeds=3):
    """Runs that generalise sooner with more data, or never. Some log exactly the mark."""
    random = np.random.default_rng(0)
    steps = np.arange(0, 1001, 100)
    runs = []
    for p in (11, 23):
        for frac in (0.2, 0.3, 0.45):
            for seed in range(seeds):
                when = 200 / frac * random.lognormal(0, 0.3)
                accuracy = np.select([steps > when + 100, steps > when], [1, 0.98], 0.05)
                columns = {"p": p, "frac": frac, "seed": seed, "step": steps}
                runs.append(pd.DataFrame(columns | {"train_acc": 1.0, "val_acc": accuracy}))
    return pd.concat(runs, ignore_index=True)


LONG = study()


def runs_of(long=LONG):
    for (p, frac, seed), logs in long.groupby(RUN):
        yield f"p{p}_f{frac}_s{seed}", logs.drop(columns=RUN)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_events(path, logs, as_tensors=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for step, values in logs.set_index("step").iterrows():
            for name, value in values.items():
                entry = (
                    {"tensor": make_tensor_proto(value)} if as_tensors else {"simple_value": value}
                )
                summary = {"value": [{"tag": name.replace("_", "/")} | entry]}
                writer.write(Event(step=step, summary=summary).SerializeToString())


def long_table(folder, long=LONG, cut=0, **options):
    write(folder / "long.csv", long.to_csv(index=False, **options)[: -cut or None])
    return TableFiles([folder / "long.csv"], AXES)


def csv_files(folder, pattern=PATTERN):
    for name, logs in runs_of():
        write(folder / f"{name}.csv", logs.to_csv(index=False))
    return TableFiles(sorted(folder.iterdir()), AXES, pattern=pattern)


def json_lines(folder):
    for name, logs in runs_of():
        lines = [{"config": {"width": 8}}]
        lines += [{"step": row.step, "val": {"acc": row.val_acc}} for row in logs.itertuples()]
        write(folder / f"{name}.jsonl", "\n".join(map(json.dumps, lines)) + '\n{"step": 11')
    return TableFiles([folder], AXES, pattern=PATTERN)


def chart(folder):
    columns = {
        f"{name} - {metric}{ending}": logs.set_index("step")[metric]
        for name, logs in runs_of()
        for metric in ("train_acc", "val_acc")
        for ending in ("", "__MIN", "__MAX")
    }
    write(folder / "chart.csv", pd.DataFrame(columns).rename_axis("Step").to_csv(quoting=1))
    return TableFiles([folder / "chart.csv"], AXES, pattern=PATTERN)


def lightning(folder):
    """Training and validation have rows of their own, and a restart has a folder of its own."""
    for name, logs in runs_of():
        sparse = pd.concat([logs.drop(columns="val_acc"), logs.drop(columns="train_acc")])
        sparse = sparse.sort_values("step").assign(epoch=lambda rows: rows.step // 500)
        abandoned = sparse[sparse.step <= 600].copy()
        abandoned.loc[(abandoned.step >= 400) & abandoned.val_acc.notna(), "val_acc"] = 0.99
        for version, rows in ((9, abandoned), (10, sparse[sparse.step >= 400])):
            write(folder / name / f"version_{version}" / "metrics.csv", rows.to_csv(index=False))
            write(folder / name / f"version_{version}" / "hparams.yaml", "{}")
    return TableFiles([folder], AXES, pattern=PATTERN)


def events(folder):
    for number, (name, logs) in enumerate(runs_of()):
        write_events(folder / name / "events.out.tfevents.1.a", logs[:5], as_tensors=number % 2)
        write_events(folder / name / "events.out.tfevents.2.a", logs[3:])
        write_events(folder / name / "hparams" / "events.out.tfevents.3.a", logs[:0])
    return TableFiles([folder], AXES, pattern=PATTERN)


def documents(folder, orient):
    """Settings and a summary lie beside the history, and in files of their own."""
    for name, logs in runs_of():
        config = {"p": int(name[1:3]), "betas": [0.9, 0.98]}
        document = {"config": config, "global_step": 7, "history": logs.to_dict(orient)}
        write(folder / name / "state.json", json.dumps(document, indent=1))
        write(folder / name / "all_results.json", '{"val_acc": 0.5, "epoch": 3}')
    return TableFiles([folder], Columns("config.p", "frac"), pattern="p*_f{control}_s{seed}")


def cut_short(folder):
    """Each was killed in the middle of a line, and has its settings beside it."""
    for number, (name, logs) in enumerate(runs_of()):
        ending = ("1100,1.0,0.", "1100,1.0,1e-", "11")[number % 3]
        write(folder / name / "log.csv", logs.to_csv(index=False) + ending)
        write(folder / name / "config.json", '{"seed": 99}')
    return TableFiles([folder], AXES, pattern=PATTERN)


def resumed_json_lines(folder):
    for name, logs in runs_of():
        lines = logs.to_json(orient="records", lines=True)
        write(folder / f"{name}.jsonl", '{"step": 1' + lines + '{"val_acc": 0.5}\n')
    return TableFiles([folder], AXES, pattern=PATTERN)


def awkward_names(folder):
    for name, logs in runs_of(LONG.assign(seed=LONG.seed + 10)):
        write(folder / f"{name.replace('.', 'p')}_2025-01-03.csv", logs.to_csv(index=False))
    return TableFiles([folder], AXES, pattern=f"{PATTERN}*")


def with_accuracy(accuracy):
    return lambda folder: long_table(folder, LONG.assign(val_acc=accuracy))


def stopped_early(folder):
    passed = LONG.val_acc.gt(0.98).groupby([LONG[name] for name in RUN]).cumsum()
    return long_table(folder, LONG[passed <= 1])


FORMS = {
    "a long table": long_table,
    "shuffled, with decimal commas": lambda folder: long_table(
        folder, LONG.sample(frac=1, random_state=0), sep=";", decimal=","
    ),
    "in percent": lambda folder: long_table(folder, LONG.assign(val_acc=LONG.val_acc * 100)),
    "stopped early": stopped_early,
    "a file for each run": csv_files,
    "with no seed in the pattern": lambda folder: csv_files(folder, "p{size}_f{control}_*.csv"),
    "JSON lines": json_lines,
    "a chart": chart,
    "JSON with a list of objects": lambda folder: documents(folder, "records"),
    "JSON with a list for each column": lambda folder: documents(folder, "list"),
    "cut short": cut_short,
    "JSON lines, resumed and summed up": resumed_json_lines,
    "with percent signs": with_accuracy(LONG.val_acc.map("{:.1%}".format)),
    "rounded above 1": with_accuracy(LONG.val_acc.replace(1, 1.0000001)),
    "with -1 where not measured": with_accuracy(LONG.val_acc.where(LONG.step != 100, -1)),
    "with no last line break": lambda folder: long_table(folder, sep=";", decimal=",", cut=1),
    "Lightning": lightning,
    "TensorBoard": events,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_runs(tmp_path, form):
    (grid,) = table_grids.from_files(form(tmp_path))
    final = LONG[LONG.step == 1000]
    assert grid.rows.to_numpy() == pytest.approx(final[[*RUN, "val_acc"]].to_numpy())
    first_passes = LONG.step.where(LONG.val_acc > 0.98).groupby([LONG[name] for name in RUN]).min()
    assert grid.passages.rows["time"].to_numpy() == pytest.approx(first_passes, nan_ok=True)
    assert 0 < first_passes.count() < len(first_passes)
    assert grid.passages.rows["collapses"].sum() == 0
    assert len(grid.curves) == 6


def test_blocks_of_any_length_give_the_same_runs(tmp_path, monkeypatch):
    files = long_table(tmp_path)
    (whole,) = table_grids.from_files(files)
    monkeypatch.setattr(table_reader, "_BLOCK", 100)
    (in_blocks,) = table_grids.from_files(files)
    pd.testing.assert_frame_equal(in_blocks.histories.rows, whole.histories.rows)


def test_a_name_is_read_in_whole_numbers(tmp_path):
    (grid,) = table_grids.from_files(awkward_names(tmp_path))
    assert grid.controls == [0.2, 0.3, 0.45]
    assert set(grid.rows["seed"]) == {10, 11, 12}


def test_runs_that_crashed_at_once_are_counted(tmp_path):
    files = csv_files(tmp_path)
    header = "step,train_acc,val_acc\n"
    for path, text in zip(files.files, (header + "100,1,0.05\n", header, ""), strict=False):
        write(path, text)
    (grid,) = table_grids.from_files(files)
    assert len(grid.passages.rows) == 16
    assert "leaves out 2 runs" in grid.notes[0]
    assert grid.histories.rows["time"].max() == 1000
    assert "leave out 1 condition" in grid.notes[1]


def test_a_shorter_history_from_the_start_is_no_restart(tmp_path):
    again = LONG[LONG.step <= 500].assign(val_acc=0.5)
    with pytest.raises(UserError, match="two histories"):
        table_grids.from_files(long_table(tmp_path, pd.concat([LONG, again])))


def test_a_loss_is_never_an_accuracy_and_needs_a_control():
    long = LONG.assign(val_loss=1.04 - LONG.val_acc)
    (grid,) = table_grids.from_frame(long, Columns("p", "frac", value="val_loss"), Reading())
    assert grid.passages is None
    with pytest.raises(UserError, match="--control-column"):
        table_grids.from_frame(long, Columns("p", value="val_loss"), Reading(by=("frac",)))


def test_a_time_of_minus_one_is_censored():
    frame = pd.DataFrame({"grok_step": [300, -1, 500]})
    (grid,) = table_grids.from_frame(frame, Columns(value="grok_step"), Reading())
    assert grid.passages.rows["time"].isna().tolist() == [False, True, False]
    assert "−1" in grid.notes[0]


def test_grids_of_a_number_are_in_its_order():
    grids = table_grids.from_frame(LONG[::-1], Columns("p"), Reading(by=("frac",)))
    assert [grid.point["frac"] for grid in grids] == [0.2, 0.3, 0.45]


def test_a_report_names_no_absent_size_and_owns_to_a_control_of_zero():
    long = LONG[LONG.p == 11].replace({"frac": {0.2: 0}})
    long = long.assign(val_acc=np.where(long.frac > 0, 0.99, 0.05))
    (grid,) = table_grids.from_frame(long, Columns(control="frac"), Reading())
    report = Contents([analyse(grid, QUICK, None)], lambda _: None, pd.DataFrame(), "")
    said = pages.summarise(report, 1000)
    assert "  = " not in said
    assert "leaves out frac = 0" in said


def test_a_restart_is_mentioned(tmp_path):
    (grid,) = table_grids.from_files(lightning(tmp_path))
    assert "as after a restart" in grid.notes[0]


def test_a_table_of_a_sweeps_curves_is_a_table_of_histories():
    curves = LONG.rename(columns={"frac": "fraction", "val_acc": "test_accuracy"})
    curves = curves.assign(operation="add", htc=0.5)
    verdict = fss.run_chain(curves, size="p", control="fraction", rules=QUICK)
    assert verdict.threshold.step == 1000
    assert [cell.runs for cell in verdict.timing.cells] == [3] * 6


@pytest.fixture
def two_methods(tmp_path):
    slower = LONG.assign(method="SGD", step=LONG.step * 2)
    return long_table(tmp_path, pd.concat([LONG.assign(method="adam"), slower])).paths


def test_a_column_splits_the_table_or_selects_its_rows(two_methods):
    first, second = table_grids.from_files(TableFiles(two_methods, AXES, Reading(by=("Method",))))
    assert (first.name, second.name) == ("long/adam", "long/SGD")
    where = ["method=sgd", "p=23.0", "frac=0.2", "frac=0.3"]
    (chosen,) = table_grids.from_files(TableFiles(two_methods, AXES, where=where))
    assert (chosen.sizes, chosen.controls) == ([23], [0.2, 0.3])
    assert chosen.passages.rows["end"].eq(2000).all()


@pytest.mark.parametrize(
    ("long", "options", "message"),
    [
        (pd.concat([LONG.assign(lr=1), LONG.assign(lr=2, val_acc=0.5)]), {}, "--by lr"),
        (pd.concat([LONG, LONG.assign(val_acc=0.5)]), {}, "two histories.*--seed-column"),
        (LONG.rename(columns={"seed": "run"}), {}, "differ in run.*--seed-column"),
        (LONG, {"columns": Columns()}, "differ in .*--size-column"),
        (LONG.assign(test_acc=0.5), {}, "--value-column with one of .*val_acc, test_acc"),
        (LONG.rename(columns={"step": "update"}), {}, "differ in update.*--time-column"),
        (LONG, {"where": ["p=7"]}, "no row has p=7"),
        (LONG, {"where": ["lr=1"]}, "no such column"),
        (LONG, {"reading": Reading(by=("lr",))}, "no column 'lr'; give --by"),
    ],
)
def test_what_is_ambiguous_names_the_flag_to_give(tmp_path, long, options, message):
    files = TableFiles(long_table(tmp_path, long).paths, **({"columns": AXES} | options))
    with pytest.raises(UserError, match=message):
        table_grids.from_files(files)


def test_pooling_runs_that_differ_is_mentioned(tmp_path):
    both = pd.concat([LONG.assign(method="a"), LONG.assign(method="b", seed=LONG.seed + 9)])
    (grid,) = table_grids.from_files(long_table(tmp_path, both))
    assert "--by method" in grid.notes[0]


@pytest.mark.parametrize("pattern", [PATTERN, "p{size}_f{control}_*"])
def test_logs_with_no_known_time_are_never_taken_for_samples(tmp_path, pattern):
    for name, logs in runs_of():
        write(tmp_path / f"{name}.csv", logs[["val_acc"]].to_csv(index=False))
    columns = Columns("p", "frac", value="val_acc")
    with pytest.raises(UserError, match="--time-column"):
        table_grids.from_files(TableFiles([tmp_path], columns, pattern=pattern))
    files = TableFiles([tmp_path], columns, Reading(time="row"), pattern=pattern)
    assert len(table_grids.from_files(files)[0].rows) == 18


def test_a_simulations_series_with_steps_is_still_its_samples(tmp_path):
    write(tmp_path / "L8_T2.5.csv", "step,value\n1,0.5\n2,0.7\n3,0.6\n")
    (grid,) = table_grids.from_files(TableFiles([tmp_path], pattern="L{size}_T{control}.csv"))
    assert grid.rows["value"].tolist() == [0.5, 0.7, 0.6]


def test_a_folder_of_two_formats_is_refused(tmp_path):
    csv_files(tmp_path)
    json_lines(tmp_path)
    with pytest.raises(UserError, match="choose its files with --pattern"):
        table_grids.from_files(TableFiles([tmp_path]))


def test_logs_past_a_limit_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_LINES", 100)
    monkeypatch.setattr(table_files, "MAX_EVENT_BYTES", 1_000)
    for form in (csv_files, events):
        with pytest.raises(UserError, match="limit"):
            table_grids.from_files(form(tmp_path / form.__name__))


def test_runs_that_were_killed_do_not_move_the_threshold():
    """Half of these runs generalise at step 900. Most are killed at 500, unless they are done."""
    rows = []
    for seed in range(30):
        when = (100, 900, np.inf)[seed % 3]
        end = 500 if seed >= 6 else 1000
        rows += [(0.3, seed, step, float(step >= when)) for step in range(100, end + 1, 100)]
    frame = pd.DataFrame(rows, columns=["control", "seed", "step", "value"])
    (grid,) = table_grids.from_frame(frame, Columns(), Reading())
    assert grid.histories.rows.query("time == 1000")["value"].mean() == pytest.approx(2 / 3)
    assert "16 runs ended without generalising" in grid.notes[-1]


def test_cells_with_equal_epochs_are_compared_at_a_step_that_all_reached():
    long = LONG[LONG.step <= np.where(LONG.frac == 0.2, 700, 1000)].assign(val_acc=0.05)
    (grid,) = table_grids.from_frame(long, AXES, Reading())
    assert grid.histories.rows["time"].max() == 700
    assert len(grid.rows) == 18


@pytest.mark.skipif(not MAKE_TABLES.exists(), reason="needs ../shared/inputs")
def test_the_shared_studys_forms_give_one_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(MAKE_TABLES))

    def midpoints(name, value="value", **options):
        files = TableFiles([tmp_path / name], Columns("p", "frac", value=value), **options)
        threshold = analyse(table_grids.from_files(files)[0], QUICK, None).verdict.threshold
        return [size.midpoint.value for size in threshold.by_size]

    expected = midpoints("outcomes.csv", "grokked")
    assert expected == pytest.approx([0.571, 0.457, 0.357, 0.282], rel=0.06)
    for found in (
        midpoints("final.csv", "test_acc"),
        midpoints("final.csv", "t_grok"),
        midpoints("long.csv"),
        midpoints("wide.csv", pattern=PATTERN),
        midpoints("two_optimisers.csv", reading=Reading(by=("optimiser",))),
    ):
        assert found == pytest.approx(expected)
    assert midpoints("one_size.csv") == pytest.approx(expected[2:3])
    few_seeds = midpoints("long.csv", where=[f"seed={seed}" for seed in range(4)])
    for suffix in (".csv", ".jsonl"):
        assert midpoints("per_run", pattern=PATTERN + suffix) == few_seeds


def test_from_a_folder_of_logs_to_a_figure_and_a_verdict(project):
    for method, long in (("adam", LONG), ("sgd", LONG.assign(step=LONG.step * 2))):
        for name, logs in runs_of(long):
            write(project.folder / "logs" / method / f"{name}.csv", logs.to_csv(index=False))
    flags = ["--table", "logs", "--pattern", "{method}/" + PATTERN, "--by", "method"]
    flags += ["--label", r"control=Share $\alpha$", "--label", "time=Updates"]
    assert "12 conditions" in project.run("fss.plot", *flags, "--out", "curves.svg")
    drawing = (project.folder / "curves.svg").read_text()
    assert "Updates" in drawing
    assert r"Share $\alpha$ = 0.3" in drawing
    output = project.run("fss.report", *flags, "--rule", "resamples=50")
    assert "The median time to generalise with sgd is 2 [1.6, 2.5]" in " ".join(output.split())
    report = project.root / "report"
    (contrasts,) = json.loads((report / "verdict.json").read_text())["contrasts"]
    assert contrasts["ratios"][0]["ratio"]["value"] == pytest.approx(2)
    assert "logs-generalised.png" in (report / "report.md").read_text()
