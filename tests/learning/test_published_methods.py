"""PointSFDA and DAPoinTr in the training loop, with every supported network."""

from contextlib import nullcontext
from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from pointmend.completion import inference
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.data.device_scans import DeviceScans
from pointmend.learning.data.pairs import Pair, StoredPairs
from pointmend.learning.data.sources import open_source
from pointmend.learning.data.targets import Target, Targets
from pointmend.learning.methods.base import StepContext
from pointmend.learning.methods.dapointr.method import Dapointr, DapointrConfig
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.sfda import Sfda, SfdaConfig
from pointmend.learning.methods.supervised import SupervisedConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run, RunMetadata
from pointmend.learning.runs.events import Finished, Step
from pointmend.learning.trainer.loop import Trainer
from pointmend.learning.training import train_model
from pointmend.networks.base import Inputs
from pointmend.networks.files import load_model
from pointmend.networks.model import Model
from pointmend.networks.registry import NETWORKS
from pointmend.networks.tensors import to_device

TRANSFORMER_SETTINGS = {"queries": 12, "first_centres": 24, "centres": 16, "width": 64, "wide": 32, "input_points": 64}
TRANSFORMER_SETTINGS |= {"encoder_blocks": 1, "decoder_blocks": 2}
SNOWFLAKE_SETTINGS = {"code_width": 16, "seeds": 16, "start_points": 20, "splits": (1, 2)}
SMALL_SETTINGS = {
    "planner": {"input_points": 64, "tokens": 8, "queries": 8, "encoder_blocks": 1, "decoder_blocks": 2},
    "mender": {"input_points": 64, "tokens": 8, "queries": 8, "encoder_blocks": 1, "decoder_blocks": 2},
    "pcn": {"coarse_points": 4, "code_width": 16, "input_points": 64},
    "snowflake": {**SNOWFLAKE_SETTINGS, "centres": 64, "input_points": 64},
    "pointr": {**TRANSFORMER_SETTINGS, "grid_side": 2},
    "adapointr": {**TRANSFORMER_SETTINGS, "code_width": 16, "denoising_queries": 4},
    "dapointr": TRANSFORMER_SETTINGS | SNOWFLAKE_SETTINGS,
}
CONFIGS = {"supervised": SupervisedConfig, "rescan": RescanConfig, "sfda": SfdaConfig, "dapointr": DapointrConfig}
TOKENLESS_NETWORKS = ("pcn", "snowflake", "adapointr")
COMBINATIONS = [
    (net, method)
    for net in SMALL_SETTINGS
    for method in CONFIGS
    if method != "dapointr" or net not in TOKENLESS_NETWORKS
]


def make_small_model(name):
    torch.manual_seed(0)
    network = NETWORKS[name](NETWORKS[name].config_type(**SMALL_SETTINGS[name]))
    return Model(network.eval(), "scan" if name in ("planner", "mender") else "canonical")


def make_scans(count=3, aligned=True):
    clouds = np.random.default_rng(0).uniform(-0.3, 0.3, (count, 150, 3)) * (1, 0.6, 0.3)
    return [
        Scan(Cloud.from_world(points), f"scan{index}", "table", aligned=aligned) for index, points in enumerate(clouds)
    ]


def make_targets(count):
    return Targets([Target(scan.name, preprocess_scan(scan).observation) for scan in make_scans(count)])


def start_run(directory, model, config, **options):
    if isinstance(config, SupervisedConfig):
        return train_model(None, directory, config, model=model, **options)
    return adapt_model(make_scans(), directory, config, model=model, **options)


def filter_steps(events):
    return [event for event in events if isinstance(event, Step)]


def load_weights(directory, step):
    return load_model(Run(directory).get_model_path(step)).network.state_dict()


@pytest.mark.parametrize(("network", "method"), COMBINATIONS)
def test_resumed_run_matches_uninterrupted_run(network, method, tmp_path):
    # Steps 3 and 4 of dapointr use pseudo-labels, and sfda's teacher is updated after step 2.
    extra = {"dapointr": {"fine_tuning": 0.5}, "sfda": {"ema_decay": 0.5}}.get(method, {})
    count = 4 if extra else 2
    extra |= {"optimizer": "adam"} if extra and network not in ("planner", "mender") else {}
    config = CONFIGS[method](steps=count, batch_size=2, checkpoints=1, device="cpu", precision="float32", **extra)
    model = make_small_model(network)
    uninterrupted = filter_steps(start_run(tmp_path / "straight", model, config))
    assert len(uninterrupted) == count
    assert np.isfinite([list(step.losses.values()) for step in uninterrupted[-1:]]).all()

    control = RunControl()
    for event in start_run(tmp_path / "broken", model, config, control=control):
        if isinstance(event, Step) and event.step == count - 1:
            control.stop()
    assert event.stopped
    assert [step.losses for step in filter_steps(start_run(tmp_path / "broken", None, config, resume=True))] == [
        uninterrupted[-1].losses
    ]
    weights = load_weights(tmp_path / "straight", count)
    torch.testing.assert_close(load_weights(tmp_path / "broken", count), weights, rtol=0, atol=0)
    assert any(not torch.equal(weights[key], value) for key, value in model.network.named_parameters())


