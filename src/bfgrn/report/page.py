"""A result as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from bfgrn.report.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 40
MOST_COLUMNS = 14

_pages = jinja2.Environment(loader=jinja2.PackageLoader("bfgrn.report", "."), autoescape=True)


def render_page(title: str, result: Result, config: str) -> str:
    """The verdict first, then figures, tables, what was assumed, and the settings in `config`."""
    return _pages.get_template("page.html").render(
        title=title,
        result=result,
        metrics={name: _cell(value) for name, value in result.metrics.items()},
        tables={
            name: _excerpt(table, result.tables[name].shape) for name, table in result.shown_tables().items()
        },
        figures={name: _embedded(draw) for name, draw in result.figures.items()},
        config=config,
    )


def _embedded(draw: Callable[[], Figure]) -> str:
    """SVG with its text as text, so that the browser sets names in any script, and nothing is rasterised."""
    from matplotlib import rc_context

    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bfgrn"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        draw().savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _excerpt(table: pd.DataFrame, shape: tuple[int, int]) -> dict[str, Any]:
    shown = table.iloc[:MOST_ROWS, :MOST_COLUMNS]
    return {
        "columns": list(shown.columns),
        "rows": [[_cell(value) for value in row] for row in shown.itertuples(index=False)],
        "shape": shape,
        "is_cut": shown.shape != shape,
    }


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.5g}" if isinstance(value, float) else str(value)
