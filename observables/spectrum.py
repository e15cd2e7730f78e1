"""The spectrum of the representations' covariance on the probe set, and its summaries.

A spectrum lies along an array's last axis, with the largest eigenvalue first.
"""

import numpy as np


def normalised_spectrum(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Return the eigenvalues, each plus `ridge`, as masses q1 >= q2 >= ... that sum to 1.

    A matrix that is not finite gives NaN.
    """
    finite = np.isfinite(covariance).all(axis=(-2, -1))
    masses = np.full(covariance.shape[:-1], np.nan)
    # Rounding can leave a null direction slightly negative.
    values = np.linalg.eigvalsh(covariance[finite])[..., ::-1].clip(min=0) + ridge
    masses[finite] = values / values.sum(axis=-1, keepdims=True)
    return masses


def head_tail_contrast(masses: np.ndarray, head: int = 5, eps: float = 1e-10) -> np.ndarray:
    """Compute the head–tail contrast (HTC), which is the paper's order parameter.

    HTC = ln((q_1 + ... + q_head + eps) / (q_(head+1) + ... + eps)).

    Args:
        masses: Spectra along the last axis, each sorted from the largest mass down and summing to
            1, as in `Trajectories.values["spectrum"]`.
        head: How many of the largest masses form the head. The rest form the tail.
        eps: A small number that keeps the ratio finite when the tail is zero.

    Returns:
        The contrast of each spectrum, in the shape of `masses` without its last axis. A spectrum
        that holds NaN gives NaN.
    """
    masses = np.asarray(masses, dtype=float)
    return np.log((masses[..., :head].sum(axis=-1) + eps) / (masses[..., head:].sum(axis=-1) + eps))


def spectral_summaries(masses: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the other observables of the spectrum, which the report compares with HTC."""
    masses = np.asarray(masses, dtype=float)
    entropy = -(masses * np.log(np.where(masses > 0, masses, 1))).sum(axis=-1)
    return {
        "spectral_entropy": entropy,
        "effective_rank": np.exp(entropy),
        "participation_ratio": 1 / np.square(masses).sum(axis=-1),
        "top_mass": masses[..., 0],
    }
