import numpy as np
import pandas as pd
import pytest

import bfgrn

TIMES = np.linspace(0, 6, 12)


def course(k):
    return pd.DataFrame({"series": k, "time": TIMES, "x": 2 * k + (0.5 - 2 * k) * np.exp(-TIMES / 2)})


def test_it_is_accurate_inside_its_range_and_flags_what_lies_outside(decay, tmp_path):
    task = {"ranges": {"k": [1, 2]}, "test_ranges": {"k": [0.1, 4]}, "simulations": 500}
    fit = bfgrn.train("regress", course(1.3), system=decay, task=task, trainer={"max_epochs": 100})
    assert fit.parameters["estimate"][0] == pytest.approx(1.3, abs=0.05)
    assert fit.metrics["flagged_inside"] < 0.1 and fit.metrics["flagged_outside"] > 0.9

    fit.save(tmp_path / "run")
    wavy = course(1.5).assign(series=9, x=lambda rows: rows["x"] + 0.3 * np.cos(3 * TIMES))
    answers = bfgrn.predict(tmp_path / "run", pd.concat([course(1.7), course(5), wavy]))
    assert list(answers.obs["bfgrn_unfamiliar"]) == [False, True, True]
    assert answers.X[0, 0] == pytest.approx(1.7, abs=0.05)
    with pytest.raises(bfgrn.BfgrnError, match="needs the times"):
        fit.predict(course(1.7).head(5))


def test_with_data_the_ranges_never_come_from_the_true_values(decay):
    with pytest.raises(bfgrn.BfgrnError, match="needs a range of k"):
        bfgrn.check("regress", course(1.3), system=decay)
