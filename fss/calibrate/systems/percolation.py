"""Samplers of percolation, on lattices and in random graphs."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph


def _clusters(
    random: np.random.Generator,
    shape: tuple[int, ...],
    p: float,
    count: int,
    triangular: bool = False,
) -> np.ndarray:
    """Occupy sites with the chance p, and label the clusters as [sample, *shape]. Empty is 0."""
    neighbours = np.zeros([3] * (len(shape) + 1), bool)
    neighbours[1] = ndimage.generate_binary_structure(len(shape), 1)
    if triangular:
        neighbours[1, 0, 0] = neighbours[1, 2, 2] = True
    labels, _ = ndimage.label(random.random((count, *shape), np.float32) < p, neighbours)
    return labels


def _largest_share(labels: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return sizes[labels].reshape(len(labels), -1).max(axis=1) / labels[0].size


def largest_cluster(
    random: np.random.Generator, side: int, p: float, count: int, dimension: int = 2
) -> np.ndarray:
    """Sample the largest cluster's share of the sites. On the square lattice, p_c = 0.592746."""
    return _largest_share(_clusters(random, (side,) * dimension, p, count))


def triangular_cluster(random: np.random.Generator, side: int, p: float, count: int) -> np.ndarray:
    """Sample the largest cluster's share of a triangular lattice, where p_c = 1/2."""
    return _largest_share(_clusters(random, (side, side), p, count, triangular=True))


def wetted(random: np.random.Generator, side: int, p: float, count: int) -> np.ndarray:
    """Sample the share of sites joined to a source. 2% are sources, so there is no transition."""
    labels = _clusters(random, (side, side), p, count)
    is_wet = np.isin(labels, labels[random.random(labels.shape) < 0.02]) & (labels > 0)
    return is_wet.mean(axis=(1, 2))


def strip_cluster(
    random: np.random.Generator, length: int, p: float, count: int, width: int = 4
) -> np.ndarray:
    """Sample the largest cluster's share of a narrow strip, which percolates at no p below 1."""
    return _largest_share(_clusters(random, (width, length), p, count))


def bar_cluster(random: np.random.Generator, length: int, p: float, count: int) -> np.ndarray:
    """Sample the largest cluster's share of a bar of three sites by three."""
    return _largest_share(_clusters(random, (3, 3, length), p, count))


def spans(
    random: np.random.Generator, side: int, p: float, count: int, dimension: int = 2
) -> np.ndarray:
    """Sample whether a cluster joins two opposite faces of a lattice."""
    labels = _clusters(random, (side,) * dimension, p, count)
    first = labels[:, 0].reshape(count, -1)
    last = labels[:, -1].reshape(count, -1)
    return (np.isin(first, last) & (first > 0)).sum(axis=1) > 0


def _random_graphs(random: np.random.Generator, n: int, p: float, count: int) -> sparse.csr_array:
    """Draw `count` Erdős–Rényi graphs G(n, p), as the blocks of one adjacency matrix."""
    # A pair is joined if it is drawn at least once, in a Poisson number of draws.
    draws = random.poisson(-np.log1p(-p) * n * n / 2, count)
    ends = random.integers(n, size=(2, draws.sum())) + n * np.repeat(np.arange(count), draws)
    a, b = ends[:, ends[0] != ends[1]]
    edges = sparse.coo_array((np.ones(len(a), bool), (a, b)), shape=(count * n, count * n))
    return (edges + edges.T).tocsr()


def _components(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    _, labels = csgraph.connected_components(_random_graphs(random, n, p, count), directed=False)
    return 1 + labels.reshape(count, n)


def giant_component(random: np.random.Generator, n: int, degree: float, count: int) -> np.ndarray:
    """Sample the largest component's share of a random graph. It grows from a mean degree of 1."""
    return _largest_share(_components(random, n, degree / n, count))


def has_giant(random: np.random.Generator, n: int, degree: float, count: int) -> np.ndarray:
    """Sample whether a component has over 2 n^(2/3) vertices: sharp, slowly nearing degree 1."""
    return giant_component(random, n, degree, count) > 2 * n ** (-1 / 3)


def is_connected(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample whether a random graph is connected, which has a sharp threshold at ln n / n."""
    return _largest_share(_components(random, n, p, count)) == 1


def has_triangle(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample whether a random graph has a triangle, which has a coarse threshold near 1.6 / n."""
    graph = _random_graphs(random, n, p, count)
    return ((graph @ graph) * graph).sum(axis=1).reshape(count, n).any(axis=1)
