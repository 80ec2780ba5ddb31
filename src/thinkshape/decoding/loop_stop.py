"""DiScO's repetition elimination while the thinking is written, instead of after the cap."""

from dataclasses import replace

from thinkshape.core.loops import loop_onset
from thinkshape.core.types import Completion, Request
from thinkshape.decoding.base import Decoding, Job, PlannedCall
from thinkshape.decoding.continuing import answered, answering_calls, is_cut_off_thinking, up_to
from thinkshape.tasks import Task


class LoopStop(Decoding):
    name = "loop-stop"

    def plan(self, request: Request, task: Task) -> list[PlannedCall]:
        return [PlannedCall(replace(request, stop_loops=True)), *answering_calls(request)]

    def write(self, job: Job) -> Completion:
        written = job.calls.one(replace(job.request, stop_loops=True))
        # A server that does not stream lets the loop run to the cap.
        onset = loop_onset(written.text) if is_cut_off_thinking(written) else None
        if onset is None and not written.cancelled:
            return written
        return answered(job, up_to(written, onset, job.tokenizer) if job.can_continue else written)
