"""Export of a model without the scan data and names that adaptation adds to it."""

from dataclasses import replace
from pathlib import Path

from pointmend.errors import PointmendError
from pointmend.networks.categories import resolve_category
from pointmend.networks.files import save_model
from pointmend.networks.model import Model


def export_model(
    model: Model, path: Path, *, templates: bool = False, category_names: bool = False, overwrite: bool = False
) -> str:
    """Write `model` to `path` without scan names. Return a note on its templates and categories, or "".

    Templates, which contain measured points and depth images, are written only with `templates`. Categories that are
    not built in come from the user's directory names, so they are numbered unless `category_names` is true.
    """
    if path.exists() and not overwrite:
        raise PointmendError(f"{path}: already exists")
    if path.exists() and Path(model.name).exists() and path.samefile(model.name):
        raise PointmendError(f"{path}: is the model itself, which is never overwritten")
    aliases = {} if category_names else _make_category_aliases(model)
    exported_templates = tuple(
        replace(
            template,
            category=template.category and aliases.get(template.category, template.category),
            must_link_keys=(),
            members=tuple(f"shape {number}, view {index + 1}" for index in range(len(template.members))),
        )
        for number, template in enumerate(model.measured.templates if templates else (), 1)
    )
    exported = replace(
        model,
        categories=tuple(aliases.get(name, name) for name in model.categories),
        size_priors={aliases.get(name, name): prior for name, prior in model.size_priors.items()},
        measured=replace(model.measured, templates=exported_templates),
    )
    save_model(exported, path)
    notes = [f"The category “{name}” is stored as “{alias}”." for name, alias in aliases.items()]
    if (count := len(model.measured.templates)) and templates:
        notes.append(f"It holds the fused shapes of {count} of your objects, but no scan's name.")
    elif count:
        notes.append(f"The templates of {count} of your objects were left out, so its completions of them will differ.")
    return " ".join(notes)


def _make_category_aliases(model: Model) -> dict[str, str]:
    """Map each category name in `model` that is not a built-in category or synonym to "category N"."""
    names = [*model.categories, *model.size_priors, *(template.category for template in model.measured.templates)]
    aliases, numbers = {}, dict[int | str, int]()
    for name in names:
        if name and not resolve_category(name):
            index = model.get_category_index(name)  # spellings of one category share a number
            alias = f"category {numbers.setdefault(name if index < 0 else index, len(numbers) + 1)}"
            aliases[name] = alias
    return {name: alias for name, alias in aliases.items() if name != alias}
