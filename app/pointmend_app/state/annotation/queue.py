"""The queue of unreviewed scans, by descending uncertainty."""

from collections import Counter

from pointmend.project.annotations.records import Review, Verdict
from pointmend_app.state.annotation.editor import ScanEditor
from pointmend_app.state.learning.scores import ScoreController
from pointmend_app.state.workspace import Workspace


class ReviewQueue:
    def __init__(self, workspace: Workspace, scores: ScoreController, editor: ScanEditor) -> None:
        self._workspace, self._scores, self._editor = workspace, scores, editor

    @property
    def counts(self) -> Counter[Verdict | None]:
        """Scan counts by verdict; the key None counts unreviewed scans."""
        scans = self._workspace.project.scans.items()
        return Counter(verdict for name, record in scans if (verdict := self.get_verdict(name)) or not record.excluded)

    def get_verdict(self, name: str | None) -> Verdict | None:
        return (self._workspace.project.store.get_record(Review, name or "") or Review()).verdict

    def request_scores(self) -> bool:
        """Start computing every scan's uncertainty. Return False if another measurement is in progress."""
        scores = self._scores
        if scores.is_measuring:
            return False
        scores.request_scores([scores.best_model])
        return True

    def rank_scans(self, verdict: Verdict | None = None) -> dict[str, float | None]:
        """Return the uncertainty of each scan with `verdict`, in descending order, with unmeasured scans last."""
        scans = self._workspace.project.scans
        names = [
            name
            for name in sorted(scans)
            if self.get_verdict(name) == verdict and (verdict or not scans[name].excluded)
        ]
        scores = self._scores.get_scores(self._scores.best_model, names)
        values = {name: scores.get(name, {}).get("uncertainty") for name in names}
        return dict(sorted(values.items(), key=lambda item: -(item[1] or 0)))

    def set_verdict(self, verdict: Verdict) -> None:
        """Set the current scan's `verdict` and select the next scan. Repeating the current verdict clears it."""
        current = self._workspace.current
        if current is None or self.get_verdict(current) == verdict:
            self._editor.set_verdict(None)
            return
        self._editor.set_verdict(verdict)
        unreviewed = [
            name for name in self.rank_scans() if name != current and name not in self._editor.edit_queue.pending
        ]
        if unreviewed:
            self._workspace.select_scan(unreviewed[0])
