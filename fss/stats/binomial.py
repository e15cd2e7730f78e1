"""The midpoint and width of a threshold, from yes-or-no outcomes along a control.

Each size gets a binomial regression through all its controls. The sizes share the curve's shape,
which is the likeliest of a few.
"""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from fss.stats.curves import Curve
from fss.stats.resampled import Resampled

_MOST_ITERATIONS = 60
_EDGE = 1e-6
"""No chance is nearer than this to 0 or 1."""
_TAIL = 0.002
"""Controls at which the curve is this near to its ends are outside the rise."""
_CLEAR_GAIN = 5
"""In log-likelihood: about three standard errors."""
_LEAST_LAPSE, _MOST_LAPSE = 0.02, 0.3


class LinkFunction(NamedTuple):
    name: str
    share: Callable[[np.ndarray], np.ndarray]
    density: Callable[[np.ndarray], np.ndarray]
    quartiles: np.ndarray


_QUARTERS = np.array([0.25, 0.5, 0.75])
_GUMBEL = -np.log(-np.log(_QUARTERS))
_LOGISTIC = LinkFunction(
    "logistic",
    special.expit,
    lambda z: special.expit(z) * special.expit(-z),
    special.logit(_QUARTERS),
)
_LINKS = (
    _LOGISTIC,
    LinkFunction(
        "normal",
        special.ndtr,
        lambda z: np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
        special.ndtri(_QUARTERS),
    ),
    LinkFunction(
        "Gumbel", lambda z: np.exp(-np.exp(-z)), lambda z: np.exp(-z - np.exp(-z)), _GUMBEL
    ),
    LinkFunction(
        "Gompertz", lambda z: -np.expm1(-np.exp(z)), lambda z: np.exp(z - np.exp(z)), -_GUMBEL[::-1]
    ),
)


class Shape(NamedTuple):
    link: int = 0
    """Its place in `_LINKS`."""
    in_logarithm: bool = False
    """Whether it is a function of the control's logarithm."""

    @property
    def name(self) -> str:
        return _LINKS[self.link].name + (" in the logarithm" if self.in_logarithm else "")


class Place(NamedTuple):
    """Along the shape's own axis, with a row for each set of shares."""

    centre: np.ndarray
    log_width: np.ndarray


