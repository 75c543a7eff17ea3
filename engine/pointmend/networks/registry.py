"""Every network, by the name that model files and `train --network` use."""

from pointmend.networks.base import Network
from pointmend.networks.builtin.completion_transformer import CompletionTransformer
from pointmend.networks.builtin.latent_transformer import LargeLatentCompletionTransformer, LatentCompletionTransformer
from pointmend.networks.builtin.ranked_transformer import RankedCompletionTransformer
from pointmend.networks.published.adapointr import AdaPoinTr
from pointmend.networks.published.dapointr import DAPoinTr
from pointmend.networks.published.pcn import PCN
from pointmend.networks.published.pointr import PoinTr
from pointmend.networks.published.snowflake import Snowflake

NETWORKS: dict[str, type[Network]] = {
    cls.name: cls
    for cls in (
        LatentCompletionTransformer,
        LargeLatentCompletionTransformer,
        RankedCompletionTransformer,
        CompletionTransformer,
        PCN,
        Snowflake,
        PoinTr,
        AdaPoinTr,
        DAPoinTr,
    )
}
