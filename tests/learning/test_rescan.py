from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.scan import Feedback, Scan
from pointmend.formats.writing import write_geometry
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import UPRIGHT
from pointmend.geometry.search import compute_nearest_distances
from pointmend.inference.model_set import open_model
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.data.pseudo_label import make_pseudo_label
from pointmend.learning.data.sources import open_source
from pointmend.learning.data.targets import Target, split_targets
from pointmend.learning.evaluation import compute_true_error
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.pairs import RescanPairs, _SamplingOptions
from pointmend.learning.methods.rescan.size_prior import estimate_size_prior
from pointmend.learning.methods.rescan.target_statistics import CategoryStatistics, estimate_target_statistics
from pointmend.learning.runs.directory import Run
from pointmend.learning.validation_cases import ValidationCase, compute_scan_errors, make_occlusion_cases
from pointmend.networks.files import load_model
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.virtual_scan import simulate_scan_pair


def make_target(scan, **feedback):
    observation, world_to_normalised, _ = preprocess_scan(scan)
    return Target.from_scan(
        replace(scan, feedback=Feedback(**feedback)), observation, world_to_normalised
    ), world_to_normalised


def compute_mean_error(scans, models):
    return np.mean([compute_true_error(scan, models.complete_scan(scan)) for scan in scans])


@pytest.fixture(scope="module")
def cars():
    """LiDAR scans of cars with a diagonal of 4,800 mm."""
    rng, scans = np.random.default_rng(0), []
    for seed in range(12):
        mesh = generate_shape("car", seed).mesh
        cloud, truth = simulate_scan_pair(Mesh(mesh.vertices * 4800, mesh.faces), "lidar", rng, corrupt=False)
        scans.append(Scan(cloud, f"car/{seed}", "car", truth=truth))
    return scans


@pytest.fixture(scope="module")
def size_prior_run(cars, tmp_path_factory):
    """The source model, the same model with a size prior for `cars`, and the run's findings."""
    directory = tmp_path_factory.mktemp("sized")
    config = RescanConfig(steps=1, batch_size=2, checkpoints=1, keep="last", twins=False, sensor=False)
    unlabelled = [replace(car, truth=None) for car in cars]
    findings = list(adapt_model(unlabelled, directory, config))[-1].findings
    return open_model(directory, step=0), open_model(directory, step=1), findings


def crop_scan(scan, scale=1, radius=1200):
    points = scan.cloud.world
    keep_mask = np.linalg.norm(points - points[0], axis=1) < radius
    cloud = Cloud.from_world(points[keep_mask] * scale, sensor=scan.cloud.sensor * scale)
    return replace(scan, cloud=cloud, truth=Cloud.from_world(scan.truth.world * scale))


def test_size_prior_is_in_scan_units_and_improves_truncated_scans(cars, size_prior_run):
    source, adapted, findings = size_prior_run
    assert not source.get_model("car").size_priors
    assert adapted.get_model("car").get_size_prior("Cars").diagonal == pytest.approx(4800, rel=0.12)
    assert any(sentence.startswith("car: usually 4") for sentence in findings)
    before, after = (compute_mean_error([crop_scan(car) for car in cars], models) for models in (source, adapted))
    assert after < 0.8 * before
    in_metres = crop_scan(cars[0], 0.001)
    np.testing.assert_array_equal(
        adapted.complete_scan(in_metres).cloud.points, source.complete_scan(in_metres).cloud.points
    )


@pytest.mark.parametrize("scale", [0.5, 2])
def test_size_prior_does_not_degrade_objects_of_other_sizes(cars, size_prior_run, scale):
    before, after = (
        compute_mean_error([crop_scan(car, scale, np.inf) for car in cars[:4]], models) for models in size_prior_run[:2]
    )
    assert after < 1.03 * before


def test_normalised_or_high_variance_scans_give_no_size_prior(cars):
    observed = [preprocess_scan(car) for car in cars]
    diagonals = [
        compute_min_upright_box(item.world_to_normalised.to_local(car.truth.world)).diagonal
        for item, car in zip(observed, cars, strict=True)
    ]

    def estimate_prior(units):
        return estimate_size_prior(
            [replace(item.observation, unit=unit) for item, unit in zip(observed, units, strict=True)], diagonals
        )

    assert estimate_prior([item.observation.unit for item in observed])
    assert not estimate_prior(np.ones(len(cars)))
    clouds = [item.observation.points for item in observed]
    assert not estimate_prior([1 / np.ptp(cloud, axis=0).max() for cloud in clouds])
    assert not estimate_prior([1 / np.linalg.norm(cloud - cloud.mean(0), axis=1).max() for cloud in clouds])
    assert not estimate_prior(np.geomspace(1, 5, len(cars)))


