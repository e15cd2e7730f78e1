"""The settings of an experiment, what is measured during training, and the files that hold it."""

from observables.spectrum import head_tail_contrast
from observables.store.condition_file import read_trajectories
from observables.support.errors import UserError
from observables.trajectory import Trajectories

__all__ = ["Trajectories", "UserError", "head_tail_contrast", "read_trajectories"]
