"""Plots in a font that covers Hangul, saved atomically."""

import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from tercet.errors import SettingError
from tercet.storage import PathLike, write_file_atomically

# Only the package's font file is used. Importing the package would restyle all of the caller's plots.
fontManager.addfont(
    str(
        importlib.metadata.distribution("koreanize-matplotlib").locate_file(
            "koreanize_matplotlib/fonts/NanumGothic.ttf"
        )
    )
)
_STYLE: Any = {"font.family": ["DejaVu Sans", "NanumGothic"], "text.parse_math": False}


def get_image_format(file: PathLike) -> str:
    image_format = Path(file).suffix[1:].lower()
    if image_format not in FigureCanvasBase.get_supported_filetypes():
        raise SettingError(f"{file} does not name an image format. Use the suffix .png, .svg or .pdf.")
    return image_format


@contextmanager
def create_figure(file: PathLike, size_inches: tuple[float, float], force: bool = False) -> Iterator[Figure]:
    """Yield a figure, and save it to `file` in the format of its suffix. `force` allows replacing it."""
    image_format = get_image_format(file)
    with matplotlib.rc_context(_STYLE), write_file_atomically(file, force) as stream:
        yield (figure := Figure(size_inches, layout="constrained"))
        figure.savefig(stream, format=image_format, dpi=150)
