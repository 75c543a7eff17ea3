"""The built-in model, sample scans, icons and credits."""

from pathlib import Path

ROOT = Path(__file__).parent
MODELS = ROOT / "models"
SAMPLES = ROOT / "samples"
OFFICE = ROOT / "office"  # scans with ground truth, on which adaptation gives a large gain
EXAMPLE_SCANS = ROOT / "example"  # aligned scans with ground truth, in the layout of ModelNet for OptDE
ICON = ROOT / "icon.svg"
