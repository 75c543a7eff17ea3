"""Colour-blind-safe point and series colours, shared by the GUI and reports."""

from colorsys import hls_to_rgb
from functools import cache

import numpy as np

MEASURED = "#4f9fe0"
GENERATED = "#f2a33c"
REJECTED = "#cc79a7"
TRUTH = "#2fb592"
NEUTRAL = "#9aa3ad"
SERIES = ("#8b95a1", "#0b84d8", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b5a800")
# For charts with many series. These also differ from `SERIES` in lightness.
_EXTRA_SERIES = ("#8c510a", "#7b4fd0", "#7fd6b5", "#b2185b")


def parse_hex_color(color: str) -> np.ndarray:
    """Return the "#rrggbb" `color` as (3,) uint8."""
    return np.frombuffer(bytes.fromhex(color[1:]), np.uint8)


def get_series_color(index: int) -> str:
    if index < len(SERIES + _EXTRA_SERIES):
        return (SERIES + _EXTRA_SERIES)[index]
    # Golden-angle hue steps never repeat.
    return (
        "#"
        + bytes(round(255 * channel) for channel in hls_to_rgb(0.382 * index % 1, (0.33, 0.7)[index % 2], 0.6)).hex()
    )


@cache
def _load_colormap() -> np.ndarray:
    from matplotlib import colormaps

    # Viridis without its dark end, which is invisible on a dark background.
    return colormaps["viridis"](np.linspace(0.24, 1, 256), bytes=True)[:, :3]


def apply_colormap(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return (N, 3) uint8 colours for the (N,) `values`, mapping [`low`, `high`] to the colormap."""
    return _load_colormap()[np.clip((values - low) * (255 / (high - low)), 0, 255).astype(np.uint8)]
