"""What the verdict of a flow makes of its scores."""

import numpy as np
import pytest

from bfgrn.metrics.flows import Comparison
from bfgrn.report.flows import describe_flow


@pytest.mark.parametrize(
    ("scores", "is_trusted", "blames_network"),
    [
        ({"w1": 0.5, "mean_path_w1": 0.6}, True, False),
        ({"w1": 0.7, "mean_path_w1": 0.6}, True, True),
        ({"w1": 0.7}, True, False),
        ({"w1": 1.0, "mean_path_w1": 1.0}, False, False),
        ({"w1": 0.5, "spread": 0.6}, False, False),
    ],
)
def test_a_flow_is_judged_against_its_baselines(scores, is_trusted, blames_network):
    cells = np.random.default_rng(0).normal(size=(20, 2))
    scores = {"previous_w1": 1.0, "spread": 1.0} | scores
    result = describe_flow(
        [Comparison(0, 1.0, True, np.arange(20), cells, (cells, cells), scores)], [""], "times"
    )
    assert result.trusted == is_trusted
    assert any("worse than the mean path" in line for line in result.verdict) == blames_network
