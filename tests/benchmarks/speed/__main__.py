"""Time Pointmend beside its baselines, with peak memory, at the usual size and at ten times it. Needs Linux.

xvfb-run -a python tests/benchmarks/speed [SECTION ...]    every section but gpu, on an idle machine
python tests/benchmarks/speed gpu [--pack SCANS.npz]       verify and time the CUDA path; see gpu.py
"""

import os
import subprocess
import sys
from pathlib import Path

SECTIONS = ("kernels", "networks", "learning", "completing", "window", "threads", "precision")
SCRIPT_DIRECTORY = Path(__file__).parent
# So that a checkout runs without being installed.
PACKAGE_ROOTS = [str(SCRIPT_DIRECTORY.resolve().parents[2] / name) for name in ("engine", "app", "resources")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *PACKAGE_ROOTS]))
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the program does

if sys.argv[1:2] == ["gpu"]:
    sys.exit(subprocess.call([sys.executable, SCRIPT_DIRECTORY / "gpu.py", *sys.argv[2:]]))
if not set(sys.argv[1:]) <= set(SECTIONS):
    sys.exit(f"{__doc__}\nThe sections are {', '.join(SECTIONS)} and gpu.")
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
failed = False
for section in sys.argv[1:] or SECTIONS:
    print(f"\n## {section}\n", flush=True)
    failed |= bool(subprocess.call([sys.executable, SCRIPT_DIRECTORY / f"{section}.py"]))
sys.exit(failed)
