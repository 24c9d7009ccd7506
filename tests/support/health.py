"""The status that a kubelet gives a worker which is starting, unready or crashing. Times are seconds since 1970."""

from autoscaler.model.times import format_time


def status(since, *, ready=False, phase="Running", restarts=0, state=None, failed_run=None):
    container = {"name": "main", "image": "trainer:1", "imageID": "", "ready": ready, "restartCount": restarts}
    container["state"] = state or {"running": {"startedAt": format_time(since)}}
    if failed_run:
        container["lastState"] = ended(*failed_run)
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": format_time(since)}
    return {"phase": phase, "conditions": [condition], "containerStatuses": [container]}


def ended(start, end):
    return {"terminated": {"exitCode": 1, "startedAt": format_time(start), "finishedAt": format_time(end)}}


def waiting(reason):
    return {"waiting": {"reason": reason}}


def crash_loop(since, restarts=5):
    return status(since, restarts=restarts, state=waiting("CrashLoopBackOff"), failed_run=(since - 5, since))
