"""Binomial regression, which finds a threshold's midpoint and width from yes-or-no outcomes.

Each size is fitted through all its controls. The chance of a yes is

    floor + (ceiling − floor) · G(a + b · x),

where x is the control or its logarithm, and G is the inverse of a link function (McCullagh and
Nelder, 1989). The value of G, from 0 to 1, is called the rise. The floor and 1 − ceiling are lapse
rates: the shares of outcomes that go the wrong way however far the control is from the threshold.
All sizes share one link function and one choice of x, the likeliest of a few.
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
"""No fitted chance is nearer than this to 0 or 1."""
_TAIL = 0.002
"""A control at which the rise is this near to 0 or 1 lies in a tail of the curve."""
_CLEAR_GAIN = 5
"""The gain in log-likelihood by which one model clearly beats another: about 3 standard errors."""
_LEAST_GAIN = 3
"""The gain over a constant that shows a threshold. With 0, 2 and 4 yeses of 4, it is nearly 5."""
_MOST_NOISE = 0.05
"""A mean of measurements, unlike a share of outcomes, counts as 0 or 1 when it is this near."""
_LEAST_LAPSE, _MOST_LAPSE = 0.02, 0.3
"""A lapse rate below the first is ignored, and one above the second is capped."""


class LinkFunction(NamedTuple):
    """A link function, given by the distribution whose CDF is its inverse."""

    name: str
    cdf: Callable[[np.ndarray], np.ndarray]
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
    """The form of the curve that all sizes share: a link function and the control's scale."""

    link: int = 0
    """An index into `_LINKS`."""
    in_logarithm: bool = False
    """Whether the curve is a function of the control's logarithm."""

    @property
    def name(self) -> str:
        return _LINKS[self.link].name + (" in the logarithm" if self.in_logarithm else "")


class Parameters(NamedTuple):
    """The two fitted parameters of a curve, with one element for each row of shares.

    Both are measured along `_Model.axis`. The centre is where the rise is a half, and the width
    runs from a rise of a quarter to one of three quarters.
    """

    centre: np.ndarray
    log_width: np.ndarray


