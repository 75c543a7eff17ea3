"""PyInstaller's recipe for Linux, Windows and macOS. build.py runs it."""

import pkgutil
import re
import sys
from importlib import metadata
from pathlib import Path

import vtkmodules
from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from pointmend import __version__

OURS = ("pointmend", "pointmend_app", "pointmend_resources")
ICON = str(Path(workpath).parent / "icon.png")

# PyVista names every VTK module, and loads one only when it is used. These are the ones that the window loads.
VTK = """ChartsCore CommonColor CommonCore CommonDataModel CommonExecutionModel CommonMath CommonMisc CommonSystem
CommonTransforms FiltersCore FiltersGeneral FiltersPython FiltersSources IOCore IOImage ImagingCore ImagingMath
ImagingSources InteractionStyle InteractionWidgets ParallelCore PythonContext2D RenderingAnnotation RenderingContext2D
RenderingContextOpenGL2 RenderingCore RenderingFreeType RenderingHyperTreeGrid RenderingLabel RenderingMatplotlib
RenderingOpenGL2 RenderingUI RenderingVolume RenderingVolumeOpenGL2 ViewsContext2D ViewsCore""".split()
vtk = {module.name: module.name[3:] in VTK for module in pkgutil.iter_modules(vtkmodules.__path__)}

UNUSED_MODULES = [
    *(f"vtkmodules.{name}" for name, used in vtk.items() if name.startswith("vtk") and not used),
    *(f"PySide6.Qt{name}" for name in ("DBus", "Network", "Qml", "Quick", "Sql", "Xml", "PrintSupport")),
    *("vtk", "vtkmodules.all", "pyvista.examples", "pyvista.trame", "pyqtgraph.examples", "pyqtgraph.opengl"),
    *("tkinter", "pytest", "_pytest", "hypothesis", "mypy", "pydantic.mypy", "setuptools", "pip", "pygments", "triton"),
    *("rich", "cyclopts", "fsspec", "readline", "PIL._avif", "PIL._imagingtk", "PIL._webp"),
    "polars",  # 130 MB that only speed up large text files
]
UNUSED_FILES = re.compile(
    r"torch/(bin/(?!torch_shm)|test/|include/|share/|lib/lib\w*(test|backend_with|aoti_custom))"
    r"|PySide6/.*(translations/|Qt6(Network|Qml|Quick|Pdf|Virtual|EglFS|EglFs)|egldevice|/generic/)"
    r"|PySide6/.*(qgtk3|qeglfs|qlinuxfb|qvnc|qminimal|qvkkhr|imageformats/(?!(lib)?qsvg))"
    r"|matplotlib/mpl-data/(sample_data|images|fonts/(afm|pdfcorefonts|ttf/(?!DejaVuSans(-Bold)?\.|Last)))"
    r"|sklearn/datasets/|pyvista/examples/|pyqtgraph/(examples|colors)/|/tests/|\.pyi$"
    r"|^[^/]*\.dist-info/(?!METADATA)"
)
# Any Linux desktop has the other system libraries, and its graphics driver needs its own versions of them.
SYSTEM_LIBRARIES = [
    f"lib{name}*" for name in "python sqlite3 ssl crypto ffi bz2 lzma xcb-[ciku] xcb-render-util xkbcommon".split()
]

found = Analysis(
    ["start.py"],
    datas=[
        *(file for package in OURS for file in collect_data_files(package)),
        *(
            file
            for name in ("torch", "numpy", "numba", "PySide6-Essentials", "vtk", "pyvistaqt", "pye57")
            for file in copy_metadata(name)
        ),
    ],
    hiddenimports=[
        *(module for package in (*OURS, "pyvista.core", "pyvista.plotting") for module in collect_submodules(package)),
        *(f"vtkmodules.{name}" for name, used in vtk.items() if used),
    ],
    excludes=UNUSED_MODULES,
    hookspath=[str(Path(SPECPATH, "hooks"))],
    hooksconfig={"matplotlib": {"backends": ["Agg", "PDF", "SVG"]}},
    # numba keys its cache of compiled kernels on the paths of their source files.
    module_collection_mode={"pointmend": "py"},
)
if sys.platform == "linux":
    # A Python that comes with libraries of its own, such as expat, fails with the system's older ones of that name.
    own = {path.name: str(path) for path in Path(sys.base_prefix, "lib").glob("*.so*")}
    found.binaries = [
        (name, own.get(name, source) if kind == "BINARY" else source, kind) for name, source, kind in found.binaries
    ]
    found.exclude_system_libraries(SYSTEM_LIBRARIES)


def used(files):
    """A link goes with its target."""
    return [
        (name, source, kind)
        for name, source, kind in files
        if not UNUSED_FILES.search(Path(source if kind == "SYMLINK" else name).as_posix())
    ]


def licences():
    """The licence files of every package in the bundle."""
    owners = metadata.packages_distributions()
    for name in sorted({owner for module, *_ in found.pure for owner in owners.get(module.split(".")[0], ())}):
        for file in metadata.files(name) or ():
            if file.parts[0].endswith(".dist-info") and re.search(
                "licen[cs]e|copying|notice|metadata", str(file), re.I
            ):
                yield str(Path("licences", name, *file.parts[1:])), str(file.locate()), "DATA"


program = EXE(
    PYZ(found.pure),
    found.scripts,
    exclude_binaries=True,
    name="pointmend",
    icon=None if sys.platform == "linux" else ICON,
    console=sys.platform != "darwin",
    hide_console="hide-early" if sys.platform == "win32" else None,
)
collection = COLLECT(
    program,
    used(found.binaries),
    used(found.datas),
    list(licences()),
    name="pointmend",
    upx=False,
)
if sys.platform == "darwin":
    BUNDLE(collection, name="Pointmend.app", icon=ICON, version=__version__)