@dataclass(frozen=True)
class _Model:
    """One size's curve, less its place."""

    controls: np.ndarray
    counts: np.ndarray
    direction: float
    shape: Shape = Shape()
    floor: float = _EDGE
    ceiling: float = 1 - _EDGE

    def axis(self, controls: np.ndarray) -> np.ndarray:
        return np.log(controls) if self.shape.in_logarithm else controls

    def quartiles(self, place: Place) -> np.ndarray:
        """[row, 3]: the controls at a quarter, half and three quarters of the rise."""
        low, middle, high = z = _LINKS[self.shape.link].quartiles
        offsets = self.direction * (z - middle) / (high - low)
        found = place.centre[:, None] + np.exp(place.log_width)[:, None] * offsets
        return np.exp(found.clip(-300, 300)) if self.shape.in_logarithm else found

    def rise(self, place: Place, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of the rise that is behind each control, and its derivatives by the place."""
        link = _LINKS[self.shape.link]
        low, middle, high = link.quartiles
        steepness = self.direction * (high - low) / np.exp(place.log_width)[:, None]
        offset = steepness * (self.axis(controls) - place.centre[:, None])
        z = (middle + offset).clip(-30, 30)
        return link.share(z), -link.density(z) * np.array(np.broadcast_arrays(steepness, offset))

    def chances(self, rise: np.ndarray) -> np.ndarray:
        return self.floor + (self.ceiling - self.floor) * rise

    def likelihood(self, shares: np.ndarray, place: Place) -> float:
        rise, _ = self.rise(place, self.controls)
        (chances,) = self.chances(rise)
        return _likelihood(shares, self.counts, chances)

    def fit(self, shares: np.ndarray, start: Place) -> tuple[Place, Place]:
        """Each row's place and its binomial errors, by Fisher's scoring.

        A control gets half its leverage as both a yes and a no (Firth, 1993), which keeps the
        width above zero where the outcomes do not overlap.
        """
        x = self.axis(self.controls)
        span = np.ptp(x)
        centre, log_width = (np.broadcast_to(each, len(shares)) for each in start)
        for _ in range(_MOST_ITERATIONS):
            rise, slopes = self.rise(Place(centre, log_width), self.controls)
            chances, width = self.chances(rise), np.exp(log_width)
            # The centre moves in units of the width.
            slopes[0] *= width[:, None]
            slopes = np.moveaxis(slopes, 0, -1) * (self.ceiling - self.floor)
            weighted = slopes / (chances * (1 - chances))[..., None]
            information = (weighted * self.counts[:, None]).mT @ slopes
            covariance = np.linalg.inv(information + 0.01 * np.eye(2))
            leverage = self.counts * (slopes @ covariance * weighted).sum(axis=-1)
            residuals = self.counts * (shares - chances) + leverage * (0.5 - chances)
            step = (covariance @ (weighted.mT @ residuals[..., None]))[..., 0]
            step = 0.8 * step / np.maximum(1, 2 * np.abs(step).max(axis=1, keepdims=True))
            centre = (centre + width * step[:, 0]).clip(x.min() - span, x.max() + span)
            log_width = (log_width + step[:, 1]).clip(
                np.log(np.diff(x).min() / 8), np.log(span) + 2
            )
            if np.quantile(np.abs(step), 0.98) < 1e-3:
                break
        errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        return Place(centre, log_width), Place(width * errors[:, 0], errors[:, 1])


@dataclass(frozen=True)
class Sigmoid:
    curve: Curve
    midpoint: Resampled
    width: Resampled
    """From a quarter of the rise to three quarters."""
    is_resolved: bool
    """Whether the yeses and the noes overlap. If not, the width is only an upper bound."""
    model: _Model
    place: Place

    def predict(self, controls: np.ndarray) -> np.ndarray:
        rise, _ = self.model.rise(self.place, controls)
        (chances,) = self.model.chances(rise)
        return chances


class _Trial(NamedTuple):
    curve: Curve
    model: _Model
    place: Place

    @classmethod
    def of(cls, curve: Curve, model: _Model, start: Place) -> "_Trial":
        place, _ = model.fit(curve.mean.rows[:1], start)
        return cls(curve, model, place)

    @property
    def likelihood(self) -> float:
        return self.model.likelihood(self.curve.mean.value, self.place)

    @property
    def rise(self) -> np.ndarray:
        (rise,), _ = self.model.rise(self.place, self.curve.controls)
        return rise

    def reshaped(self, shape: Shape) -> "_Trial":
        """For a trial in the plain shape, whose midpoint is inside the grid."""
        centre, log_width = self.place
        start = (
            Place(np.log(centre), log_width - np.log(centre)) if shape.in_logarithm else self.place
        )
        return _Trial.of(self.curve, dataclasses.replace(self.model, shape=shape), start)

    def is_inside(self) -> bool:
        ((_, midpoint, _),) = self.model.quartiles(self.place)
        return bool(self.curve.controls.min() <= midpoint <= self.curve.controls.max())


def fit(curves: list[Curve], shape: Shape | None = None) -> list[Sigmoid]:
    """Of the sizes whose share of yeses clearly passes a half inside the grid."""
    plain = [trial for curve in curves if (trial := _plain_trial(curve))]
    shapes = [shape] if shape else _shapes([trial.curve for trial in plain])
    candidates = ([trial.reshaped(each) for trial in plain] for each in shapes)
    best = max(candidates, key=lambda trials: sum(each.likelihood for each in trials))
    return [_with_errors(trial, number) for number, trial in enumerate(best)]


def _shapes(curves: list[Curve]) -> list[Shape]:
    scales = (False, True) if all(curve.controls.min() > 0 for curve in curves) else (False,)
    return [Shape(link, scale) for link in range(len(_LINKS)) for scale in scales]


def _likelihood(shares: np.ndarray, counts: np.ndarray, chances: np.ndarray | float) -> float:
    return float(counts @ (special.xlogy(shares, chances) + special.xlogy(1 - shares, 1 - chances)))


def _plain_trial(curve: Curve) -> _Trial | None:
    x, shares, counts = curve.controls, curve.mean.value, curve.counts
    if not shares.min() < 0.5 < shares.max():
        return None
    # It starts at the cut between two controls that gets the most outcomes right.
    excess = counts * (2 * shares - 1)
    right_less_wrong = excess.sum() - 2 * excess.cumsum()[:-1]
    cut = np.abs(right_less_wrong).argmax()
    model = _Model(x, counts, 1 if right_less_wrong[cut] >= 0 else -1)
    narrow = Place(np.array([x[cut : cut + 2].mean()]), np.log(np.diff(x[cut : cut + 2])))
    trial = _Trial.of(curve, model, Place(narrow.centre, np.log([np.ptp(x) / 4])))
    lapsing, likelihood = _with_lapses(_Trial.of(curve, _near(model, cut), narrow))
    # A skewed curve's long tail must not pass for lapses.
    rivals = (trial.reshaped(shape) for shape in _shapes([curve]) if trial.is_inside())
    if all(likelihood > each.likelihood + _CLEAR_GAIN for each in itertools.chain([trial], rivals)):
        trial = lapsing
    counts = trial.model.counts
    flat = _likelihood(shares, counts, _pooled(shares, counts))
    return trial if trial.is_inside() and trial.likelihood > flat + _CLEAR_GAIN else None


def _near(model: _Model, cut: int) -> _Model:
    """Blind to all but the third of the controls that lie around the cut."""
    distance = np.abs(np.arange(len(model.controls)) - cut - 0.5)
    counts = np.where(distance < max(2, len(distance) / 6), model.counts, 0)
    return dataclasses.replace(model, counts=counts)


def _with_lapses(trial: _Trial) -> tuple[_Trial, float]:
    """Some seeds fail however easy the task is. They must not pass for a wider threshold.

    So the curve rises only to the level of the nearest controls beyond it, and the others are set
    aside. Also returns the likelihood, with those others at their own share.
    """
    curve, shares = trial.curve, trial.curve.mean.value
    for _ in range(3):
        distance = np.abs(curve.controls - trial.place.centre)
        counts, lapses, aside = curve.counts.copy(), [], 0.0
        for wrong, beyond in ((shares, trial.rise < _TAIL), (1 - shares, trial.rise > 1 - _TAIL)):
            places = np.flatnonzero(beyond)[np.argsort(distance[beyond])]
            near, far = np.split(places, [max(2, len(places) // 3)])
            lapse = _pooled(wrong[near], counts[near])
            lapses.append(min(lapse, _MOST_LAPSE) if lapse > _LEAST_LAPSE else _EDGE)
            if (far_lapse := _pooled(wrong[far], counts[far])) > _LEAST_LAPSE + lapse:
                aside += _likelihood(wrong[far], counts[far], far_lapse)
                counts[far] = 0
        floor, ceiling = lapses[0], 1 - lapses[1]
        model = dataclasses.replace(trial.model, counts=counts, floor=floor, ceiling=ceiling)
        trial = _Trial.of(curve, model, trial.place)
    return trial, trial.likelihood + aside


def _pooled(shares: np.ndarray, counts: np.ndarray) -> float:
    return float(shares @ counts / max(1, counts.sum()))


def _with_errors(trial: _Trial, number: int) -> Sigmoid:
    """The bootstrap's errors hold what shared seeds add. They are raised to the binomial ones."""
    curve, model = trial.curve, trial.model
    place, errors = model.fit(curve.mean.rows, trial.place)
    centre_error, width_error = (Resampled(each).value for each in errors)
    if not (is_resolved := _overlaps(trial)):
        x = model.axis(curve.controls)
        right = np.searchsorted(x, trial.place.centre.item()).clip(1, len(x) - 1)
        centre_error = max(centre_error, (x[right] - x[right - 1]) / 4)
    random = np.random.default_rng(number)

    def topped_up(rows: np.ndarray, error: float) -> np.ndarray:
        missing = max(0, error**2 - Resampled(rows).error ** 2) ** 0.5
        return rows + np.r_[0, random.normal(0, missing, len(rows) - 1)]

    place = Place(topped_up(place.centre, centre_error), topped_up(place.log_width, width_error))
    low, midpoint, high = Resampled(model.quartiles(place))
    return Sigmoid(curve, midpoint, abs(high - low), is_resolved, model, trial.place)


def _overlaps(trial: _Trial) -> bool:
    """Whether, in the rise, some no lies further along than some yes."""
    along, shares = trial.model.direction * trial.curve.controls, trial.curve.mean.value
    inside = trial.model.counts > 0
    if trial.model.floor > _EDGE or trial.model.ceiling < 1 - _EDGE:
        inside &= np.abs(trial.rise - 0.5) < 0.5 - _TAIL
    yeses, noes = along[inside & (shares > _EDGE)], along[inside & (shares < 1 - _EDGE)]
    return bool(noes.max(initial=-np.inf) > yeses.min(initial=np.inf))
