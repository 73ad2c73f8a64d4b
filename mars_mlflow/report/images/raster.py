"""Render a scene with Matplotlib, for machines without a working browser."""

import io
import logging
from contextlib import suppress
from functools import cache

from mars_mlflow.display_text import escape_character
from mars_mlflow.report.charts.scene import OUTLINE, SLANT, Label, Scene
from mars_mlflow.report.charts.style import FONTS, GRID_COLOUR

# On import it warns while it builds its font cache, and later of fonts that lack a bold face.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)

from matplotlib import font_manager, patches  # noqa: E402
from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

_POINTS_PER_INCH = 72  # At this resolution a point, Matplotlib's unit for text, is a pixel.


def render_with_matplotlib(scene: Scene, *, scale: float) -> bytes:
    width, height = round(scene.width), round(scene.height)
    inches = (width / _POINTS_PER_INCH, height / _POINTS_PER_INCH)
    figure = Figure(inches, dpi=_POINTS_PER_INCH * scale, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for cell in scene.cells:
        corner = (cell.x - cell.side / 2, cell.y - cell.side / 2)
        square = patches.Rectangle(corner, cell.side, cell.side, fc=cell.colour, ec=GRID_COLOUR)
        axes.add_artist(square)
    for circle in scene.circles:
        centre = (circle.x, circle.y)
        disc = patches.Circle(centre, circle.radius, fc=circle.colour, ec=OUTLINE, lw=0.75)
        axes.add_artist(disc)
    for label in scene.labels:
        text, families = _resolve_fonts(label)
        axes.text(
            label.x,
            label.y,
            text,
            ha=label.align,
            va="bottom" if label.slanted else "center_baseline",
            rotation=SLANT if label.slanted else 0,
            color=label.colour,
            size=label.size,
            weight="bold" if label.bold else "normal",
            family=families,
            parse_math=False,
            usetex=False,
        )
    png = io.BytesIO()
    FigureCanvasAgg(figure).print_png(png, pil_kwargs={"compress_level": 3})
    return png.getvalue()


def _resolve_fonts(label: Label) -> tuple[str, list[str]]:
    """Return the text and its font families, escaping characters that no font has."""
    text = "".join(x if _find_font_family(x) else escape_character(x) for x in label.text)
    required_families = {family for char in text if (family := _find_font_family(char))}
    return text, sorted(required_families, key=list(_list_font_files()).index) or [FONTS[-1]]


@cache
def _find_font_family(char: str) -> str | None:
    for family, file in _list_font_files().items():
        with suppress(OSError, RuntimeError):  # Matplotlib's cache may list an uninstalled font.
            if font_manager.get_font(file).get_char_index(ord(char)):
                return family
    return None


@cache
def _list_font_files() -> dict[str, str]:
    """Map families to files, ordered as `FONTS`, other sans-serif fonts, then the rest."""
    files = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        # "Last Resort" has every character, as a box.
        if font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
    }
    others = sorted(files, key=lambda name: ("Sans" not in name, name))
    return {name: files[name] for name in (*FONTS, *others) if name in files}
