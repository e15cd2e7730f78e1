import dataclasses

import pytest
from helpers import DEFAULTS, TINY, dotted, tiny_condition, toml

from fss.report import published
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import extended, narrowed
from observables.experiment.condition import Condition
from observables.experiment.settings import SECTIONS
from observables.store import archive, layout, user_files
from observables.support.errors import UserError


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "coarse": 390,
        "near-critical": 66,
        "phase-map": 80,
        "sensitivity": 48,
        "small": 54,
        "demo": 40,
        "nanda": 1,
    }.items(),
)
def test_presets(name, count):
    loaded = sweep.load(name)
    assert loaded.name == name
    assert len({entry.condition.key for entry in loaded.entries}) == count


@pytest.mark.parametrize("name", published.GRIDS)
def test_the_papers_presets_are_the_protocol_on_the_published_grids(name):
    entries = sweep.load(name).entries
    primes, fractions = published.GRIDS[name]
    points = {(entry.condition.p, entry.condition.fraction) for entry in entries}
    assert points == {(p, f) for p in primes for f in fractions}
    assert all(entry.seeds == 50 and not entry.condition.changed_settings for entry in entries)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"primes": [7, 91]}, "91 is composite"),
        ({"primes": [10**30 + 57]}, "limits, 3 to 2500"),
        ({"primes": []}, "primes is empty"),
        ({"primes": [7.5]}, "primes = 7.5"),
        ({"fractions": [0.01]}, "0.01 at p = 7 leaves the training split empty"),
        ({"fractions": [0.99], "protocol": "paper"}, "probe split"),
        ({"fractions": [40]}, "between 0 and 1"),
        ({"operations": ["pow"]}, "add, sub, mul, div or FILE.py:FUNCTION"),
        ({"sizes": [8]}, "either primes or sizes"),
        ({"model__kind": "lstm"}, "quadratic, decoder, mlp or FILE.py:CLASS"),
        ({"training__momentum": 0.9}, "momentum is for"),
        ({"training__options__gain": 2}, 'an optimiser of your own, and "adamw" takes none'),
        ({"scan__training__options__gain": [1, 2]}, "an optimiser of your own"),
        ({"variants__a__training__options__gain": 2}, "an optimiser of your own"),
        ({"scan__model__activation": [1]}, "no numeric setting"),
        ({"scan__model__width": []}, "model.width is empty"),
        ({"scan__model__width": ["wide"]}, "model.width must list numbers"),
        ({"scan__model__heads": [1, 2], "model__kind": "quadratic"}, "has no effect"),
        ({"weight_decays": [-1]}, "weight_decays"),
        ({"seeds": 10**9}, "limits, 1 to 1000"),
        ({"seeds": True}, "seeds = True"),
        ({"prime": [7]}, "unknown key 'prime'.*primes"),
        ({"model__depth": 2}, r"\[model\] unknown key 'depth'.*layers"),
        ({"variants__a__training__lr": 1}, r"variant a, \[training\] unknown key 'lr'"),
        ({"variants__a__optimiser__lr": 1}, "unknown key 'optimiser'"),
        ({"model__heads": 3}, "multiple of heads"),
        ({"model__width": 4}, "leaves no tail"),
        ({"training__betas": [0.9, 1]}, "betas"),
        ({"training__precision": "fp16"}, "precision = 'fp16'"),
        ({"training__max_steps": 10**7, "seeds": 1000}, "over the limit of 4 GB"),
        ({"training__batch_size": 65536, "seeds": 1000}, "of memory"),
        ({"fractions": [0.3 + k / 1e5 for k in range(10_001)]}, "limit of 10,000"),
        ({"keep": "nothing"}, "'all', 'weights' or 'logs'"),
        ({"snapshots": [50, 101]}, "step 101 is outside training"),
        ({"snapshots": list(range(99)), "seeds": 1000, "model__width": 64}, "limit of 2 GB"),
        ({"name": "../up"}, "unsafe"),
        ({"name": "a\n"}, "unsafe"),
        ({"name": "Report"}, "reserved"),
    ],
)
def test_bad_sweeps_are_refused_by_name(tmp_path, changes, message):
    (path := tmp_path / "bad.toml").write_text(toml(TINY | dotted(changes)))
    with pytest.raises(UserError, match=message):
        sweep.load(str(path))


