"""Report versions, the compute device and OpenGL, with the fix for whatever is missing."""

import os
import platform
import shutil
import sys
from argparse import ArgumentParser, Namespace
from importlib import metadata

from pointmend import __version__
from pointmend.errors import log_and_suppress

_LIBRARIES = ("torch", "numpy", "numba", "PySide6-Essentials", "vtk", "pyvistaqt")
_GRAPHICS_FIX = {
    "linux": "run on a desktop with OpenGL 3.2, libgl1, libegl1, libxcb-cursor0, libxcb-icccm4 and libxcb-keysyms1",
    "other": "update the graphics driver; the window needs OpenGL 3.2",
}
_MIN_GL_VERSION = (3, 2)  # of the core profile, as the viewport requests
_GL_VERSION, _GL_RENDERER = 0x1F02, 0x1F01


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run_command(args: Namespace) -> int:
    _print_check(
        "Pointmend", f"{__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    healthy = True
    for library in _LIBRARIES:
        try:
            _print_check(library, metadata.version(library))
        except metadata.PackageNotFoundError:
            _print_check(library, "missing", f"pip install {library}")
            healthy = False
    try:
        _print_check("E57 files", f"pye57 {metadata.version('pye57')}")
    except metadata.PackageNotFoundError:
        _print_check("E57 files", "cannot be read", "pip install pye57")
    if healthy:
        _check_device()
    return int(not (_check_graphics() and healthy))


def _print_check(subject: str, status: str, fix: str | None = None) -> None:
    print(f"{subject:20}{status}" + (f"\n{'':20}Fix: {fix}" if fix else ""))


def _check_device() -> None:
    import torch

    from pointmend.networks.devices import has_native_bf16, select_device

    device, fix = select_device(), None
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        fix = "this torch cannot use the NVIDIA card; update the driver, or uninstall torch and follow pytorch.org"
    _print_check("Device", f"{device} ({name}), training in {'bf16' if has_native_bf16(device) else 'float32'}", fix)


def _describe_graphics() -> str:
    from PySide6.QtGui import QGuiApplication, QOffscreenSurface, QOpenGLContext, QSurfaceFormat

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Qt's error messages here are often misleading
    surface_format = QSurfaceFormat()
    surface_format.setRenderableType(QSurfaceFormat.RenderableType.OpenGL)
    surface_format.setProfile(QSurfaceFormat.OpenGLContextProfile.CoreProfile)
    surface_format.setVersion(*_MIN_GL_VERSION)
    QSurfaceFormat.setDefaultFormat(surface_format)
    _application, context, surface = QGuiApplication([]), QOpenGLContext(), QOffscreenSurface()
    surface.create()
    if not (context.create() and context.makeCurrent(surface)) or context.format().version() < _MIN_GL_VERSION:
        return ""
    return ", ".join(str(context.functions().glGetString(name)) for name in (_GL_VERSION, _GL_RENDERER))


def _check_graphics() -> bool:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    driver = ""
    # Use a subprocess, because a missing display or driver can abort the process.
    with log_and_suppress(BrokenProcessPool, ImportError), ProcessPoolExecutor(1, get_context("spawn")) as executor:
        driver = executor.submit(_describe_graphics).result()
    if not driver:
        fix = _GRAPHICS_FIX.get(sys.platform, _GRAPHICS_FIX["other"])
        _print_check("OpenGL", "not available: commands work, the window does not", fix)
        return False
    _print_check(
        "OpenGL", driver, "drawn in software; install the graphics driver for speed" if "llvmpipe" in driver else None
    )
    return True
