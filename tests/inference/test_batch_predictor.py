from dataclasses import replace

import numpy as np
import pytest

from pointmend.completion.pipeline import complete_scan
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.search import compute_nearest_distances
from pointmend.inference import batch_predictor
from pointmend.inference.batch_predictor import BatchPredictor
from pointmend.inference.model_set import open_model


def test_batching_matches_single_completion_and_isolates_errors(sample_scans):
    def raise_read_error():
        raise PointmendError("unreadable")

    scans = [replace(scan, guess=guess) for scan, guess in zip(sample_scans, (0, "hedge", 0, 0, 0, 0), strict=True)]
    loaders = [lambda scan=scan: scan for scan in scans]
    loaders[2], loaders[5] = raise_read_error, lambda: replace(scans[5], cloud=Cloud.from_world(np.ones((9, 3))))
    model, batch_sizes = open_model(), []
    complete_scans = model.complete_scans
    model.complete_scans = lambda scans: batch_sizes.append(len(scans)) or complete_scans(scans)
    predictor = BatchPredictor(loaders, [model], batch_size=4)
    for index, scan in enumerate(scans):
        if index in (2, 5):
            with pytest.raises(PointmendError, match="unreadable" if index == 2 else "single point"):
                predictor.get_result(index)
        else:
            loaded, [actual] = predictor.get_result(index)
            assert loaded is scan
            assert compute_nearest_distances(actual.raw.points, complete_scans([scan])[0].raw.points).mean() < 1e-4
    assert batch_sizes == [3, 2, 1, 1]


def test_workers_tolerate_invalid_scans_skipped_indices_and_termination(sample_scans, tiny_model, monkeypatch):
    monkeypatch.setattr(batch_predictor, "_MIN_SCANS_FOR_WORKERS", 0)
    monkeypatch.setattr(batch_predictor, "count_available_cores", lambda: 2)
    scans, model, local_scans = sample_scans * 5, open_model(tiny_model), []
    scans[4] = replace(scans[4], cloud=Cloud.from_world(np.ones((9, 3))))
    predictor = BatchPredictor([lambda scan=scan: scan for scan in scans], [model], batch_size=2)

    def check_result(index):
        loaded, [actual] = predictor.get_result(index)
        assert loaded is scans[index]
        assert compute_nearest_distances(actual.raw.points, complete_scan(loaded, tiny_model).raw.points).mean() < 1e-4

    check_result(0)
    predictor._pool._startup_futures[0].result()
    complete_scans = model.complete_scans
    model.complete_scans = lambda batch: local_scans.extend(batch) or complete_scans(batch)
    for index in (1, 2, 3):
        check_result(index)
    with pytest.raises(PointmendError, match="single point"):
        predictor.get_result(4)
    for index in (5, 9, 10):
        check_result(index)
    assert local_scans == scans[4:6]
    for worker in list(predictor._pool._executor._processes.values()):
        worker.kill()
    for index in range(11, len(scans)):
        check_result(index)
