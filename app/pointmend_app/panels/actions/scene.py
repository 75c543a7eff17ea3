"""The Scene menu."""

from pointmend.formats.labels.label import Convention
from pointmend.geometry.frame import AXES, Up
from pointmend.project.annotations.point_edits import make_remove_scene_edit, make_scene_units_edit, make_scene_up_edit
from pointmend.scenes.context import ENVIRONMENTS
from pointmend.scenes.segments import SurfaceType
from pointmend_app.panels.actions import exchange, labels, objects
from pointmend_app.panels.actions.context import Action, Context, has_scan, is_in_scene
from pointmend_app.panels.annotation.scene_view import UNITS
from pointmend_app.state.annotation.scene_completions import REPRESENTATIONS

_CLASS_SET_TITLES = {None: "Automatic", "indoor": "Indoor", "street": "Street", "kitti": "KITTI"}
_GROUND_THICKNESS_FACTORS = {"Thin": 0.5, "Usual": 1.0, "Thick": 2.0, "Very Thick": 4.0}


def _has_segments(context: Context) -> bool:
    visible = context.state.scenes.visibility
    return is_in_scene(context) and visible is not None and visible.segments is not None


def _get_scene_up(context: Context) -> Up | None:
    scenes = context.state.scenes
    return scenes.visibility.scene.context.up if scenes.visibility else scenes.record.up if scenes.record else None


def _make_setting_action(field: str, menu: str, title: str, value: str | None) -> Action:
    """Return an action that sets `field` of the scene's record to `value`; None has it inferred."""
    return Action(
        f"scene {field} {value or 'auto'}",
        f"Scene/{menu}",
        title,
        lambda c: exchange.update_scene(c, f"Set the scene's {field}", **{field: value}),
        enabled=is_in_scene,
        checked=lambda c: (record := c.state.scenes.record) and getattr(record, field) == value,
        section="ground",
    )


def _make_up_action(up: Up) -> Action:
    return Action(
        f"scene up {up}",
        "Scene/Up Axis",
        up.upper(),
        lambda c: c.workspace.push_edit(make_scene_up_edit(c.workspace.project, c.state.scenes.name or "", up)),
        enabled=is_in_scene,
        checked=lambda c: _get_scene_up(c) == up,
        section="ground",
    )


def _make_thickness_action(title: str, factor: float) -> Action:
    return Action(
        f"ground {title.lower()}",
        "Scene/Ground Layer",
        title,
        lambda c: c.state.scenes.set_display_options(thickness=factor),
        help="How much counts as ground. Make it thicker if grass or a rug joins objects up.",
        enabled=is_in_scene,
        checked=lambda c: c.state.scenes.display_options.thickness == factor,
        section="ground",
    )


def _make_units_action(title: str, metres_per_unit: float | None) -> Action:
    return Action(
        f"scene units {title.lower()}",
        "Scene/Units",
        title,
        lambda c: c.workspace.push_edit(
            make_scene_units_edit(c.workspace.project, c.state.scenes.name or "", metres_per_unit)
        ),
        help="With known units, the model uses each class's usual size.",
        enabled=is_in_scene,
        checked=lambda c: (record := c.state.scenes.record) and record.metres_per_unit == metres_per_unit,
        section="ground",
    )


def _make_surface_toggle(surface: SurfaceType, name: str, key: str) -> Action:
    return Action(
        f"hide {name}",
        "Scene/Show",
        name.title(),
        lambda c: c.state.scenes.set_display_options(hidden=c.state.scenes.display_options.hidden ^ {surface}),
        key,
        help="Hidden points cannot be clicked or lassoed.",
        enabled=_has_segments,
        checked=lambda c: surface not in c.state.scenes.display_options.hidden,
        section="ground",
    )


def _make_display_toggle(field: str, title: str, key: str = "", section: str = "guides") -> Action:
    return Action(
        f"show {field.replace('_', ' ')}",
        "Scene/Show",
        title,
        lambda c: c.state.scenes.set_display_options(**{field: not getattr(c.state.scenes.display_options, field)}),
        key,
        enabled=lambda c: is_in_scene(c) and (field != "photo" or c.state.photos.photo),
        checked=lambda c: getattr(c.state.scenes.display_options, field),
        section=section,
    )


def _make_form_action(form: str) -> Action:
    return Action(
        f"scene {form}",
        "Scene/Show",
        f"As {REPRESENTATIONS[form][0]}",
        lambda c: c.state.scenes.set_display_options(form=form, generated=True),
        enabled=is_in_scene,
        checked=lambda c: c.state.scenes.display_options.form == form,
        section="completions",
    )


def _make_box_export_action(convention: Convention, title: str) -> Action:
    return Action(
        f"export {convention}",
        "Scene/Export",
        f"{title} Boxes…",
        lambda c: labels.export_labels(c, convention),
        enabled=objects.has_objects,
        section="exchange",
    )


def _make_glb_action(name: str, title: str, *, fitted: bool) -> Action:
    return Action(
        name,
        "Scene/Export",
        title,
        lambda c: exchange.export_glb(c, fitted=fitted),
        help="For Blender or a game engine: a named node for each object, with its pivot at its base.",
        enabled=objects.has_objects,
        section="exchange",
    )


