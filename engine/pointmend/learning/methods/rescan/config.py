"""Rescan's settings."""

from dataclasses import dataclass

from pointmend.learning.config import AdaptConfig, setting


@dataclass(frozen=True)
class RescanConfig(AdaptConfig):
    max_auto_batch_size = 160

    batch_size: int = setting(16, "Scans per step.", minimum=1)
    learning_rate: float = setting(4e-4, "The highest learning rate of the schedule.")
    checkpoints: int = setting(2, "How many times the trained model is saved and scored.", minimum=1, maximum=1000)
    reuse: int = setting(0, "Times that each drawn pair is trained on. 0: once on a CPU, enough to keep a GPU busy.")
    sensor: bool = setting(True, "Measure the sensor, train through it, and reject its false points.")
    similar: bool = setting(True, "Learn from the best-seen scans, completed and then partly hidden.")
    sizes: bool = setting(True, "Learn how large each category's objects usually are, in the scans' own units.")
    unaided: float = setting(0.4, "Share of the scans that train the network's own best guess directly.", maximum=1)
    recall: float = setting(1.25, "Extra weight on covering the best-seen scans' completions; a third for known kinds.")
    rescan_share: float = setting(0.75, "For templates and reviewed shapes, the share of virtual scans.", maximum=1)
    stretch: float = setting(0.1, "How far your own shapes are stretched at random along their axes.", maximum=0.5)
    blend: float = setting(1.0, "Share of the trained weights in the result; the rest is the source's.", maximum=1)
