"""Asks SLURM why it has signalled this job."""

import os
import re
import signal
from time import monotonic

from eventbus import events as ev
from eventbus._run.origin import output_of

_SECONDS = 2.0  # SIGKILL follows SIGTERM after 30 s by default


def scheduler_cause() -> ev.ErrorInfo | None:
    """None outside SLURM, or if it does not say. It takes up to 2 s, and only one process of a job should ask."""
    job = _own_job()
    state, reason = job.get("JobState"), job.get("Reason")
    restarts = job.get("Restarts", "0")
    # While the job's processes are alive, its state is COMPLETING whatever has ended it. Other fields tell.
    is_requeued = restarts != os.environ.get("SLURM_RESTART_COUNT", "0") and restarts != "0"
    if state == "TIMEOUT" or reason == "TimeLimit":
        return ev.ErrorInfo(type="TimeLimit", message=f"the job reached SLURM's time limit of {job.get('TimeLimit')}")
    if is_requeued:  # this erases the signs of a preemption
        return ev.ErrorInfo(type="Requeued", message="SLURM put the job back in the queue")
    if state == "PREEMPTED" or job.get("PreemptTime", "None") != "None":
        return ev.ErrorInfo(type="Preempted", message="SLURM preempted the job")
    if state == "CANCELLED" or (state == "COMPLETING" and reason == "None"):
        return ev.ErrorInfo(type="Cancelled", message="it was cancelled through SLURM")
    return None


def _own_job() -> dict[str, str]:
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        return {}
    # Under srun, every process of the step gets SIGTERM again a moment later. scontrol inherits this mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        output = output_of(["scontrol", "show", "job", job_id], monotonic() + _SECONDS) or ""
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # One task of an array has the array's own id, and for that scontrol lists them all.
    for record in re.split(r"(?m)^(?=JobId=)", output):
        if record.startswith(f"JobId={job_id} "):
            # The first line ends in the job's name. Like a comment further down, that may hold any words.
            fields = re.findall(r"(\S+?)=(\S*)", record.partition("\n")[2])
            return dict(reversed(fields))
    return {}
