"""Text summaries of reviews: of one scan, and of those that a run would use."""

from collections.abc import Sequence

from pointmend.project.annotations.records import FrozenCompletion, Review
from pointmend.project.project import Project
from pointmend.project.text import format_count


def summarise_reviews(project: Project, names: Sequence[str], uses_feedback: bool) -> str:
    """Describe the reviews and exclusions among `names` for a run; return "" if there are none."""
    excluded_count = sum(project.scans[name].excluded for name in names)
    names = [name for name in names if not project.scans[name].excluded]
    reviews, all_frozen = project.store.get_records(Review), project.store.get_records(FrozenCompletion)
    rejected = {name for name in names if name in reviews and reviews[name].verdict == "rejected"}
    frozen = {name: all_frozen[name] for name in names if name in all_frozen}
    targets = [completion for name, completion in frozen.items() if name not in rejected]
    counts = {
        "accepted": sum(not completion.corrected for completion in targets),
        "corrected": sum(completion.corrected for completion in targets),
        "with erased regions": sum(len(completion.erased) > 0 for completion in frozen.values()),
        "rejected": len(rejected),
    }
    sentences = []
    if breakdown := ", ".join(f"{count:,} {label}" for label, count in counts.items() if count):
        sentences.append(
            f"Uses your review: {breakdown}." if uses_feedback else "This method uses none of your review."
        )
    if excluded_count:
        sentences.append(f"Leaves out {format_count(excluded_count, 'excluded scan')}.")
    return " ".join(sentences)


def format_badge(project: Project, name: str) -> str:
    """Return the verdict and tags of scan `name` as one line."""
    review = project.store.get_record(Review, name) or Review()
    frozen = project.store.get_record(FrozenCompletion, name)
    return " · ".join(filter(None, [review.verdict, "corrected" if frozen and frozen.corrected else "", *review.tags]))
