"""Run a function in several ranks, over a simulated or a real driver. Importing this loads no torch."""

from symm.testing._failures import RankError, RankFailure
from symm.testing._ranks import Ranks, launch
from symm.testing._sweep import sweep

__all__ = ["RankError", "RankFailure", "Ranks", "launch", "sweep"]
