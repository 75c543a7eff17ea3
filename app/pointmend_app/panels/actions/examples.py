"""File > Open Example: the published methods, with source models that are small enough for a CPU."""

from functools import partial
from typing import Any, NamedTuple

from pointmend_app.panels.actions.context import Action, Context
from pointmend_app.state.display.layers import Layer
from pointmend_app.state.display.views import PaneSetup
from pointmend_app.state.messages import Message
from pointmend_resources import EXAMPLE_SCANS, MODELS


class Example(NamedTuple):
    title: str
    help: str
    model_name: str  # a source model of `published_methods.py --small`
    settings: dict[str, Any]  # arguments of the config's `from_settings`


EXAMPLES = {
    "sfda": Example(
        "PointSFDA",
        "PointSFDA learns from these scans alone, by distillation and by completing masked copies consistently.",
        "small-pcn",
        {"preset": "program", "steps": 160, "batch_size": 8, "learning_rate": 4e-4, "schedule": "cosine"},
    ),
    "dapointr": Example(
        "DAPoinTr",
        "DAPoinTr trains on labelled, clean scans of generated aeroplanes, and aligns their features with these.",
        "small-pointr",
        {"steps": 50, "clean_source": True, "fine_tuning": 0.0},
    ),
}
_COMMON_SETTINGS = {"checkpoints": 1, "keep": "last"}
_LAYERS = (
    Layer(),
    Layer("raw", "source"),
    Layer("raw", "adapted"),
    Layer("masked"),
    Layer("skeleton", "source"),
    Layer("truth"),
)


def _open_example(method: str, context: Context) -> None:
    state, example = context.state, EXAMPLES[method]

    def configure_window() -> None:
        state.views.set_panes(tuple(map(PaneSetup, _LAYERS)))
        panel = context.docks.raise_dock("adapt")
        panel.select_method(method, example.settings | _COMMON_SETTINGS)
        text = f"This small model has only seen chairs, tables and lamps. Press Adapt: {example.help}"
        state.workspace.post_message(Message(text))

    model_path = MODELS / f"{example.model_name}.safetensors"
    state.opener.open_paths([EXAMPLE_SCANS], partial(state.models.select_source_file, model_path, configure_window))


ACTIONS = [
    Action(f"example {method}", "File/Open Example", example.title, partial(_open_example, method), help=example.help)
    for method, example in EXAMPLES.items()
]
