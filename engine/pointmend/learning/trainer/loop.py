"""The training loop: time budget, stopping, checkpoints and resuming."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from pointmend.learning.methods.base import Method
from pointmend.learning.runs.control import RunControl, RunInterrupted
from pointmend.learning.runs.directory import Run, RunMetadata
from pointmend.learning.runs.estimates import format_summary
from pointmend.learning.runs.events import Checkpoint, Event, Finished, Notice, Started, Step
from pointmend.learning.selection.validator import Validator
from pointmend.learning.trainer.checkpointer import Checkpointer
from pointmend.learning.trainer.distributed import ProcessGroup
from pointmend.learning.trainer.state import TrainerState, load_state, save_state
from pointmend.learning.trainer.step import StepOutOfMemoryError, StepResult, TrainStep
from pointmend.networks.devices import get_gpu_error, has_native_bf16, is_asynchronous

_SECONDS_BETWEEN_SAVES = 30


class _DivergenceError(Exception):
    pass


class Trainer:
    def __init__(
        self,
        method: Method,
        run: Run,
        control: RunControl,
        validator: Validator | None = None,
        start_time: float | None = None,
    ):
        """`start_time` is the `time.monotonic()` value at which the run began, so that preparation time counts."""
        self.method, self.run, self.control = method, run, control
        self.config, self._distributed = method.config, ProcessGroup.from_environment()
        self._train_step = TrainStep(method, self._distributed)
        self.state = TrainerState(self.config.batch_size)
        self._last_time = time.monotonic() if start_time is None else start_time
        self._checkpoint_seconds = 0.0
        self._keep_best = True
        self._pending_results: deque[tuple[int, float, float, StepResult]] = deque()  # step, seconds, progress, result
        self._checkpointer = Checkpointer(method, run, validator)
        self._checkpoints: list[Checkpoint] = []

    def iter_events(self, metadata: RunMetadata | None = None, notices: Sequence[str] = ()) -> Iterator[Event]:
        """Train, from the run's saved state if it exists. Each event is stored before it is yielded.

        `metadata` is written only after all checks have passed. `notices` are yielded after `Started`. Under torchrun,
        only rank 0 yields events.
        """
        is_rank_zero = self._distributed.is_rank_zero
        with self.run.hold_lock() if is_rank_zero else nullcontext(), closing(self._train_step):
            try:
                self._restore_run(metadata or self.run.metadata)
            except RunInterrupted:
                return
            for event in self._run_training([*notices, *self._iter_device_notices()]):
                if is_rank_zero:
                    self.run.append_event(event)
                    # Save the state after the event, so that a kill between the two loses neither.
                    if isinstance(event, Checkpoint):
                        self._save_state()
                    yield event

    def _restore_run(self, metadata: RunMetadata) -> None:
        """Load the saved state, if any, and delete the events that it does not include."""
        events: list[Event] = []
        if self._distributed.run_on_rank_zero(self.run.state_path.exists):
            self.state = load_state(self.run.state_path, self.method, self._train_step.optimizer)
            with self.control.allow_interruption():
                events = self._distributed.run_on_rank_zero(partial(self._checkpointer.restore_events, self.state.step))
            self._checkpoints = [event for event in events if isinstance(event, Checkpoint)]
            self._last_time = time.monotonic()  # the preparation was counted when the run started
        if self.config.batch_size != self.run.metadata.settings.get("batch_size"):
            self.state.batch_size = self.config.batch_size
        if self._distributed.is_rank_zero:
            self.run.write_events(events)
            self.run.update_metadata(metadata)

    def _iter_device_notices(self) -> Iterator[str]:
        device = self.method.model.device
        if self.config.device == "auto" and (warning := get_gpu_error()):
            yield warning
        if self.config.precision == "bf16" and not has_native_bf16(device):
            yield f"This run is in bf16, which is slow on {device} here; the setting precision=float32 changes that."

    def _run_training(self, notices: Sequence[str]) -> Iterator[Event]:
        state, metadata = self.state, self.run.metadata
        yield Started(state.step, str(self.method.model.device), len({*metadata.trained, *metadata.held_out_names}))
        yield from (Notice(state.step, notice) for notice in notices)
        try:
            if not self._checkpoints:
                self._distributed.run_on_rank_zero(self._checkpointer.save_source)
                with self.control.allow_interruption():
                    source_checkpoint = self._save_checkpoint()
                yield source_checkpoint
            yield from self._run_steps()
            stopped = self._get_progress() < 1
            if stopped:
                self._save_state()  # first, because a job scheduler may kill the process while it scores the checkpoint
            if state.step != self._checkpoints[-1].step and (self._keep_best or not stopped):
                yield self._save_checkpoint()
        except RunInterrupted:
            yield Finished(0, state.seconds, True, format_summary([]))
            return
        except _DivergenceError as error:
            step = error.args[0]
            yield Notice(step, "The loss is no longer finite, so the run ends with the last good model.", True)
            # Omit the findings, because the current weights have diverged.
            yield Finished(step, state.seconds, False, format_summary(self._checkpoints), diverged=True)
            return
        findings = self.method.format_findings(self._checkpoints[-1].chosen) if self._distributed.is_rank_zero else []
        yield Finished(state.step, state.seconds, stopped, format_summary(self._checkpoints), findings)

    def _run_steps(self) -> Iterator[Event]:
        """Run the steps. A GPU step is reported after the next is queued; saving waits until all losses are finite."""
        state, lag = self.state, int(is_asynchronous(self.method.model.device))
        saved_at, next_checkpoint = state.seconds, self._schedule_checkpoint()
        while self._should_continue():
            try:
                result = self._train_step.run_step(state.step, self._get_progress(), state.batch_size)
            except StepOutOfMemoryError:
                state.batch_size //= 2
                yield Notice(state.step, f"Out of memory; going on with batches of {state.batch_size}.")
                continue
            state.step += 1
            self._update_elapsed_time()
            self._pending_results.append((state.step, state.seconds, self._get_progress(), result))
            yield from self._report_steps(max_pending=lag)
            is_first_checkpoint = state.step == 1 and self.method.checkpoint_first_step
            if (is_first_checkpoint or next_checkpoint <= self._get_progress()) and self._get_progress() < 1:
                yield from self._report_steps()
                yield self._save_checkpoint()
                next_checkpoint = self._schedule_checkpoint()
            elif state.seconds - saved_at > _SECONDS_BETWEEN_SAVES:
                yield from self._report_steps()
                self._save_state()
                saved_at = state.seconds
        yield from self._report_steps()

    def _report_steps(self, max_pending: int = 0) -> Iterator[Step]:
        while len(self._pending_results) > max_pending:
            step, seconds, progress, result = self._pending_results.popleft()
            finite, losses, stats = result.read_values()
            if self._distributed.all_reduce_max([not finite])[0]:
                raise _DivergenceError(step - 1)
            yield Step(step, seconds, progress, losses, stats)

    def _should_continue(self) -> bool:
        """Return whether to run another step. Blocks while paused; that time does not count towards the budget."""
        if self._get_progress() >= 1 and self.state.step:
            return False
        paused_at = time.monotonic()
        self.control.wait_while_paused()
        self._last_time += time.monotonic() - paused_at
        stopping, discarding = self._distributed.all_reduce_max([self.control.is_stopping, not self.control.keep_best])
        self._keep_best = not discarding
        return not stopping

    def _save_checkpoint(self) -> Checkpoint:
        state = self.state
        self._update_elapsed_time()
        start_seconds = state.seconds
        checkpoint = self._distributed.run_on_rank_zero(partial(self._checkpointer.save_checkpoint, state.step))
        if checkpoint is None:
            raise _DivergenceError(state.step)
        self._update_elapsed_time()
        self._checkpoint_seconds = state.seconds - start_seconds
        self._checkpoints.append(replace(checkpoint, seconds=state.seconds))
        return self._checkpoints[-1]

    def _schedule_checkpoint(self) -> float:
        """Return the progress at which the next checkpoint is due. Checkpoints take at most 20% of a time budget."""
        progress, count = self._get_progress(), self.config.checkpoints
        scheduled = (int(progress * count + 1e-9) + 1) / count - 1e-9
        if self.config.steps:
            return scheduled
        return max(scheduled, progress + 4 * self._checkpoint_seconds / (60 * self.config.minutes))

    def _get_progress(self) -> float:
        if self.config.steps:
            return min(1, self.method.get_progress(self.state.step))
        # Reserve time for the final checkpoint.
        budget = max(60 * self.config.minutes - self._checkpoint_seconds, 1e-9)
        return min(1, self.state.seconds / budget)

    def _update_elapsed_time(self) -> None:
        # All ranks use the same elapsed time, so that their control flow is identical.
        self.state.seconds += self._distributed.all_reduce_max([time.monotonic() - self._last_time])[0]
        self._last_time = time.monotonic()

    def _save_state(self) -> None:
        if self._distributed.is_rank_zero:
            save_state(self.run.state_path, self.method, self._train_step.optimizer, self.state)
