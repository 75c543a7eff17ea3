"""Weight names of the published checkpoints, and inference of a network's config from keys and shapes."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pointmend.networks.base import Network
from pointmend.networks.model import FrameType, Padding
from pointmend.networks.published.adapointr import AdaPoinTr, AdaPoinTrConfig
from pointmend.networks.published.dapointr import DAPoinTr, DAPoinTrConfig
from pointmend.networks.published.pcn import PCN, PCNConfig
from pointmend.networks.published.pointr import PoinTr, PoinTrConfig
from pointmend.networks.published.snowflake import Snowflake, SnowflakeConfig

Weights = Mapping[str, Tensor]

# Rewrites from Pointmend's keys to the published keys, applied in order.
_SNOWFLAKE = (
    (r"(sa_module_\d)\.(first|0)\.", r"\1.mlp_conv.0.conv."),
    (r"(sa_module_\d)\.(second|2)\.", r"\1.mlp_conv.1.conv."),
    (r"(uppers\.\d+\.mlp_(1|2|ps|delta))\.", r"\1.mlp."),
)
_TRANSFORMER = (
    (r"(layer\d)\.linear\.", r"\1.0."),
    (r"(layer\d)\.norm\.", r"\1.1."),
    (r"(\.\d+\.mlp)\.0\.", r"\1.fc1."),
    (r"(\.\d+\.mlp)\.2\.", r"\1.fc2."),
)
_POINTR = (
    *_TRANSFORMER,
    (r"self_attn\.graph", "knn_map.0"),
    (r"self_attn\.merge", "merge_map"),
    (r"cross_attn\.graph", "knn_map_cross.0"),
    (r"cross_attn\.merge", "merge_map_cross"),
    (r"(encoder\.\d+)\.self_attn", r"\1.attn"),
    (r"cross_attn", "attn"),
    (r"^folding", "foldingnet.folding"),
)
_DAPOINTR = (
    *_POINTR,
    *_SNOWFLAKE,
    (r"^base_model\.domain_", "domain_"),
    (r"^(domain_pred_\w+)\.0\.", r"\1.layers.0."),
    (r"^(domain_pred_\w+)\.2\.", r"\1.layers.1."),
    (r"^(domain_pred_\w+)\.4\.", r"\1.layers.2."),
)
_ADAPOINTR = (
    *_TRANSFORMER,
    (r"(encoder\.\d+)\.self_attn\.merge", r"\1.merge_map"),
    (r"(encoder\.\d+)\.self_attn", r"\1.attn"),
    (r"(\w*attn)\.graph", r"local_\1.knn_map.0"),
    (r"attn\.merge", "attn_merge_map"),
    (r"(encoder|decoder)\.", r"\1.blocks.blocks."),
    (r"decode_head\.0", "decode_head.layer.fc1"),
    (r"decode_head\.2", "decode_head.layer.fc2"),
)
_REWRITES = {"pcn": (), "snowflake": _SNOWFLAKE, "pointr": _POINTR, "adapointr": _ADAPOINTR, "dapointr": _DAPOINTR}

# Keys that published checkpoints contain, but that no published network uses.
UNUSED = re.compile(
    r"feat_extractor\.sa_module_\d\.mlp_conv\.\d\.bn\."
    r"|base_model\.(encoder|decoder)\.[1-9]\.(knn|merge)_map"
    r"|base_model\.(encoder\.norm|query_embed|domain_enc|domain_dec)\."
)
# Keys that may be absent: PoinTr's domain tokens are Pointmend's addition, and the batch counters are unused.
OPTIONAL = re.compile(r"base_model\.domain_|.*\.num_batches_tracked$")
# Config fields that cannot be inferred from the weights, with their valid ranges.
UNSTORED_SIZES = {
    "pointr": {"grid_side": range(1, 33)},
    "adapointr": {"first_centres": range(16, 2049), "centres": range(16, 2049)},
}


# Projected ShapeNet's checkpoints have the shapes of ShapeNet-55's, but AdaPoinTr's encoder is smaller.
PROJECTED_SIZES = {"adapointr": {"first_centres": 256, "centres": 128}}


def infer_input_convention(network: str, output_points: int, projected: bool) -> tuple[FrameType, Padding]:
    """Return the frame and padding of the published training setup that has `output_points`."""
    if projected:  # its loader pads with zeros, and leaves ShapeNet's own centring and scale
        return "canonical", "zeros"
    if output_points == 8192:  # ShapeNet-55 and -34
        return "sphere", "repeat"
    return "canonical", "zeros" if output_points == 16384 and network != "snowflake" else "repeat"


def to_published_key(network: str, key: str) -> str:
    """Return the key that a published checkpoint of `network` uses for Pointmend's weight `key`."""
    for pattern, replacement in _REWRITES[network]:
        key = re.sub(pattern, replacement, key)
    return key


def infer_network(weights: Weights) -> tuple[type[Network], Any] | None:
    """Return the network class and config, or None. A missing or malformed key gives the default size, and is reported
    later."""

    def infer_size(key: str, axis: int, default: int, divisor: int = 1) -> int:
        shape = weights[key].shape if key in weights else ()
        return max(shape[axis] // divisor, 1) if len(shape) > axis else default

    def infer_splits(*defaults: int) -> tuple[int, ...]:
        return tuple(
            infer_size(f"decoder.uppers.{stage}.ps.weight", 2, default) for stage, default in enumerate(defaults)
        )

    seeds, queries = "decoder.decoder_coarse.ps.weight", "base_model.coarse_pred.2.weight"
    if "domain_enc.weight" in weights:
        return DAPoinTr, DAPoinTrConfig(
            queries=infer_size("reduce_map2.weight", 1, 128),
            code_width=infer_size(seeds, 0, 256),
            seeds=infer_size(seeds, 2, 128),
            splits=infer_splits(1, 4, 2),
        )
    if "base_model.query_ranking.0.weight" in weights:
        patch_points = infer_size("decode_head.layer.fc2.weight", 0, 8, divisor=3)
        return AdaPoinTr, AdaPoinTrConfig(
            queries=infer_size(queries, 0, 256, divisor=3),
            patch_points=patch_points,
            code_width=infer_size("base_model.coarse_pred.0.weight", 1, 512),
            squared=patch_points <= 8,
        )
    if "foldingnet.folding1.0.weight" in weights:
        count = infer_size(queries, 0, 224, divisor=3)
        return PoinTr, PoinTrConfig(queries=count, grid_side=4 if count == 128 else 8)
    if "feat_extractor.sa_module_1.mlp_conv.0.conv.weight" in weights:
        factors = infer_splits(1, 2, 2)
        return Snowflake, SnowflakeConfig(
            infer_size(seeds, 0, 512), infer_size(seeds, 2, 256), splits=factors, squared=factors == (1, 2, 2)
        )
    if "final_conv.0.weight" in weights:
        return PCN, PCNConfig(infer_size("mlp.4.weight", 0, 128, divisor=3), infer_size("mlp.0.weight", 1, 1024))
    return None