def test_training_on_unlabelled_scans_lowers_the_true_error(tiny_model, tmp_path):
    """Only the weights change, and the test scans are of other objects."""
    rng = np.random.default_rng(0)
    pairs = [simulate_scan_pair(generate_shape("table", seed).mesh, "depth", rng, corrupt=False) for seed in range(12)]
    scans = [Scan(cloud, str(index), "table") for index, (cloud, _) in enumerate(pairs[:8])]
    config = RescanConfig(steps=30, batch_size=4, learning_rate=4e-3, checkpoints=1, twins=False, sizes=False)
    list(adapt_model(scans, tmp_path, config, model=tiny_model))
    assert Run(tmp_path).read_selected_steps() == {"table": 0}  # none of 8 scans is held out
    test_scans = [Scan(cloud, category="table", truth=truth) for cloud, truth in pairs[8:]]
    untrained, trained = (compute_mean_error(test_scans, open_model(tmp_path, step=step)) for step in (1, 30))
    assert trained < 0.8 * untrained


def test_built_in_model_learns_novel_category_from_unlabelled_scans(tmp_path):
    """Uses spades, whose shaft length cannot be inferred from a cropped blade."""
    rng = np.random.default_rng(0)

    def make_spade_scan(name):
        block = generate_shape("cabinet", 0).mesh
        unit = block.vertices / np.ptp(block.vertices, axis=0) * rng.uniform(0.9, 1.1, 3)
        vertices = np.vstack([unit * (0.3, 0.25, 0.06), unit * (0.7, 0.04, 0.04) + (0.48, 0, 0)]).astype(np.float32)
        mesh = Mesh(vertices, np.vstack([block.faces, block.faces + len(unit)]))
        cloud, truth = simulate_scan_pair(mesh, "depth", rng, corrupt=False)
        return Scan(cloud, name, "spade", truth=truth)

    def crop_spade(scan):
        points, truth = scan.cloud.world, scan.truth.world
        keep_mask = np.linalg.norm(points - np.median(truth, axis=0), axis=1) < 0.33
        return replace(scan, cloud=Cloud.from_world(points[keep_mask], sensor=scan.cloud.sensor))

    config = RescanConfig(steps=40, batch_size=8, learning_rate=1e-3, checkpoints=1, twins=False, sizes=False)
    list(adapt_model([replace(make_spade_scan(str(index)), truth=None) for index in range(12)], tmp_path, config))
    test_scans = [crop_spade(make_spade_scan("new")) for _ in range(5)]
    before, after = (compute_mean_error(test_scans, open_model(tmp_path, step=step)) for step in (0, 40))
    assert after < 0.6 * before


def test_pseudo_label_excludes_erased_regions_and_keeps_measured_points(sample_scans):
    model, (unedited, world_to_normalised) = load_model(), make_target(sample_scans[0])
    pseudo_label = make_pseudo_label(unedited, model)
    erased = pseudo_label[compute_nearest_distances(pseudo_label, unedited.observation.points) > 0.04]
    assert len(erased) > 50
    corrected = make_pseudo_label(
        make_target(sample_scans[0], empty=Cloud.from_world(world_to_normalised.to_world(erased)))[0], model
    )
    assert compute_nearest_distances(erased, corrected).min() > 0.02
    assert np.quantile(compute_nearest_distances(unedited.observation.points, corrected), 0.99) < 0.03


def test_training_on_approved_completion_lowers_its_error(sample_scans, tiny_model, tmp_path):
    scan = sample_scans[0]
    approved_scan = replace(scan, truth=None, feedback=Feedback(approved=scan.truth))
    config = RescanConfig(steps=25, batch_size=4, learning_rate=3e-3, checkpoints=1, rescan_share=0, blend=1)
    list(adapt_model([approved_scan], tmp_path, config, model=tiny_model))
    before, after = (compute_mean_error([scan], open_model(tmp_path, step=step)) for step in (0, 25))
    assert after < 0.9 * before


def test_reference_shapes_include_approved_and_exclude_rejected_scans(sample_scans, tiny_model):
    scans, config = [replace(scan, category="plinth") for scan in sample_scans], RescanConfig(sensor=False)
    approved = make_target(scans[0], approved=scans[0].truth)[0]
    [plinths] = estimate_target_statistics(
        [approved, *(make_target(scan)[0] for scan in scans[1:])], tiny_model, config
    ).categories
    assert (len(plinths.reviewed_shapes), len(plinths.pseudo_labels)) == (1, 4)
    rng, pairs = np.random.default_rng(0), RescanPairs([plinths], None, 0, (), None, config)
    for _ in range(6):
        pair = pairs._sample_from_shapes(plinths.reviewed_shapes, _SamplingOptions(0.1, 0.75), plinths, False, rng)
        assert np.median(compute_nearest_distances(pair.observation.points, pair.truth)) < 0.02
        assert np.sort(np.ptp(pair.truth, axis=0))[-1] < 1
    rejected = [make_target(scan, approved=scan.truth, rejected=True)[0] for scan in scans]
    [plinths] = estimate_target_statistics(rejected, tiny_model, config).categories
    assert not plinths.reviewed_shapes
    assert not plinths.pseudo_labels


