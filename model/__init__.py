"""The task, the networks and the ensemble trainer. Use it through `hpc.submit`."""

__all__: list[str] = []
