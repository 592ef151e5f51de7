"""What all figures share: their style, a colour for each submission, and saving as PDF and SVG."""

import contextlib
import io
import threading
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from algorithmic_efficiency.io.terminal import plain

# The first four are Okabe and Ito's, which stay apart under colour blindness. The others are far
# from all before them in Oklab, and dark enough for a white page.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#ccbb00", "#880099", "#55ccff"),
    *("#550000", "#005500", "#8866ff", "#aa0033", "#000088", "#00dd99"),
)
DASHES = {"solid": "-", "dashed": (0, (4, 1.6)), "dotted": (0, (1, 1.2))}
MAX_LINES = len(COLOURS) * len(DASHES)
WIDTH_IN = 10
_LABEL_LENGTH = 36
_STYLE = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a929c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.color": "#4b5560",
    "ytick.color": "#4b5560",
    "legend.frameon": False,
    "legend.fontsize": 9,
    # Names are text, even with dollar signs in them.
    "text.parse_math": False,
    # The viewer draws the text, so it can be searched and is not limited to one font's alphabets.
    "svg.fonttype": "none",
    "svg.hashsalt": "algorithmic-efficiency",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}

# matplotlib's settings are global. Two drawings at once would each restore the other's.
_STYLE_LOCK = threading.Lock()


class Picture(NamedTuple):
    # The file's path in the output folder, without a suffix.
    stem: str
    pdf: bytes
    svg: bytes


def line_style(position: int) -> tuple[str, str]:
    """Returns the colour and the dash of the submission at this place in a report."""
    lap, colour = divmod(position % MAX_LINES, len(COLOURS))
    return COLOURS[colour], list(DASHES)[lap]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Make and save every figure inside this block."""
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def picture(figure: Figure, stem: str) -> Picture:
    pdf, svg = io.BytesIO(), io.BytesIO()
    # Without dates, the same logs give the same bytes.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Picture(stem, pdf.getvalue(), svg.getvalue())


def label(name: str, length: int = _LABEL_LENGTH) -> str:
    """Returns a user's name for something, shortened to fit a figure."""
    text = plain(name)
    half = length // 2
    return text if len(text) <= length else f"{text[: half - 1]}\u2026{text[-half:]}"