ACTIONS = [
    Action(
        "open scene",
        "Scene",
        "Open Scene…",
        exchange.open_scene,
        "Ctrl+Shift+G",
        "city-variant-outline",
        "A room or a street to cut objects out of.",
    ),
    Action(
        "scan as scene",
        "Scene",
        "Open This Scan as a Scene",
        lambda c: exchange.reopen_as_scenes(c, c.workspace.selected),
        help="For a room or a street that was opened as one object.",
        enabled=lambda c: exchange.get_file_entries(c, c.workspace.selected[:1]),
    ),
    Action(
        "show scene",
        "Scene",
        "Show the Scene",
        lambda c: c.annotator.show_scene(not c.annotator.in_scene) if c.state.scenes.names else exchange.open_scene(c),
        "Ctrl+G",
        "city-variant-outline",
        "Switch between the scene and the panes of one scan.",
        checked=lambda c: c.annotator.in_scene,
        toolbar=True,
    ),
    *objects.ACTIONS,
    _make_surface_toggle(SurfaceType.GROUND, "ground", "H"),
    _make_surface_toggle(SurfaceType.WALL, "walls", "W"),
    _make_surface_toggle(SurfaceType.CEILING, "ceiling", "U"),
    Action(
        "crop",
        "Scene/Show",
        "Crop to a Box",
        lambda c: c.annotator.toggle_tool("crop"),
        "Shift+X",
        "crop",
        "Show only what is in a box, which starts around the current object.",
        lambda c: is_in_scene(c) and c.state.scenes.visibility,
        lambda c: c.annotator.is_tool_active("crop"),
        "crop",
    ),
    Action(
        "uncrop",
        "Scene/Show",
        "Uncropped",
        lambda c: c.state.scenes.set_display_options(crop=None),
        "Ctrl+Shift+C",
        enabled=lambda c: is_in_scene(c) and c.state.scenes.display_options.crop,
        section="crop",
    ),
    _make_display_toggle("generated", "Completions", "V", "completions"),
    *map(_make_form_action, REPRESENTATIONS),
    _make_display_toggle("names", "Names"),
    _make_display_toggle("boxes", "All Boxes"),
    _make_display_toggle("box_views", "Top, Side and Front Views"),
    _make_display_toggle("photo", "Camera Image"),
    *(_make_thickness_action(*item) for item in _GROUND_THICKNESS_FACTORS.items()),
    *map(_make_up_action, AXES),
    _make_units_action("Work Them Out", None),
    *(_make_units_action(title, metres_per_unit) for title, (_, metres_per_unit) in UNITS.items()),
    _make_setting_action("environment", "Environment", "Automatic", None),
    *(_make_setting_action("environment", "Environment", name.title(), name) for name in ENVIRONMENTS),
    *(_make_setting_action("classes", "Class Set", title, name) for name, title in _CLASS_SET_TITLES.items()),
    Action(
        "scene classes custom",
        "Scene/Class Set",
        "Custom…",
        exchange.choose_classes,
        enabled=is_in_scene,
        checked=lambda c: (record := c.state.scenes.record) and record.classes not in _CLASS_SET_TITLES,
        section="ground",
    ),
    Action(
        "sensor",
        "Scene",
        "Sensor Position…",
        exchange.set_sensor,
        help="Where the file does not say. It tells the model which sides were hidden.",
        enabled=is_in_scene,
        section="ground",
    ),
    Action(
        "propose",
        "Scene",
        "Propose Objects",
        lambda c: c.state.scenes.set_display_options(proposing=not c.state.scenes.display_options.proposing),
        "",
        "shape-outline",
        "Colour everything that looks like an object. Click one to take it.",
        _has_segments,
        lambda c: c.state.scenes.display_options.proposing,
        "propose",
    ),
    Action(
        "take proposals",
        "Scene",
        "Cut Out All Proposals",
        lambda c: c.state.extractor.accept_proposals(),
        icon="check-all",
        enabled=_has_segments,
        section="propose",
    ),
    Action(
        "import labels",
        "Scene",
        "Import Labels…",
        labels.choose_labels,
        icon="import",
        help="Boxes of labelCloud, KITTI, SUSTechPOINTS, CVAT or OpenPCDet, or a label for each point.",
        enabled=is_in_scene,
        section="exchange",
    ),
    Action(
        "export labels",
        "Scene/Export",
        "Labels…",
        labels.export_labels,
        icon="export",
        enabled=objects.has_objects,
        section="exchange",
    ),
    Action(
        "export camera view",
        "Scene/Export",
        "KITTI Boxes in the Camera's View…",
        lambda c: labels.export_labels(c, "kitti", camera_view=True),
        help="Omits the objects outside the camera's image, as KITTI's own labels do.",
        enabled=objects.has_objects,
        section="exchange",
    ),
    *(_make_box_export_action(*item) for item in labels.BOX_FORMAT_TITLES.items()),
    _make_glb_action("export glb", "Meshes as One GLB…", fitted=False),
    _make_glb_action("export fitted glb", "Fitted Models as One GLB…", fitted=True),
    Action(
        "export scene",
        "Scene/Export",
        "The Completed Scene as One Cloud…",
        exchange.export_scene,
        help="The scene's points and every object's generated ones, in one file.",
        enabled=objects.has_objects,
        section="exchange",
    ),
    Action(
        "export objects",
        "Scene/Export",
        "A File for Each Object…",
        lambda c: c.commands.trigger_action("export"),
        enabled=objects.has_objects,
        section="exchange",
    ),
    Action(
        "export dataset",
        "Scene/Export",
        "All Scans as a Dataset…",
        exchange.export_dataset,
        help="Every scan, with accepted and corrected completions as truth, for adapt and train.",
        enabled=has_scan,
        section="exchange",
    ),
    Action(
        "remove scene",
        "Scene",
        "Remove the Scene",
        lambda c: c.workspace.push_edit(make_remove_scene_edit(c.workspace.project, c.state.scenes.name or "")),
        icon="close",
        help="Its objects go too. The file itself stays.",
        enabled=is_in_scene,
        section="remove",
    ),
]
