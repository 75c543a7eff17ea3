"""Shared matplotlib settings, font fallback for user-provided names, and image output."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError, log_and_suppress

_DEFAULT_FONT = "DejaVu Sans"
_SUFFIXES = (".pdf", ".svg", ".png")
_RC_PARAMS = {
    "text.parse_math": False,  # render names literally
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",  # keep text editable, with fonts resolved by the viewer
    "font.size": 9,
}


@cache
def _find_font(character: str) -> str | None:
    fonts = sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.name != _DEFAULT_FONT, "Sans" not in font.name)
    )
    for font in fonts:
        # Last Resort has a placeholder glyph for every character.
        if font.style == "normal" and not font.name.startswith("Last Resort"):
            with log_and_suppress(OSError, RuntimeError):
                if FT2Font(font.fname).get_char_index(ord(character)):
                    return str(font.name)
    return None


@contextmanager
def apply_style(texts: Iterable[str]) -> Iterator[str]:
    """Set rcParams and fonts for `texts` while a figure is drawn and saved. Yield the characters with no font."""
    fonts = {character: _find_font(character) for character in sorted(set("".join(texts))) if not character.isascii()}
    families = [*dict.fromkeys([_DEFAULT_FONT, *filter(None, fonts.values())]), "sans-serif"]
    with rc_context(_RC_PARAMS | {"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield "".join(character for character, font in fonts.items() if font is None)


def render_png(figure: Figure, dots_per_inch: float) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=dots_per_inch)
    return png.getvalue()


def save_image(figure: Figure, path: Path, missing_glyphs: str) -> str:
    """Write `figure` as PDF, SVG or PNG, by the suffix of `path`. Return a warning about `missing_glyphs`."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise PointmendError(f"{path}: pictures are written as {', '.join(_SUFFIXES)}")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=suffix[1:], dpi=300)
    return f"No installed font has “{missing_glyphs[:8]}”; an SVG keeps such names as text." * bool(
        missing_glyphs and suffix != ".svg"
    )
