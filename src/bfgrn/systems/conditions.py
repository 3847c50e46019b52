"""What is done to each series: when it starts, and its inputs and doses through time."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Conditions:
    """For N series of C cells. The I inputs are the system's own, and then a dose for each gene in `dosed`."""

    since: np.ndarray  # [N, K]: the start of the series, then each time at which an input changes; inf pads
    inputs: np.ndarray  # [N, K, C, I], from each of those times on
    before: np.ndarray  # [N, C, I], until the start
    is_settled: np.ndarray  # [N], whether the series starts from its steady state under `before`

    @classmethod
    def constant(cls, inputs: np.ndarray, origin: np.ndarray | float = 0.0) -> "Conditions":
        """With `inputs` [N, C, I] throughout."""
        since = np.broadcast_to(origin, len(inputs)).astype(float)[:, None]
        return cls(since, inputs[:, None], inputs, np.zeros(len(inputs), bool))

    def __len__(self) -> int:
        return len(self.since)

    def __getitem__(self, series: np.ndarray | slice) -> "Conditions":
        return Conditions(*(part[series] for part in vars(self).values()))
