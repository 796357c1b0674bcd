"""Training algorithms. Importing this package registers the objectives of all its modules."""

import importlib
import pkgutil

from .base import Objective, TrainingBatch, get_objective_class, register_objective
from .distillation import DistillationObjective
from .policy_gradient import PolicyGradientObjective
from .supervised import SupervisedObjective

__all__ = [
    "DistillationObjective",
    "Objective",
    "PolicyGradientObjective",
    "SupervisedObjective",
    "TrainingBatch",
    "get_objective_class",
    "register_objective",
]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)