@pytest.mark.parametrize(("network", "method"), COMBINATIONS)
def test_training_supports_batch_size_one_in_bf16(network, method, tmp_path):
    config = CONFIGS[method](steps=2, batch_size=1, checkpoints=1, precision="bf16")
    events = list(start_run(tmp_path / "run", make_small_model(network), config))
    assert len(filter_steps(events)) == 2
    assert isinstance(events[-1], Finished)


@pytest.mark.parametrize("network", SMALL_SETTINGS)
def test_bf16_inference_is_accurate_and_limited_to_opted_in_networks(network, monkeypatch):
    model, observation, clouds = make_small_model(network), preprocess_scan(make_scans(1)[0]).observation, []
    for native_bf16 in (False, True):
        monkeypatch.setattr(inference, "has_native_bf16", lambda _, native_bf16=native_bf16: native_bf16)
        clouds.append(inference.run_inference([observation], model)[0].fine)
    assert np.array_equal(*clouds) == (network in ("planner", "mender", "pcn", "pointr"))
    assert compute_nearest_distances(*clouds).mean() < 0.003


SFDA_TERMS = {"fine distillation", "coarse distillation", "mask consistency", "partial match"}
ALIGNMENT_TERMS = {"encoder tokens", "decoder tokens", "domain proxy", "domain query"}


@pytest.mark.parametrize(
    ("config_type", "preset", "settings", "expected"),
    [
        (SfdaConfig, "program", {"masks": 3, "mask": "nearest"}, SFDA_TERMS),
        (SfdaConfig, "program-adapointr", {}, SFDA_TERMS),
        (SfdaConfig, "paper", {"partial_weight": 0}, SFDA_TERMS - {"partial match"}),
        (SfdaConfig, "fine-only", {}, {"fine distillation", "partial match"}),
        (SfdaConfig, "distillation-only", {}, SFDA_TERMS - {"mask consistency"}),
        (SfdaConfig, "masks-only", {}, {"mask consistency", "partial match"}),
        (SfdaConfig, "feature-distillation", {}, SFDA_TERMS - {"coarse distillation"} | {"feature distillation"}),
        (SfdaConfig, "mean-teacher", {}, SFDA_TERMS - {"mask consistency"} | {"mean teacher"}),
        (DapointrConfig, "paper", {}, ALIGNMENT_TERMS | {"vote consistency"}),
        (DapointrConfig, "program", {}, ALIGNMENT_TERMS),
        (
            DapointrConfig,
            "program-real",
            {"domain_proxy": False},
            ALIGNMENT_TERMS - {"domain proxy"} | {"vote consistency"},
        ),
        (
            DapointrConfig,
            "program",
            {"encoder_tokens": False, "domain_query": False},
            {"decoder tokens", "domain proxy"},
        ),
        (DapointrConfig, "local-only", {}, {"local features"}),
        (DapointrConfig, "source-only", {}, set()),
    ],
)
def test_presets_and_settings_select_loss_terms(config_type, preset, settings, expected, tmp_path):
    config = config_type.from_settings(preset, steps=1, batch_size=2, checkpoints=1, **settings)
    [step] = filter_steps(start_run(tmp_path / "run", make_small_model("pointr"), config))
    assert set(step.losses) - {"coarse", "fine"} == expected


def test_dapointr_reports_chart_statistics(tmp_path):
    config = DapointrConfig(steps=2, batch_size=2, fine_tuning=0.5, checkpoints=1)
    alignment_step, fine_tuning_step = filter_steps(
        adapt_model(make_scans(5, aligned=False), tmp_path / "run", config, model=make_small_model("mender"))
    )
    assert 0 <= alignment_step.stats["discriminator accuracy"] <= 1
    assert alignment_step.stats["vote disagreement"] > 0
    assert round(fine_tuning_step.stats["pseudo-labels kept"], 6) in (0.2, 0.4, 0.6, 0.8)
    assert not ALIGNMENT_TERMS & set(fine_tuning_step.losses)