@dataclass(frozen=True)
class _Model:
    """The regression for one size: all that is fixed while the centre and the width are fitted."""

    controls: np.ndarray
    counts: np.ndarray
    """The number of outcomes at each control. It is 0 at a control that the fit leaves out."""
    direction: float
    """1 if the share of yeses grows with the control, and −1 if it falls."""
    shape: Shape = Shape()
    floor: float = _EDGE
    ceiling: float = 1 - _EDGE

    def axis(self, controls: np.ndarray) -> np.ndarray:
        return np.log(controls) if self.shape.in_logarithm else controls

    def quartiles(self, parameters: Parameters) -> np.ndarray:
        """Return the controls at which the rise is 1/4, 1/2 and 3/4, as [row, 3]."""
        low, middle, high = z = _LINKS[self.shape.link].quartiles
        offsets = self.direction * (z - middle) / (high - low)
        on_axis = parameters.centre[:, None] + np.exp(parameters.log_width)[:, None] * offsets
        return np.exp(on_axis.clip(-300, 300)) if self.shape.in_logarithm else on_axis

    def rise(self, parameters: Parameters, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rise as [row, control], and its derivatives by centre and log width."""
        link = _LINKS[self.shape.link]
        low, middle, high = link.quartiles
        steepness = self.direction * (high - low) / np.exp(parameters.log_width)[:, None]
        offset = steepness * (self.axis(controls) - parameters.centre[:, None])
        z = (middle + offset).clip(-30, 30)
        return link.cdf(z), -link.density(z) * np.array(np.broadcast_arrays(steepness, offset))

    def chances(self, rise: np.ndarray) -> np.ndarray:
        return self.floor + (self.ceiling - self.floor) * rise

    def log_likelihood(self, shares: np.ndarray, parameters: Parameters) -> float:
        rise, _ = self.rise(parameters, self.controls)
        (chances,) = self.chances(rise)
        return _log_likelihood(shares, self.counts, chances)

    def score(self, shares: np.ndarray, at: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return one step of Fisher scoring for each row of `shares`, and the fit's covariance.

        Both are for the centre, in units of the width, and for the log width. Each control gets
        half its leverage as both a yes and a no (Firth, 1993). That keeps the width above zero
        where the yeses and the noes do not overlap.
        """
        rise, slopes = self.rise(at, self.controls)
        chances = self.chances(rise)
        slopes[0] *= np.exp(at.log_width)[:, None]
        slopes = np.moveaxis(slopes, 0, -1) * (self.ceiling - self.floor)
        weighted = slopes / (chances * (1 - chances))[..., None]
        information = (weighted * self.counts[:, None]).mT @ slopes
        covariance = np.linalg.inv(information + 0.01 * np.eye(2))
        leverage = self.counts * (slopes @ covariance * weighted).sum(axis=-1)
        residuals = self.counts * (shares - chances) + leverage * (0.5 - chances)
        return (covariance @ (weighted.mT @ residuals[..., None]))[..., 0], covariance

    def fit(self, shares: np.ndarray, start: Parameters) -> Parameters:
        """Fit one row of `shares` by damped steps of Fisher scoring."""
        x, (centre, log_width) = self.axis(self.controls), start
        span = np.ptp(x)
        for _ in range(_MOST_ITERATIONS):
            update, _ = self.score(shares, Parameters(centre, log_width))
            update = 0.8 * update / max(1, 2 * np.abs(update).max())
            centre = (centre + np.exp(log_width) * update[:, 0]).clip(
                x.min() - span, x.max() + span
            )
            log_width = (log_width + update[:, 1]).clip(
                np.log(np.diff(x).min() / 8), np.log(span) + 2
            )
            if np.abs(update).max() < 1e-3:
                break
        return Parameters(centre, log_width)


@dataclass(frozen=True)
class Sigmoid:
    """The fitted threshold of one size."""

    curve: Curve
    """The outcomes that were fitted. Its mean is the share of yeses at each control."""
    midpoint: Resampled
    width: Resampled
    """The distance in the control from a quarter of the rise to three quarters."""
    is_resolved: bool
    """Whether the yeses and the noes overlap. If not, the width is only an upper bound."""
    model: _Model
    parameters: Parameters

    def predict(self, controls: np.ndarray) -> np.ndarray:
        """Return the fitted chance of a yes at each of these controls."""
        rise, _ = self.model.rise(self.parameters, controls)
        (chances,) = self.model.chances(rise)
        return chances


class _Candidate(NamedTuple):
    """One model fitted to one size's data, without resamples, for comparison with other models."""

    curve: Curve
    model: _Model
    parameters: Parameters

    @classmethod
    def of(cls, curve: Curve, model: _Model, start: Parameters) -> "_Candidate":
        return cls(curve, model, model.fit(curve.mean.rows[:1], start))

    @property
    def log_likelihood(self) -> float:
        return self.model.log_likelihood(self.curve.mean.value, self.parameters)

    @property
    def rise(self) -> np.ndarray:
        (rise,), _ = self.model.rise(self.parameters, self.curve.controls)
        return rise

    def reshaped(self, shape: Shape) -> "_Candidate":
        """Refit in another shape.

        This candidate must have the default shape, and its midpoint must be inside the grid.
        """
        centre, log_width = self.parameters
        start = (
            Parameters(np.log(centre), log_width - np.log(centre))
            if shape.in_logarithm
            else self.parameters
        )
        return _Candidate.of(self.curve, dataclasses.replace(self.model, shape=shape), start)

    def is_inside(self) -> bool:
        """Return whether the midpoint lies within the sampled controls."""
        ((_, midpoint, _),) = self.model.quartiles(self.parameters)
        return bool(self.curve.controls.min() <= midpoint <= self.curve.controls.max())


def fit(curves: list[Curve], shape: Shape | None = None) -> list[Sigmoid]:
    """Fit a sigmoid to each size whose share of yeses clearly passes a half inside the grid.

    The other sizes are left out of the result. Unless `shape` is given, the one with the highest
    likelihood over all the fitted sizes is used.
    """
    initial = [candidate for curve in curves if (candidate := _initial_candidate(curve))]
    shapes = [shape] if shape else _shapes([candidate.curve for candidate in initial])
    by_shape = ([candidate.reshaped(each) for candidate in initial] for each in shapes)
    best = max(by_shape, key=lambda candidates: sum(each.log_likelihood for each in candidates))
    return [_with_errors(candidate, number) for number, candidate in enumerate(best)]


def _shapes(curves: list[Curve]) -> list[Shape]:
    scales = (False, True) if all(curve.controls.min() > 0 for curve in curves) else (False,)
    return [Shape(link, scale) for link in range(len(_LINKS)) for scale in scales]


def _log_likelihood(shares: np.ndarray, counts: np.ndarray, chances: np.ndarray | float) -> float:
    return float(counts @ (special.xlogy(shares, chances) + special.xlogy(1 - shares, 1 - chances)))


def _initial_candidate(curve: Curve) -> _Candidate | None:
    """Fit one size in the default shape, with lapse rates if they clearly improve the fit.

    Returns None unless the midpoint is inside the grid and the curve clearly beats a constant.
    """
    x, shares, counts = curve.controls, curve.mean.value, curve.counts
    if not shares.min() < 0.5 < shares.max():
        return None
    # It starts at the cut between two controls that gets the most outcomes right.
    excess = counts * (2 * shares - 1)
    right_less_wrong = excess.sum() - 2 * excess.cumsum()[:-1]
    cut = np.abs(right_less_wrong).argmax()
    model = _Model(x, counts, 1 if right_less_wrong[cut] >= 0 else -1)
    narrow = Parameters(np.array([x[cut : cut + 2].mean()]), np.log(np.diff(x[cut : cut + 2])))
    candidate = _Candidate.of(curve, model, Parameters(narrow.centre, np.log([np.ptp(x) / 4])))
    lapsing, log_likelihood = _with_lapses(_Candidate.of(curve, _near(model, cut), narrow))
    # A skewed curve's long tail must not pass for lapses.
    rivals = (candidate.reshaped(shape) for shape in _shapes([curve]) if candidate.is_inside())
    if all(
        log_likelihood > each.log_likelihood + _CLEAR_GAIN
        for each in itertools.chain([candidate], rivals)
    ):
        candidate = lapsing
    counts = candidate.model.counts
    flat = _log_likelihood(shares, counts, _pooled_share(shares, counts))
    return (
        candidate
        if candidate.is_inside() and candidate.log_likelihood > flat + _LEAST_GAIN
        else None
    )


def _near(model: _Model, cut: int) -> _Model:
    """Return the model with only the third of the controls around the cut, at least two a side."""
    distance = np.abs(np.arange(len(model.controls)) - cut - 0.5)
    counts = np.where(distance < max(2, len(distance) / 6), model.counts, 0)
    return dataclasses.replace(model, counts=counts)


def _with_lapses(candidate: _Candidate) -> tuple[_Candidate, float]:
    """Refit with lapse rates, and return the new candidate and its log-likelihood.

    Some seeds fail however easy the learning task is, and they must not pass for a wider threshold.
    Each tail's lapse rate is therefore measured at its controls nearest to the centre. Its further
    controls are left out of the fit if they lapse more often. They enter the log-likelihood at
    their own pooled share, so that it is comparable with that of a fit to all the controls.
    """
    curve, shares = candidate.curve, candidate.curve.mean.value
    for _ in range(3):
        distance = np.abs(curve.controls - candidate.parameters.centre)
        counts, lapses, set_aside = curve.counts.copy(), [], 0.0
        for wrong, beyond in (
            (shares, candidate.rise < _TAIL),
            (1 - shares, candidate.rise > 1 - _TAIL),
        ):
            indices = np.flatnonzero(beyond)[np.argsort(distance[beyond])]
            near, far = np.split(indices, [max(2, len(indices) // 3)])
            lapse = _pooled_share(wrong[near], counts[near])
            lapses.append(min(lapse, _MOST_LAPSE) if lapse > _LEAST_LAPSE else _EDGE)
            if (far_lapse := _pooled_share(wrong[far], counts[far])) > _LEAST_LAPSE + lapse:
                set_aside += _log_likelihood(wrong[far], counts[far], far_lapse)
                counts[far] = 0
        floor, ceiling = lapses[0], 1 - lapses[1]
        model = dataclasses.replace(candidate.model, counts=counts, floor=floor, ceiling=ceiling)
        candidate = _Candidate.of(curve, model, candidate.parameters)
    return candidate, candidate.log_likelihood + set_aside


def _pooled_share(shares: np.ndarray, counts: np.ndarray) -> float:
    return float(shares @ counts / max(1, counts.sum()))


def _with_errors(candidate: _Candidate, number: int) -> Sigmoid:
    """Return the sigmoid with its uncertainty.

    Each resample is one step of scoring away from the fit (Davidson and MacKinnon, 1999). The
    bootstrap includes the effect of seeds that cells share. Where its standard error is below
    the binomial one, Gaussian noise makes up the difference. `number` seeds that noise.
    """
    curve, model = candidate.curve, candidate.model
    steps, (covariance,) = model.score(curve.mean.rows, candidate.parameters)
    units = np.array([np.exp(candidate.parameters.log_width.item()), 1])
    rows = np.hstack(candidate.parameters) + (steps - steps[0]) * units
    parameters, (centre_error, width_error) = (
        Parameters(*rows.T),
        units * np.diag(covariance) ** 0.5,
    )
    if not (is_resolved := _overlaps(candidate)):
        x = model.axis(curve.controls)
        right = np.searchsorted(x, candidate.parameters.centre.item()).clip(1, len(x) - 1)
        centre_error = max(centre_error, (x[right] - x[right - 1]) / 4)
    random = np.random.default_rng(number)

    def topped_up(rows: np.ndarray, error: float) -> np.ndarray:
        missing = max(0, error**2 - Resampled(rows).error ** 2) ** 0.5
        return rows + np.r_[0, random.normal(0, missing, len(rows) - 1)]

    parameters = Parameters(
        topped_up(parameters.centre, centre_error), topped_up(parameters.log_width, width_error)
    )
    widest = np.log(np.ptp(model.axis(curve.controls))) + 2
    parameters = parameters._replace(log_width=parameters.log_width.clip(max=widest))
    low, midpoint, high = Resampled(model.quartiles(parameters))
    return Sigmoid(curve, midpoint, abs(high - low), is_resolved, model, candidate.parameters)


def _overlaps(candidate: _Candidate) -> bool:
    """Return whether some no lies further along the rise than some yes.

    If not, the outcomes are separated, and give no lower bound on the width. Where lapse rates are
    fitted, the tails do not count.
    """
    along, shares = candidate.model.direction * candidate.curve.controls, candidate.curve.mean.value
    inside = candidate.model.counts > 0
    if candidate.model.floor > _EDGE or candidate.model.ceiling < 1 - _EDGE:
        inside &= np.abs(candidate.rise - 0.5) < 0.5 - _TAIL
    is_counted = all(np.isin(cell.values, (0, 1)).all() for cell in candidate.curve.series.cells)
    edge = _EDGE if is_counted else _MOST_NOISE
    yeses, noes = along[inside & (shares > edge)], along[inside & (shares < 1 - edge)]
    return bool(noes.max(initial=-np.inf) > yeses.min(initial=np.inf))
