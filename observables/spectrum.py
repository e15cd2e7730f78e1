"""The probe set's covariance spectrum, and the scalars derived from it. The last axis is rank."""

import numpy as np


def normalised_spectrum(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Eigenvalue masses q1 >= q2 >= ... summing to 1; NaN for a matrix that is not finite."""
    finite = np.isfinite(covariance).all(axis=(-2, -1))
    masses = np.full(covariance.shape[:-1], np.nan)
    # Rounding can leave a null direction slightly negative.
    values = np.linalg.eigvalsh(covariance[finite])[..., ::-1].clip(min=0) + ridge
    masses[finite] = values / values.sum(axis=-1, keepdims=True)
    return masses


def head_tail_contrast(masses: np.ndarray, head: int = 5, eps: float = 1e-10) -> np.ndarray:
    """HTC: the log ratio of the mass in the `head` largest eigenvalues to the rest."""
    masses = np.asarray(masses, dtype=float)
    return np.log((masses[..., :head].sum(axis=-1) + eps) / (masses[..., head:].sum(axis=-1) + eps))


def spectral_summaries(masses: np.ndarray) -> dict[str, np.ndarray]:
    """The spectral observables that are screened against HTC."""
    masses = np.asarray(masses, dtype=float)
    entropy = -(masses * np.log(np.where(masses > 0, masses, 1))).sum(axis=-1)
    return {
        "spectral_entropy": entropy,
        "effective_rank": np.exp(entropy),
        "participation_ratio": 1 / np.square(masses).sum(axis=-1),
        "top_mass": masses[..., 0],
    }