def test_source_meshes_are_sampled_only_for_their_category(tmp_path):
    slab = generate_shape("cabinet", 0).mesh
    write_geometry(
        tmp_path / "plinths/a.stl", Mesh((slab.vertices * (1, 1, 0.02) @ UPRIGHT["y"]).astype(np.float32), slab.faces)
    )
    source, rng = open_source(tmp_path, generators="none"), np.random.default_rng(0)
    category_stats = [CategoryStatistics("plinth", 9, ["other"], 0), CategoryStatistics("chair", 9, ["chair"], 0)]
    pairs = RescanPairs(category_stats, None, 0, (), source, RescanConfig())
    samples = [pairs.sample_pair(rng, False) for _ in range(40)]
    flat = [pair.observation.category for pair in samples if np.ptp(pair.truth[:, 2]) < 0.05]
    assert len(flat) > 5
    assert set(flat) == {"plinth"}


def test_label_free_score_ranks_truth_above_partial_and_scattered_points(sample_scans, tiny_model):
    targets = [make_target(scan, approved=scan.truth)[0] for scan in sample_scans]
    cases, rng = [make_occlusion_cases(item.observation, 2) for item in targets], np.random.default_rng(0)
    trained, untrained = (compute_scan_errors(dict(enumerate(cases)), model) for model in (load_model(), tiny_model))
    assert all(trained[index] < untrained[index] for index in trained)
    for item, (case, _) in zip(targets, cases, strict=True):
        scattered = np.concatenate([item.approved, rng.uniform(-0.7, 0.7, (4000, 3))])
        assert case.compute_error(item.approved) < 0.5 * min(
            case.compute_error(case.observation.points), case.compute_error(scattered)
        )


def test_retained_outliers_raise_the_label_free_score_and_isolated_ones_are_not_required(sample_scans):
    observation = make_target(sample_scans[0])[0].observation
    clean, sensor = observation.points, observation.sensor
    behind = np.float32(clean[::10] + 0.1 * (clean[::10] - sensor))
    noisy = replace(observation, points=np.concatenate([clean, behind]))
    filtered_case = ValidationCase(noisy, clean, sensor)
    assert filtered_case.compute_error(noisy.points) > 1 + filtered_case.compute_error(clean)
    unfiltered_case = ValidationCase(noisy, np.concatenate([clean, behind[:3]]), sensor)
    assert unfiltered_case.compute_error(clean) < 0.1


def test_frontal_view_case_penalises_missing_depth(cars):
    cases = [
        (item, make_occlusion_cases(item.observation, 2)[1])
        for item in (make_target(car, approved=car.truth)[0] for car in cars)
    ]
    frontal = [(item, case) for item, case in cases if case.observation.sensor is not case.viewpoint]
    assert frontal
    assert all(
        case.compute_error(item.approved) < case.compute_error(case.observation.points) for item, case in frontal
    )


def test_scans_are_subsampled_at_read_deadline_and_run_resumes(sample_scans, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("pointmend.learning.adaptation._MIN_READ_COUNT", 2)
    config = RescanConfig(minutes=0.001, batch_size=1)
    monkeypatch.setattr("pointmend.learning.adaptation._READ_TIME_FRACTION", 0)
    assert "2 of the 6 scans" in next(iter(list(adapt_model(sample_scans, tmp_path, config, model=tiny_model)))).message
    assert list(adapt_model(sample_scans, tmp_path, replace(config, steps=3), resume=True))[-1].step == 3


def test_split_holds_out_20_percent_except_reviewed_scans_and_small_categories(sample_scans):
    chair, table = make_target(sample_scans[0])[0], make_target(sample_scans[3])[0]
    chairs = [replace(chair, name=str(n), approved=chair.observation.points if n < 10 else None) for n in range(20)]
    train_targets, validation_targets = split_targets([*chairs, table])
    held_out = set(validation_targets) - set(train_targets)
    assert len(held_out) == 4
    assert not any(item.is_reviewed for item in held_out)
    assert all(item in train_targets and item in validation_targets for item in chairs[:10])
    assert table in train_targets
    assert table in validation_targets


def test_blend_interpolates_source_and_trained_weights(sample_scans, tiny_model, tmp_path):
    for blend in (0.5, 1):
        config = RescanConfig(steps=2, batch_size=2, checkpoints=1, blend=blend, learning_rate=0.01)
        list(adapt_model([replace(sample_scans[0], truth=None)], tmp_path / str(blend), config, model=tiny_model))
    source, first, half, student = (
        load_file(Run(tmp_path / name).get_model_path(step))
        for name, step in (("1", 0), ("1", 1), ("0.5", 2), ("1", 2))
    )
    assert not torch.allclose(source["slots"], student["slots"])
    torch.testing.assert_close(first, source, rtol=0, atol=0)
    torch.testing.assert_close(half, {key: (source[key] + student[key]) / 2 for key in source})
