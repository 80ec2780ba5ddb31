"""DiScO's repetition elimination while the thinking is written, instead of after the cap."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from thinkshape.core.loops import is_looping, loop_onset
from thinkshape.core.types import Completion, Request
from thinkshape.decoding.base import Decoding, Job, PlannedCall
from thinkshape.decoding.continuing import (
    ESCAPE_TEMPERATURE,
    answered,
    go_on,
    is_cut_off_thinking,
    reply_room,
    resumable,
    up_to,
)
from thinkshape.decoding.controls import without_thinking
from thinkshape.tasks import Task

NO_REPLY = "the model went on thinking after loop-stop had ended its loop, and gave no reply."


class LoopStop(Decoding):
    """After a loop, the model may think on `continuations` times before it has to reply."""

    name = "loop-stop"
    continuations: Annotated[int, Field(ge=0, le=16, strict=True)] = 0

    def plan(self, request: Request, task: Task) -> list[PlannedCall]:
        watched = replace(request, stop_loops=True)
        later = PlannedCall(watched, request.max_tokens, is_exceptional=True)
        return [PlannedCall(watched), *[later] * (2 + self.continuations)]

    def write(self, job: Job) -> Completion:
        watched = replace(job.request, stop_loops=True)
        written = job.calls.one(watched)
        # A server that does not stream lets the loop run to the cap.
        if not (written.cancelled or (is_cut_off_thinking(written) and is_looping(written.text))):
            return written
        written = self._past_loop(job, written) if job.can_continue else written
        if is_cut_off_thinking(written):
            written = job.calls.one(without_thinking(watched))
        if is_cut_off_thinking(written):
            job.lapses.add(NO_REPLY)
        return written

    def _past_loop(self, job: Job, written: Completion) -> Completion:
        request = job.request
        sampled = replace(request, stop_loops=True, temperature=request.temperature or ESCAPE_TEMPERATURE)
        for turn in range(self.continuations + 1):
            onset = loop_onset(written.text)
            written = up_to(written, onset, job.tokenizer)
            if onset is None or turn == self.continuations:
                break
            until = request.max_tokens - reply_room(request)
            again = replace(sampled, seed=request.seed + turn)
            written = go_on(job, written, resumable(written.text), until, again)
            if not is_cut_off_thinking(written):
                return written
        return answered(job, written)
