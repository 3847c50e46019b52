"""The default trajectory PINN: window networks, trained by `WindowSearch`."""

from typing import Any

import torch
from torch import Tensor

from bfgrn.estimate.problem import Problem
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.task import PinnTask
from bfgrn.pinn.trajectory.window_search import WindowSearch
from bfgrn.pinn.trajectory.windows import WindowNetwork
from bfgrn.settings import Settings


class GaussNewtonPinn(PinnTask):
    search: WindowSearch

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.network = WindowNetwork()
        self.register_buffer("z", torch.zeros(0, dtype=torch.float64))

    def new_search(self, data: CourseData, batch: Problem) -> WindowSearch:
        return WindowSearch(data.batch, batch, self.network, self.settings)

    def on_train_end(self) -> None:
        self.z = self.search.conclude()

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self.network(fractions)
