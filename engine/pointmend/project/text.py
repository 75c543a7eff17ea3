"""Formatting of user-visible names, counts and durations."""


def make_unique_name(base_name: str, used_names: set[str]) -> str:
    """Return `base_name`, numbered if in `used_names`, which is case-folded for case-insensitive file systems."""
    name, number = base_name, 1
    while name.casefold() in used_names:
        number += 1
        name = f"{base_name} ({number})"
    return name


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return (
        f"{minutes} min {remainder} s" if minutes and remainder else f"{minutes} min" if minutes else f"{remainder} s"
    )