@pytest.mark.parametrize(("method_class", "network"), [(Sfda, "mender"), (Sfda, "snowflake"), (Dapointr, "pointr")])
def test_step_has_no_host_synchronisation(method_class, network, monkeypatch):
    """Tensors on the meta device have no values, so any device-to-host read raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # unsupported on the meta device
    model, rng = make_small_model(network), np.random.default_rng(0)
    method = method_class(method_class.config_type(), model, make_targets(2), open_source(None))
    batch_fn = method.make_batch_fn()
    method.parts.to("meta")
    method.scans = DeviceScans(method.targets, model)
    context = StepContext(0, 0.0, 2, rng, batch_fn and to_device(batch_fn(2, rng), model.device))
    terms, stats = method.compute_losses(context)
    method.finish_step(context)
    assert terms
    assert all(tensor.is_meta for tensor in (*terms.values(), *stats.values()))


def test_discriminator_rate_applies_only_to_discriminators():
    model, config = make_small_model("dapointr"), DapointrConfig(learning_rate=0.5, discriminator_rate=4)
    groups = Dapointr(config, model, make_targets(1), open_source(None)).make_optimizer().param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    for name, parameter in model.network.named_parameters():
        assert rates[parameter] == (2 if name.startswith("domain_pred") else 0.5)


def test_epochs_set_step_count_and_minutes_override_preset_epochs(tmp_path):
    config = SfdaConfig.from_settings("program", epochs=2, batch_size=2, checkpoints=1)
    assert len(filter_steps(start_run(tmp_path / "run", make_small_model("pcn"), config))) == 4
    assert SfdaConfig.from_settings("program", minutes=1).epochs == 0


def test_epoch_covers_scans_once_over_all_processes(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    method = Sfda(SfdaConfig(epochs=5, batch_size=2), make_small_model("pcn"), make_targets(12))
    assert method.config.steps == 5 * 2


def test_fine_tuning_epochs_count_kept_pseudo_labels(tmp_path):
    pairs = [Pair(target.observation, target.observation.points, "table") for target in make_targets(8).scans]
    config = DapointrConfig(epochs=4, batch_size=2, vote_weight=0, label_group=3, checkpoints=1, device="cpu")
    method = Dapointr(config, make_small_model("pointr"), make_targets(3), StoredPairs(pairs))
    run = Run.create_directory(tmp_path, RunMetadata("dapointr", asdict(config), "source", inputs={}))
    steps = filter_steps(Trainer(method, run, RunControl()).iter_events())
    # Two epochs of 8 source pairs, then two of 3 pseudo-labels.
    assert ["pseudo-labels kept" in step.stats for step in steps] == [False] * 8 + [True] * 4
    assert [method.get_epoch(step) for step in range(8, 12)] == [2, 2, 3, 3]
    assert [step.progress for step in steps[7:]] == [0.5, 0.625, 0.75, 0.875, 1]


@pytest.mark.parametrize(
    ("config_type", "preset"),
    [(SfdaConfig, preset) for preset in SfdaConfig.presets]
    + [(DapointrConfig, preset) for preset in ("paper", "program", "program-real")],
)
def test_published_presets_train_in_float32(config_type, preset):
    assert config_type.from_settings(preset).precision == "float32"


@pytest.mark.parametrize(("preset", "expected_count"), [("paper", 4), ("program", 2)])
def test_discriminator_count_follows_preset(preset, expected_count):
    model, config = make_small_model("dapointr"), DapointrConfig.from_settings(preset)
    method, rng = Dapointr(config, model, make_targets(2), open_source(None)), np.random.default_rng(0)
    terms, _ = method.compute_losses(StepContext(1, 0.0, 2, rng, method.make_batch_fn()(2, rng)))
    sum(terms.values()).backward()
    weights = {head[0].weight for head in method.discriminators.values()}
    assert len(weights) == expected_count
    assert all(weight.grad.any() for weight in weights)
    assert weights <= set(method.get_trainable_parameters())


def test_scheduled_batch_norm_momentum_reaches_recorded_graph():
    """Like a CUDA graph, a trace records tensors and freezes Python numbers."""
    model, points = make_small_model("pcn"), torch.rand(2, 64, 3)
    method = Sfda(SfdaConfig(batch_size=2, schedule="adapointr"), model, make_targets(2))
    method.get_lr_factor(StepContext(0, 0.0, 2, None))
    with torch.no_grad():
        graph = make_fx(lambda: model.network.train()(Inputs(points, None)).fine)()
        reference = model.copy().network
        for layer in reference.modules():
            if isinstance(layer, torch.nn.BatchNorm1d):
                layer.momentum = 0.225
        method.get_lr_factor(StepContext(20, 0.0, 2, None))
        points *= 2
        torch.testing.assert_close(graph(), reference(Inputs(points, None)).fine)
    for name, expected in reference.named_buffers():
        if "running" in name:
            torch.testing.assert_close(model.network.get_buffer(name), expected)


@pytest.mark.parametrize("network", TOKENLESS_NETWORKS)
def test_dapointr_raises_for_network_without_tokens(network, tmp_path):
    with pytest.raises(PointmendError, match=f"not {network}"):
        list(start_run(tmp_path / "run", make_small_model(network), DapointrConfig(steps=1)))
    assert not (tmp_path / "run").exists()


def test_sfda_raises_if_all_terms_are_disabled(tmp_path):
    config = SfdaConfig.from_settings("fine-only", fine_weight=0, partial_weight=0)
    with pytest.raises(PointmendError, match="every term"):
        list(start_run(tmp_path / "run", make_small_model("pcn"), config))
