"""Build the desktop bundle into dist/, and check it. Run by `bootstrap.py bundle`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

from pointmend_resources import ICON, ROOT, SAMPLES

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
CHECKOUT = SCRIPT_DIRECTORY.parents[1]
BUILD_DIRECTORY, DIST = CHECKOUT / "build" / "bundle", CHECKOUT / "dist"
BUNDLE = DIST / "pointmend"
SHORT_RUN_OPTIONS = "--steps 2 --set batch_size=2 --set checkpoints=1"
SMOKE_TESTS = [
    *(f"complete scans -o clouds --format {extension}" for extension in ("laz", "pcd", "xyz")),
    *(f"adapt scans -o {method} --method {method} {SHORT_RUN_OPTIONS}" for method in ("rescan", "sfda", "dapointr")),
    "complete scans -o meshes --model rescan --format glb --max-faces 2000",
    f"train meshes -o trained {SHORT_RUN_OPTIONS}",
    "evaluate clouds --model trained",
]


def strip_library(library):
    """Strip `library` only if the result still loads: stripping breaks some libraries that wheels have patched."""
    stripped = BUILD_DIRECTORY / "stripped.so"
    commands = (["strip", "-o", stripped, library], ["ldd", stripped])
    if all(subprocess.run(command, capture_output=True, check=False).returncode == 0 for command in commands):
        shutil.move(stripped, library)


def build_bundle():
    BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    icon = QImageReader(str(ICON))
    icon.setScaledSize(QSize(512, 512))
    icon.read().save(str(BUILD_DIRECTORY / "icon.png"))
    arguments = [
        SCRIPT_DIRECTORY / "pointmend.spec",
        "--noconfirm",
        "--log-level=WARN",
        "--workpath",
        BUILD_DIRECTORY,
        "--distpath",
        DIST,
    ]
    subprocess.run([sys.executable, "-m", "PyInstaller", *arguments], check=True)
    for file in (CHECKOUT / "LICENSE", ROOT / "CREDITS.md", ROOT / "NOTICES.txt"):
        shutil.copy(file, BUNDLE)
    if sys.platform == "linux":
        for library in BUNDLE.rglob("*.so*"):
            if library.is_file() and not library.is_symlink():
                strip_library(library)
        shutil.copy(ICON, BUNDLE / "pointmend.svg")
        for name in ("pointmend.desktop", "add-to-menu.sh"):
            shutil.copy(SCRIPT_DIRECTORY / name, BUNDLE)


def check_bundle():
    """Run `SMOKE_TESTS` on the bundle with no executables on PATH, and so without Python."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "scans", "chair").mkdir(parents=True)
        for sample in sorted((SAMPLES / "chair").iterdir())[:2]:
            shutil.copy(sample, Path(directory, "scans", "chair"))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
            "PATH": directory
        }
        for command in SMOKE_TESTS:
            print(f"pointmend {command}", flush=True)
            subprocess.run([BUNDLE / "pointmend", *command.split()], check=True, cwd=directory, env=environment)


if __name__ == "__main__":
    if torch.version.cuda:
        sys.exit(
            "This torch has CUDA, which would add gigabytes. Install the CPU build from pytorch.org in .venv first."
        )
    build_bundle()
    check_bundle()
    size = sum(file.lstat().st_size for file in BUNDLE.rglob("*") if file.is_file())
    print(f"{BUNDLE}: {size / 1e6:,.0f} MB")
