"""Running groups of seeds side by side, each group on a CUDA stream of its own.

A step is a chain of about 80 kernels. Some are too small to fill a card, and the last blocks of
each large one leave most of it idle. Seeds are independent, so one group's kernels can fill the
gaps in another's, and no number changes.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from model.network import Weights

Step = Callable[[Weights, Weights, Weights, Tensor, Tensor], Tensor]

GROUPS = 3
_ALIGNED_SEEDS = 4
"""Groups start at multiples of this, so that their tensors are aligned and need no new builds."""


def step_in_groups(
    step: Step, w: Weights, first: Weights, second: Weights, batch: Tensor, rates: Tensor
) -> Tensor:
    """Call `step` for each group of seeds, and return all their gradient norms.

    Only a step that is being captured as a CUDA graph is split. Otherwise the host would have to
    launch every group's kernels at every step, which costs more than it gains.
    """
    if not (batch.is_cuda and torch.cuda.is_current_stream_capturing()):
        return step(w, first, second, batch, rates)
    main, streams, norms = torch.cuda.current_stream(), [], []
    for seeds in groups(len(batch)):
        streams.append(torch.cuda.Stream())
        streams[-1].wait_stream(main)
        own = [{name: x[seeds] for name, x in state.items()} for state in (w, first, second)]
        with torch.cuda.stream(streams[-1]):
            norms.append(step(own[0], own[1], own[2], batch[seeds], rates))
    for stream in streams:
        main.wait_stream(stream)
    return torch.cat(norms)


def groups(seeds: int) -> list[slice]:
    """Cut an ensemble into at most `GROUPS` runs of seeds, of nearly equal lengths."""
    units = -(-seeds // _ALIGNED_SEEDS)
    count = min(GROUPS, units)
    edges = [min(seeds, units * index // count * _ALIGNED_SEEDS) for index in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
