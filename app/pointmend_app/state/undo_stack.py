"""The undo stack."""

from PySide6.QtCore import QObject, Signal

from pointmend.project.records import Edit
from pointmend.project.store import RecordStore


class UndoStack(QObject):
    """Applies, undoes and redoes edits. An edit that cannot be saved raises and leaves the stack unchanged."""

    applied = Signal(Edit)  # after a push, undo or redo, with the applied edit

    def __init__(self, store: RecordStore, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._store = store
        self._edits: list[Edit] = []  # undo edits before `index`, redo edits from `index` on
        self.index = 0

    @property
    def labels(self) -> list[str]:
        """The label of every edit, oldest first. The first `index` edits are applied."""
        return [edit.label for edit in self._edits]

    @property
    def can_undo(self) -> bool:
        return self.index > 0

    @property
    def can_redo(self) -> bool:
        return self.index < len(self._edits)

    def push(self, edit: Edit, *, merge: bool = False) -> None:
        """Apply `edit`. With `merge`, coalesce it with the previous edit if their labels and record keys match."""
        if not edit.changes:
            return
        inverse = self._store.apply(edit)
        last = self._edits[-1] if merge and self.can_undo and not self.can_redo else None
        if last is None or last.label != edit.label or last.changes.keys() != edit.changes.keys():
            self._edits[self.index :] = [inverse]
            self.index += 1
        self.applied.emit(edit)

    def undo(self) -> None:
        if self.can_undo:
            self._invert_edit(self.index - 1, self.index - 1)

    def redo(self) -> None:
        if self.can_redo:
            self._invert_edit(self.index, self.index + 1)

    def set_index(self, index: int) -> None:
        """Undo or redo until `index` edits are applied."""
        for _ in range(self.index - index):
            self.undo()
        for _ in range(index - self.index):
            self.redo()

    def _invert_edit(self, position: int, index: int) -> None:
        edit = self._edits[position]
        self._edits[position] = self._store.apply(edit)
        self.index = index
        self.applied.emit(edit)