def test_a_file_saved_on_windows_with_repeats_is_the_same_sweep(tmp_path):
    (clean := tmp_path / "a.toml").write_text(toml(TINY))
    text = toml(TINY | {"primes": [7, 7], "weight_decays": [1]}).replace("\n", "\r\n\r\n")
    (other := tmp_path / "b.toml").write_bytes(text.encode("utf-8-sig"))
    assert sweep.load(str(other)) == sweep.load(str(clean))
    assert sweep.load(str(other)).entries[0].condition.key == tiny_condition(**DEFAULTS).key


def test_letter_case_matters_only_in_names(tmp_path):
    text = 'name = "{}"\noperations = ["add"]\n[variants.{}]\ntraining.precision = "bf16"\n'
    (clean := tmp_path / "a.toml").write_text(text.format("Mine", "Fast"))
    (other := tmp_path / "b.toml").write_text(text.upper().format("Mine", "Fast"))
    loaded = sweep.load(str(other))
    assert loaded == sweep.load(str(clean))
    assert (loaded.name, loaded.entries[0].variant) == ("Mine", "Fast")


@pytest.mark.parametrize(
    ("text", "message"), [("# Nothing yet\n", "is empty"), ("seeds = 2\nSeeds = 3", "twice")]
)
def test_a_file_that_leaves_its_intent_open_is_refused(tmp_path, text, message):
    (path := tmp_path / "open.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        sweep.load(str(path))


def test_a_mistake_is_one_message_and_writes_nothing(project):
    assert "neither a sweep file" in project.run("hpc.submit", "corase", "--local", fails=True)
    output = project.run("hpc.submit", "coarse", fails=True)
    assert all(choice in output for choice in ("--partition", "--site", "--local"))
    assert not project.root.exists()


def test_every_setting_is_part_of_the_key():
    base = Condition("add", 53, 0.5)
    others = {"gelu": "relu", "cross_entropy": "mse", "all": "matrices", "replacement": "epochs"}
    others |= {"tf32": "bf16", (0.9, 0.999): (0.9, 0.98), "shared": "per-seed", "adamw": "sgd"}
    others |= {"transformer": "quadratic", (): ("a.py:b",), "constant": "cosine"}
    others |= {"held-out": "fixed", "mean": "median"}
    by_name = {"biases": "feedforward", "init": "normal", "momentum": 0.5, "dropout": 0.5}
    needs = {"momentum": {"training.optimiser": "sgd"}, "init": {"model.kind": "decoder"}}
    keys = [base.key, Condition("sub", 53, 0.5).key, Condition("add", 53, 0.5, 0.1).key]
    keys.append(base.with_settings(needs["init"]).key)
    for fraction, steps in ((0.6, 10), (0.7, 10), (0.6, 20)):  # Neither can be set alone.
        keys.append(base.with_settings({"start.fraction": fraction, "start.steps": steps}).key)
    for section in set(SECTIONS) - {"start"}:
        for name, value in dataclasses.asdict(getattr(base, section)).items():
            if name in by_name:
                other = by_name[name]
            elif isinstance(value, bool):
                other = not value
            elif isinstance(value, dict):
                other = {"depth": 2}
            else:
                other = others.get(value) or type(value)(value / 2) or 1
            keys.append(base.with_settings({f"{section}.{name}": other} | needs.get(name, {})).key)
    assert len(set(keys)) == len(keys)


@pytest.fixture
def own_optimiser(project):
    (project.folder / "mine.py").write_text(
        "import torch\n"
        'def sgd(parameters, learning_rate, weight_decay, slowGain=0, Filter="None"):\n'
        "    return torch.optim.SGD(parameters, learning_rate, weight_decay=weight_decay)\n"
    )
    return {"training__optimiser": "mine.py:sgd", "training__options__Filter": "EMA"}


def test_an_optimisers_options_are_scanned_and_stored_in_their_own_case(project, own_optimiser):
    path = project.sweep(scan__training__options__slowGain=[2, 5], **own_optimiser)
    asked = sweep.load(str(path))
    assert [entry.condition.training.options for entry in asked.entries] == [
        {"Filter": "EMA", "slowGain": gain} for gain in (2, 5)
    ]
    assert asked.entries[0].label.endswith("training.options.slowGain=2")
    assert len({entry.condition.key for entry in asked.entries}) == 2
    user_files.store(project.root, [entry.condition for entry in asked.entries])
    archive.store(project.root, asked)
    assert sweep.load(str(project.root / "tiny" / layout.SWEEP_FILE)).entries == asked.entries


def test_a_variant_with_a_built_in_optimiser_inherits_no_options(project, own_optimiser):
    path = project.sweep(variants__plain__training__optimiser="adamw", **own_optimiser)
    assert sweep.load(str(path)).entries[0].condition.key == tiny_condition(**DEFAULTS).key


def test_narrowed_submissions_add_up_but_never_across_settings(project):
    first = sweep.load(str(project.sweep(primes=[7, 11])), {"primes": [7]})
    second = sweep.load(str(project.sweep(primes=[7, 11])), {"seeds": 2})
    merged = extended(first, second).entries
    assert [(entry.condition.p, entry.seeds) for entry in merged] == [(7, 2), (11, 2)]
    changed = sweep.load(str(project.sweep(model__layers=2)), {"primes": [11]})
    assert extended(first, changed) == changed


def test_a_scan_sizes_and_fractions_of_each_size(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        '[fractions]\n9 = [0.5, 0.6]\n12 = [0.4]\n[scan]\n"model.width" = [16, 8]\n'
        "training.learning_rate = [1e-3]\n"
    )
    assert [entry.label for entry in sweep.load(str(path)).entries] == [
        f"add {point} model.width={width} training.learning_rate=0.001"
        for width in (8, 16)
        for point in ("p=9 f=0.5", "p=9 f=0.6", "p=12 f=0.4")
    ]
    assert len(sweep.load(str(path), {"sizes": [12]}).entries) == 2
    assert len(sweep.load(str(path), {"fractions": [0.3]}).entries) == 4
    with pytest.raises(UserError, match="no list for the size 7"):
        sweep.load(str(path), {"primes": [7]})
    with pytest.raises(UserError, match="div needs a prime"):
        sweep.load(str(path), {"operations": ["div"]})


def test_settings_that_change_nothing_make_no_new_condition(project):
    def key(**changes):
        path = project.sweep(model__kind="Quadratic", training__sampling="full", **changes)
        return sweep.load(str(path)).entries[0].condition.key

    assert key() == key(model__layers=3, training__batch_size=99) != key(model__width=10)


def test_each_size_may_train_for_its_own_steps_and_flags_keep_them(project):
    def steps(loaded):
        return [(e.condition.p, e.condition.training.max_steps) for e in loaded.entries]

    (path := project.folder / "mine.toml").write_text(
        "primes = [7, 11]\nfractions = [0.5]\n[training.max_steps]\n7 = 100\n11 = 300\n"
    )
    whole = sweep.load(str(path))
    assert steps(whole) == [(7, 100), (11, 300)]
    assert steps(narrowed(whole, {"primes": [5, 11, 13]})) == [(5, 100), (11, 300), (13, 300)]
    assert steps(extended(whole, sweep.load(str(path), {"primes": [7]}))) == steps(whole)
    with pytest.raises(UserError, match="no number for the size 13"):
        sweep.load(str(path), {"primes": [13]})
