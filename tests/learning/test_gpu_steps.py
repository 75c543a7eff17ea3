"""GPU-specific step behaviour, mocked on a CPU: asynchronous results and graph replay."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.fx.experimental.proxy_tensor import make_fx

from pointmend.geometry import neighbours
from pointmend.geometry.kernels import torch_kernels
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.data.pairs import sample_batch
from pointmend.learning.data.sources import open_source
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.supervised import Supervised, SupervisedConfig
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Checkpoint, Step
from pointmend.learning.trainer import cuda_graphs, loop, step, step_graph, tuning
from pointmend.learning.trainer.replay_buffer import ReplayBuffer
from pointmend.learning.training import train_model
from pointmend.networks.builtin.latent_transformer import LatentCompletionTransformer, LatentTransformerConfig
from pointmend.networks.model import Model
from pointmend.networks.published.pcn import PCN, PCNConfig
from pointmend.networks.tensors import collect_tensors, map_tensors

CONFIG = SupervisedConfig(steps=6, batch_size=2, checkpoints=2, device="cpu", precision="float32")


@pytest.fixture
def mock_cuda_graphs(monkeypatch):
    """Return a function that installs mock capture functions and returns the list of replayed method names."""

    def install_mock(capture, capture_step=None):
        replays, profile = [], cuda_graphs._MethodCall.profile_function

        def capture_and_count(call):
            function = capture(call)
            return lambda *tensors: replays.append(call.name) or function(*tensors)

        for module in (loop, step):
            monkeypatch.setattr(module, "is_asynchronous", lambda _: True)
        monkeypatch.setattr(step_graph, "_capture_step", capture_step)
        monkeypatch.setattr(Supervised, "is_graph_capturable", capture_step is not None)
        monkeypatch.setattr(cuda_graphs, "_capture_call", capture_and_count)
        monkeypatch.setattr(
            cuda_graphs._MethodCall,
            "profile_function",
            lambda call, function: (*profile(call, function)[:2], function == call.run_eager),
        )
        return replays

    return install_mock


def capture_without_cuda(call, capture=cuda_graphs._capture_call):
    """Run `capture` without CUDA; the parameters are still passed as arguments."""
    with patch.object(cuda_graphs, "_make_graphed_callable", lambda call, function, samples: function):
        return capture(call)


def raise_capture_error(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_wrong_output(call):
    return lambda *tensors: tuple(tensor * 2 for tensor in call.run_eager(*tensors))


@pytest.mark.parametrize(
    ("network", "capture", "replay_count", "expected_log"),
    [
        ("mender", capture_without_cuda, 3 + 4, ""),
        ("pcn", capture_without_cuda, 3 + 4, ""),
        ("mender", raise_capture_error, 0, "not permitted"),
        ("pcn", capture_wrong_output, 3, "other results"),
    ],
)
def test_losses_match_eager_for_any_call_capture_result(
    tiny_model, tmp_path, mock_cuda_graphs, caplog, network, capture, replay_count, expected_log
):
    model = tiny_model if network == "mender" else Model(PCN(PCNConfig(4, 32, 64)))
    expected = list(train_model(None, tmp_path / "plain", CONFIG, model=model))
    replays = mock_cuda_graphs(capture)
    actual = list(train_model(None, tmp_path / "gpu", CONFIG, model=model))
    assert [(type(event), event.step) for event in actual] == [(type(event), event.step) for event in expected]
    losses = [[event.losses for event in events if isinstance(event, Step)] for events in (actual, expected)]
    torch.testing.assert_close(*losses, rtol=2e-3, atol=1e-6)
    assert replays.count("forward") == replays.count("supervised_losses") == replay_count
    assert expected_log in caplog.text
    if network == "pcn":
        states = [load_file(Run(tmp_path / name).get_model_path(3)) for name in ("gpu", "plain")]
        torch.testing.assert_close(*(state["first_conv.1.running_var"] for state in states))


def capture_by_tracing(step_fn, _):
    """Trace `step_fn`. Like a capture, a trace records operations and tensors, and freezes Python values."""
    nested = []
    graph = make_fx(lambda: nested.append(step_fn()) or collect_tensors(nested))()

    @torch.no_grad()
    def replay_trace():
        outputs = iter(graph())
        return map_tensors(nested[0], lambda _: next(outputs))

    return replay_trace


def capture_no_op(step_fn, _):
    outputs = step_fn()
    return lambda: outputs


@pytest.mark.parametrize(
    ("method", "capture_step", "expected_log"),
    [
        ("rescan", capture_by_tracing, "step runs as one"),
        ("train", raise_capture_error, "not permitted"),
        ("train", capture_no_op, "other results"),
    ],
)
def test_losses_match_eager_for_any_step_capture_result(
    sample_scans, tmp_path, mock_cuda_graphs, caplog, monkeypatch, method, capture_step, expected_log
):
    # Searches that go through NumPy cannot be traced.
    monkeypatch.setattr(neighbours, "_has_cpu_kernel", lambda _: False)
    monkeypatch.setattr(torch_kernels, "solve_assignment", lambda costs: costs.argmin(2))
    torch.manual_seed(0)
    small = {"input_points": 64, "tokens": 8, "queries": 8, "encoder_blocks": 1, "decoder_blocks": 1, "prior_blocks": 1}
    model = Model(LatentCompletionTransformer(LatentTransformerConfig(categories=0, **small)), frame="scan")
    settings = {"steps": 7, "batch_size": 2, "checkpoints": 1, "precision": "float32"}

    def collect_losses(name):
        if method == "train":
            events = train_model(None, tmp_path / name, SupervisedConfig(**settings), model=model)
        else:
            config = RescanConfig(**settings, sensor=False, twins=False)
            events = adapt_model(sample_scans[:2], tmp_path / name, config, model=model)
        return [event.losses for event in events if isinstance(event, Step)]

    expected, replays = collect_losses("plain"), mock_cuda_graphs(capture_without_cuda, capture_step)
    with caplog.at_level("INFO"):
        torch.testing.assert_close(collect_losses("gpu"), expected, rtol=2e-3, atol=1e-6)
    assert expected_log in caplog.text
    assert bool(replays) == (capture_step is not capture_by_tracing)
    weights = (load_file(Run(tmp_path / name).get_model_path(7)) for name in ("gpu", "plain"))
    # Softmax is invariant to these biases, so their Adam updates consist of rounding errors.
    weights = (
        {name: tensor for name, tensor in state.items() if not name.endswith(("key.bias", "pooling.bias"))}
        for state in weights
    )
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


def test_asynchronously_reported_divergence_is_not_saved(tiny_model, tmp_path, mock_cuda_graphs, monkeypatch):
    mock_cuda_graphs(raise_capture_error)
    compute_losses = Supervised.compute_losses

    def compute_nan_losses(self, context):
        result = compute_losses(self, context)
        return result._replace(terms={"all": sum(result.terms.values()) * (np.nan if context.step == 3 else 1)})

    monkeypatch.setattr(Supervised, "compute_losses", compute_nan_losses)
    events = list(train_model(None, tmp_path, CONFIG, model=tiny_model))
    assert events[-2].failure
    assert [event.step for event in events if isinstance(event, Step | Checkpoint)] == [0, 1, 2, 3, 3]
    assert all(tensor.isfinite().all() for tensor in load_file(Run(tmp_path).state_path).values())


def test_network_copied_during_replay_is_independent(tiny_model):
    inputs = sample_batch(open_source(None), tiny_model, 1, np.random.default_rng(0)).inputs
    with cuda_graphs.CudaGraphs(tiny_model.network).enable_replay():
        model_copy = tiny_model.copy()
    model_copy.network(inputs).fine.sum().backward()
    assert all(parameter.grad is None for parameter in tiny_model.network.parameters())


def test_step_result_accepts_tensor_and_float_stats():
    result = step.StepResult(torch.ones(()), {"a": torch.tensor(2.0)}, {"b": 0.0, "c": torch.tensor(4)})
    assert result.read_values() == (True, {"a": 2}, {"b": 0, "c": 4})


def test_batch_size_scales_with_gpu_and_persists_on_resume(monkeypatch):
    def resolve_config(sm_count, config, stored=None):
        monkeypatch.setattr(tuning, "count_multiprocessors", lambda _: sm_count)
        monkeypatch.setattr(tuning, "choose_worker_count", lambda *_: (12, True))
        return tuning.resolve_config(config, torch.device("cpu"), 1, stored)

    default = SupervisedConfig()

    def get_tuned_values(config):
        return (config.batch_size, config.learning_rate, config.reuse)

    assert get_tuned_values(resolve_config(0, default)) == (default.batch_size, default.learning_rate, 1)
    large, small = resolve_config(132, default), resolve_config(30, default)
    assert (large.batch_size, large.reuse, small.batch_size) == (256, 2, 56)
    assert default.learning_rate < small.learning_rate < large.learning_rate < 2.5 * default.learning_rate
    assert (
        resolve_config(132, SupervisedConfig.from_settings(batch_size=default.batch_size)).batch_size
        == default.batch_size
    )
    assert resolve_config(132, SupervisedConfig.from_settings(learning_rate=0.1)).learning_rate == 0.1
    assert resolve_config(0, default, vars(large)) == resolve_config(0, large) == large


def test_replay_buffer_keeps_rows_aligned_and_matches_echo_factor():
    buffer, rng, sampled_ids = ReplayBuffer(4, 8), np.random.default_rng(0), []
    for start in range(0, 2000, buffer.count_new_pairs(8)):
        new_ids = torch.arange(start, start + 2)
        ids, (points,) = buffer.sample_batch((new_ids, [new_ids[:, None, None].expand(2, 5, 3).float()]), 8, rng)
        assert points.shape == (8, 5, 3)
        assert (points == ids[:, None, None]).all()
        assert ids.min() > start - 512
        sampled_ids += ids.tolist()
    counts = np.bincount(sampled_ids)
    assert counts.min() >= 1
    assert counts[600:1400].mean() == pytest.approx(4, abs=0.3)


def test_data_echoing_samples_fewer_pairs(tiny_model, tmp_path):
    config = SupervisedConfig(steps=3, batch_size=4, reuse=4, checkpoints=1)
    with patch.object(
        step.BatchLoader, "get_batch", autospec=True, side_effect=step.BatchLoader.get_batch
    ) as get_batch:
        *_, last = train_model(None, tmp_path, config, model=tiny_model)
    assert last.step == 3
    assert [call.args[2] for call in get_batch.call_args_list] == [1, 1, 1]
