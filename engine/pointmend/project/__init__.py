"""Project persistence and undoable edits."""

# Import every `Record` subclass to register it: loading, relinking and removal iterate over `RECORD_TYPES`.
from pointmend.project import instance_groups  # noqa: F401
from pointmend.project.annotations import records as _  # noqa: F401
