"""What is measured during training, and the files that hold it."""

from observables.condition_file import read_trajectories
from observables.errors import UserError
from observables.spectrum import head_tail_contrast
from observables.trajectory import Trajectories

__all__ = ["Trajectories", "UserError", "head_tail_contrast", "read_trajectories"]
