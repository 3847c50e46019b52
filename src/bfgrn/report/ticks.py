"""Where an axis has its ticks."""

from typing import Any

from matplotlib.ticker import MaxNLocator

NARROWEST = 1e-3  # of the values; five digits then tell the ticks apart, and rounding looks flat


class FewTicks(MaxNLocator):
    """Round numbers, none of them out of view: making ticks is the largest cost of a figure."""

    def __init__(self, intervals: float) -> None:
        super().__init__(min(max(int(intervals), 1), 7), steps=[1, 2, 5, 10])

    def view_limits(self, dmin: float, dmax: float) -> tuple[float, float]:
        lacking = max(NARROWEST * max(abs(dmin), abs(dmax)) - (dmax - dmin), 0)
        return super().view_limits(dmin - lacking / 2, dmax + lacking / 2)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        slack = 1e-9 * (high - low)
        return [tick for tick in super().tick_values(low, high) if low - slack <= tick <= high + slack]
