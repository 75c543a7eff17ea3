"""File > Open Example."""

from pointmend.project.runs import ModelId


def test_example_opens_scans_model_and_settings_and_adapts(user):
    user.trigger_action("example dapointr")
    panel, models, scans = user.panels["adapt"], user.state.models, user.workspace.project.scans
    assert all(scan.aligned and scan.has_truth for scan in scans.values())
    assert 0 < len(panel.get_scan_names()) < len(scans)
    assert models.format_title(models.source) == "small-pointr"
    assert panel.method.value == "dapointr"
    assert panel.form.get_settings()["clean_source"]
    assert "Press Adapt" in user.messages[-1].text

    user.trigger_action("example sfda")
    models.set_source(ModelId())
    user.trigger_action("example sfda")
    assert panel.method.value == "sfda"
    assert models.format_title(models.source) == "small-pcn"
    assert len(models.model_ids) == 3  # the built-in model, and each example's once

    user.start_run()
    user.wait_for_runs()
    layers = [setup.layer.kind for setup in user.state.views.panes]
    assert {"raw", "masked", "skeleton", "truth"} <= set(layers)
    for pane_index in range(len(layers)):
        assert user.get_shapes(pane_index)
