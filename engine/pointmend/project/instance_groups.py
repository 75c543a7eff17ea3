"""A model's groups of identical instances, and the user's constraints on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.completion.scan import Scan
from pointmend.project.project import Project, generate_key
from pointmend.project.records import Edit
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Annotation
from pointmend.project.text import format_count


@dataclass(frozen=True)
class GroupAnnotation(Annotation, kind="twinship"):
    affects_input: ClassVar[bool] = True

    kinship: GroupConstraints = GroupConstraints()  # noqa: RUF009

    def for_other_points(self) -> Self:
        return self

    def apply_to_scan(self, scan: Scan) -> Scan:
        return replace(scan, constraints=self.kinship)


class InstanceGroupSummary(NamedTuple):
    category: str | None
    members: tuple[str, ...]


def get_group_constraints(project: Project, name: str) -> GroupConstraints:
    return (project.store.get_record(GroupAnnotation, name) or GroupAnnotation()).kinship


def list_instance_groups(
    results: ResultCache, model: ModelSpec, categories: Collection[str | None]
) -> list[InstanceGroupSummary]:
    """Return the instance groups whose templates `model` uses for `categories`."""
    models, groups = results.get_models(model), list[InstanceGroupSummary]()
    for category in sorted(categories, key=lambda category: category or ""):
        templates = models.get_model(category).measured.templates
        groups += [
            InstanceGroupSummary(category, template.members) for template in templates if template.category == category
        ]
    return groups


def make_split_edit(project: Project, names: Sequence[str], others: Collection[str]) -> Edit:
    """Return an edit that adds cannot-link constraints between `names` and `others`; effective immediately."""
    edit = Edit(f"Split {format_count(len(names), 'scan')} from twins")
    for name in names:
        cannot_link = {*get_group_constraints(project, name).apart, *others} - set(names)
        edit.put_record(name, GroupAnnotation(GroupConstraints(None, tuple(sorted(cannot_link)))))
    return edit


def make_join_edit(project: Project, names: Sequence[str]) -> Edit:
    """Return an edit that must-links `names` and their existing groups; the next run fuses those that overlap."""
    keys, key = {get_group_constraints(project, name).joined for name in names} - {None}, generate_key()
    must_link = {
        *names,
        *(
            name
            for name, annotation in project.store.get_records(GroupAnnotation).items()
            if annotation.kinship.joined in keys
        ),
    }
    edit = Edit(f"Join {format_count(len(must_link), 'scan')} as twins")
    for name in sorted(must_link):
        cannot_link = tuple(other for other in get_group_constraints(project, name).apart if other not in must_link)
        edit.put_record(name, GroupAnnotation(GroupConstraints(key, cannot_link)))
    return edit
