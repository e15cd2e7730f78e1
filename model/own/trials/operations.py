"""Recording the operations that torch runs, from which a CPU learns what a GPU would have to do."""

from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    """Notes each of torch's operations in its block."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        """For each operation, how many numbers it allocated."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **(kwargs or {}))
        is_new = not (operation.is_view or operation._schema.is_mutable)
        self.sizes.append(sum(x.numel() for x in tensors_in(result)) if is_new else 0)
        return result


def tensors_in(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]
