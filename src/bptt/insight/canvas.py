"""The look that the report's figures share. None of it touches pyplot or its global settings."""

import io
from typing import Any

from matplotlib import figure, font_manager
from matplotlib.axes import Axes

INK, MUTED, FAINT = "#1c2430", "#5d6878", "#e4e8ee"
COLOURS = ("#2563c9", "#e0702a", "#1d9a78", "#a24bb8", "#c23b52", "#7a7f2a")


class Figure(figure.Figure):
    """A Matplotlib figure that shows in a notebook whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        return self.png(dpi=100)

    def png(self, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi, facecolor="white", metadata={"Software": None})
        return buffer.getvalue()


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its axes in reading order."""
    drawn = Figure(figsize=size, layout="constrained", facecolor="white")
    return drawn, drawn.subplots(rows, columns, squeeze=False, **options).ravel()


def label(axes: Axes, title: str, x: str = "", y: str = "", grid: bool = True) -> None:
    options: dict[str, Any] = {"loc": "left", "fontweight": "bold", "parse_math": False}
    axes.set_title(_drawable(title), color=INK, fontsize=10, **options)
    axes.set_xlabel(x, color=MUTED, fontsize=9)
    axes.set_ylabel(y, color=MUTED, fontsize=9)
    axes.tick_params(which="both", colors=MUTED, labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    if grid:
        axes.grid(color=FAINT, linewidth=0.8)
        axes.set_axisbelow(True)
    if len(axes.get_legend_handles_labels()[1]) > 1:
        axes.legend(fontsize=8, labelcolor=INK, edgecolor="none")


def colour_bar(axes: Axes, image: Any) -> None:
    bar = axes.figure.colorbar(image, ax=axes, aspect=30, pad=0.02)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(which="both", colors=MUTED, labelsize=8, length=0)


def _drawable(text: str) -> str:
    """A cell's names are its author's. Characters that the font lacks are spelled out."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(weight="bold")))
    return "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in text)
