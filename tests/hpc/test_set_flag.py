"""The flags --set and --name of hpc.submit."""

import pytest
from helpers import snapshot
from simulated_campaign import ON_CPUS, User

from hpc.sweeps import campaign_record, set_flag, sweep
from observables.store import manifest
from observables.support.errors import UserError

ON_SLURM = ("--partition", "a100", *ON_CPUS)
ONE_CELL = ("--primes", 19, "--fractions", 0.5)


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


def load(source, *texts):
    return sweep.load(str(source), {}, set_flag.parse(texts))


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        ("training.learning_rate=1e-3", {"training__learning_rate": 1e-3}),
        ("Training.Betas = [0.9,0.98]", {"training__betas": [0.9, 0.98]}),
        ("model.final_norm=False", {"model__final_norm": False}),
        ("model={activation='relu'}", {"model__activation": "relu"}),
        ("training.max_steps={7=50}", {"training__max_steps": 50}),
        ("weight_decays=[.1,1]", {"weight_decays": [0.1, 1.0]}),
        ("operations=[add,sub]", {"operations": ["add", "sub"]}),
        ("keep=logs", {"keep": "logs"}),
        ("sizes=[11]", {"primes": [11]}),
        ('scan."model.width"=[8,16]', {"scan__model__width": [8, 16]}),
        ("name=other", {"name": "other"}),
    ],
)
def test_it_gives_what_the_same_edit_of_the_file_gives(project, text, edit):
    assert load(project.sweep(), text) == load(project.sweep(**edit))


def test_it_wins_over_variants_and_the_scan(project):
    path = project.sweep(
        variants__a__model__width=32,
        variants__b__weight_decays=[0.5, 2],
        scan__model__width=[8, 16],
        scan__model__init_scale=[1, 2],
    )
    entries = load(path, "model.width=12", "model.width=24", "weight_decays=[1]").entries
    assert [(e.variant, e.condition.model.width, e.scan) for e in entries] == [
        (variant, 24, {"model.init_scale": scale}) for variant in "ab" for scale in (1, 2)
    ]


def test_an_option_keeps_its_letter_case_and_its_neighbours():
    document = {
        "model": {"options": {"gain": 1}},
        "variants": {"Deep": {"model": {"options": {"nLayers": 9, "gain": 2}}}},
        "scan": {"model": {"options": {"nLayers": [1, 2]}}},
    }
    changes = set_flag.parse(["MODEL.Options.nLayers=3", "model.kind=My.py:Net"])
    assert changes.applied_to(document) == {
        "model": {"options": {"gain": 1, "nLayers": 3}, "kind": "My.py:Net"},
        "variants": {"Deep": {"model": {"options": {"nLayers": 3, "gain": 2}}}},
        "scan": {},
    }


def test_words_may_have_any_letter_case_in_a_value_too(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text("primes = [7]\nfractions = [0.6]")
    typed = ("keep=Logs", "operations=[MUL]", 'model={Kind="MLP"}', "training.sampling=Full")
    assert load(path, *typed) == load(path, *map(str.lower, typed))


def test_one_list_of_fractions_keeps_the_sizes_that_their_table_gave(tmp_path):
    (path := tmp_path / "a.toml").write_text("[fractions]\n53 = [0.3]\n97 = [0.2]")
    assert [e.label for e in load(path, "fractions=[0.5]").entries] == [
        "add p=53 f=0.5",
        "add p=97 f=0.5",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds", "write KEY=VALUE"),
        ("seeds=", "write KEY=VALUE"),
        ("model..width=8", "is no key"),
        ("learning_rate=1", "write training.learning_rate"),
        ("training.lr=1", "small with --set: .*unknown key 'lr'"),
        ("optimizer.lr=1", "unknown key 'optimizer'"),
        ("training.betas=[0.9,", "not TOML"),
        ("model.width=wide", "valid integer"),
        ("model.width=30", "multiple of heads"),
        ("model.width.19=8", "set model.width itself"),
        ("name=../up", "unsafe"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(UserError, match=message):
        load("small", text)


def test_a_changed_preset_is_not_the_preset_and_replaces_no_other_sweep_unasked(user):
    def submit(*arguments):
        user.run("submit", "small", *ONE_CELL, *ON_SLURM, *arguments)
        return manifest.read(user.root, "small")

    changed = submit("--set", "training.learning_rate=0.1")
    assert changed.is_preset is False
    assert submit("--set", "training.learning_rate=0.1") == submit() == changed
    before = snapshot(user.root)
    with pytest.raises(UserError, match="--name small to replace it"):
        submit("--set", "training.learning_rate=0.2")
    assert snapshot(user.root) == before
    assert submit("--set", "training.learning_rate=0.2", "--name", "other") == changed
    assert manifest.read(user.root, "other").entries[0].condition.training.learning_rate == 0.2
    restored = submit("--name", "small")
    assert (restored.is_preset, restored.entries[0].condition.training.learning_rate) == (
        True,
        5e-3,
    )


def test_a_submitted_sweep_takes_another_name_but_no_other_setting(user):
    user.run("submit", user.project.sweep(), *ON_SLURM)
    user.run("submit", "tiny", "--name", "copy", *ON_SLURM)
    assert manifest.read(user.root, "copy").entries == manifest.read(user.root, "tiny").entries
    assert len(manifest.select(user.root, [])) == 2
    with pytest.raises(UserError, match="Give the file or the preset"):
        user.run("submit", "tiny", "--set", "seeds=9")
    with pytest.raises(UserError, match="cannot share one name"):
        user.run("submit", "small", "demo", "--name", "both")


def test_a_campaign_and_its_dry_run_take_both_flags(user, capsys):
    flags = ("--set", "model.width=16", "--name", "wide", "--local", *ON_CPUS)
    user.submit(user.project.sweep(), 10, *flags, "--dry-run")
    assert "wide is a campaign" in capsys.readouterr().out
    assert not user.root.exists()
    user.submit(user.project.sweep(), 10, *flags)
    assert campaign_record.read(user.root, "wide").asked[0].condition.model.width == 16
    assert user.seeds("wide")["settings"].str.contains('"model.width":16').all()
