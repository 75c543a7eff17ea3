"""Convert between the shipped weights and a `planner-ranked` model, all of whose parts `pointmend train` trains.

python packaging/ranked_model.py assemble MODEL   the built-in model and up estimator, with an untrained scorer
python packaging/ranked_model.py extract MODEL    make the up estimator of an assembled MODEL the shipped one
"""

from argparse import ArgumentParser
from dataclasses import asdict, replace
from pathlib import Path

from pointmend.networks.builtin import up_estimator
from pointmend.networks.builtin.ranked_transformer import RankedCompletionTransformer, RankedTransformerConfig
from pointmend.networks.files import load_model, save_model
from pointmend.tensor_files import save_network


def assemble_model(path: Path) -> None:
    source = load_model().with_categories(["building"])
    config = RankedTransformerConfig(
        **asdict(source.network.config),
        qk_norm=False,
        scorer_width=128,
        up_blocks=up_estimator.BUILT_IN_BLOCK_COUNT,
        up_categories=up_estimator.BUILT_IN_CATEGORY_COUNT,
    )
    network = RankedCompletionTransformer(config)
    network.load_state_dict(source.network.state_dict(), strict=False)
    network.up_estimator.load_state_dict(up_estimator.get_built_in_up_estimator().state_dict())
    save_model(replace(source, network=network), path)


def extract_up_estimator(path: Path) -> None:
    save_network(load_model(path).network.get_submodule("up_estimator"), up_estimator.WEIGHTS_PATH)


if __name__ == "__main__":
    parser = ArgumentParser(description="Convert between the shipped weights and a planner-ranked model.")
    parser.add_argument("command", choices=("assemble", "extract"))
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    (assemble_model if args.command == "assemble" else extract_up_estimator)(args.model)
