import numpy as np
import pytest
import torch
from helpers import tiny_condition
from hypothesis import given
from hypothesis import strategies as st

from model import task
from model.batches import Batches
from observables.experiment.condition import Condition


@pytest.mark.parametrize(
    ("operation", "answer"),
    [("add", lambda a, b: a + b), ("sub", lambda a, b: a - b), ("mul", lambda a, b: a * b)],
)
def test_every_pair_appears_once_with_its_label(operation, answer):
    rows = task.examples(Condition(operation, 11, 0.5)).tolist()
    assert sorted(rows) == [[a, b, answer(a, b) % 11] for a in range(11) for b in range(11)]
    assert rows != sorted(rows)


def test_division_undoes_multiplication_and_leaves_out_zero():
    a, b, label = task.examples(Condition("div", 11, 0.5)).T
    assert sorted(zip(a, b, strict=True)) == [(x, y) for x in range(11) for y in range(1, 11)]
    assert np.array_equal(label * b % 11, a)


def test_only_the_data_seed_changes_the_shuffle():
    rows = task.examples(tiny_condition())
    assert np.array_equal(rows, task.examples(tiny_condition(fraction=0.3)))
    assert not np.array_equal(rows, task.examples(tiny_condition(data__seed=1)))


def test_a_split_per_seed_differs_by_seed_and_by_data_seed_but_not_by_fraction():
    def order(seed, **changes):
        return task.split_order(tiny_condition(data__split="per-seed", **changes), seed).tolist()

    assert sorted(order(0)) == list(range(49))
    assert order(0) == order(0, fraction=0.3)
    assert order(1) != order(0) != order(0, data__seed=1)


@pytest.mark.parametrize(
    ("p", "fraction", "sizes"),
    [(53, 0.5, (1404, 1053, 352)), (149, 0.46, (10212, 7600, 4389)), (5, 0.6, (15, 7, 3))],
)
def test_split_sizes(p, fraction, sizes):
    assert Condition("add", p, fraction).split_sizes == sizes


@given(st.sampled_from(["replacement", "epochs"]), st.integers(2, 40), st.integers(1, 19))
def test_batches_do_not_depend_on_where_drawing_was_interrupted(sampling, size, cut):
    condition = tiny_condition(training__sampling=sampling, training__batch_size=size)
    parts = [task.batch_indices(condition, 3, *span) for span in ((0, cut), (cut, 20))]
    assert np.array_equal(np.vstack(parts), task.batch_indices(condition, 3, 0, 20))


@given(st.sampled_from(["replacement", "epochs"]), st.integers(2, 70), st.integers(1, 19))
def test_the_device_draws_the_same_batches(sampling, size, cut):
    condition = tiny_condition(training__sampling=sampling, training__batch_size=size)
    batches = Batches(condition, [3, 0], torch.device("cpu"))
    drawn = torch.cat([batches.indices(0, cut), batches.indices(cut, 20)])
    for column, seed in enumerate([3, 0]):
        assert np.array_equal(drawn[:, column], task.batch_indices(condition, seed, 0, 20))


def test_batches_are_uniform_over_the_training_set_and_differ_by_seed():
    drawn = task.batch_indices(tiny_condition(), 0, 0, 2000)
    assert np.allclose(np.bincount(drawn.ravel()), np.full(29, drawn.size / 29), rtol=0.12)
    assert not np.array_equal(drawn, task.batch_indices(tiny_condition(), 1, 0, 2000))


def test_an_epoch_visits_every_pair_once():
    drawn = task.batch_indices(tiny_condition(training__sampling="epochs"), 0, 0, 4).ravel()
    assert sorted(drawn[:29]) == sorted(drawn[29:58]) == list(range(29))
