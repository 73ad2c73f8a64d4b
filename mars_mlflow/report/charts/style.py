"""The shared chart style, and text escaping for Plotly."""

import html
from typing import Any

from mars_mlflow.display_text import to_printable

Figure = dict[str, Any]

TEXT_COLOUR = "#1c2430"
MUTED_COLOUR = "#5b6675"
GRID_COLOUR = "#dde2e8"
SHADE_COLOUR = "#f4f6f8"
YELLOW, ORANGE, RED = "#ffdd4a", "#f7941d", "#c5202b"
FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")


def escape_plotly_text(text: str) -> str:
    """Escape `text`, which Plotly would parse as HTML, and as TeX if MathJax is loaded."""
    return html.escape(to_printable(text), quote=False).replace("$", "&#36;")


def build_figure(traces: list[dict[str, Any]], **layout: Any) -> Figure:
    base = {
        "font": {"family": ", ".join((*FONTS, "sans-serif")), "size": 13, "color": TEXT_COLOUR},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hoverlabel": {
            "bgcolor": "white",
            "bordercolor": MUTED_COLOUR,
            "font": {"color": TEXT_COLOUR},
            "align": "left",
        },
        "hovermode": "closest",
        "dragmode": False,
    }
    return {"data": traces, "layout": base | layout}
