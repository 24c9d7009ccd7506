"""Why a job shrinks or waits, as the steps of a plan find out."""

from autoscaler.model.job import JobKey
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.reasons import Code, Reason, listed

Receiver = JobKey | PodKey


class JobReasons:
    """One job's cause for shrinking, and any hold on its growth. A trial does not undo these, so set them after it."""

    def __init__(self, key: JobKey) -> None:
        self._key = key
        self.cause: Reason | None = None
        self.held: Reason | None = None
        self.receivers: list[Receiver] = []
        """The jobs and pending pods for which it shrinks."""

    def shrink(self, cause: Reason) -> None:
        self.cause = cause

    def hold(self, reason: Reason) -> None:
        """The job grows no further in this plan. The first reason stands."""
        self.held = self.held or reason

    def give_way(self, receiver: Receiver, code: Code) -> None:
        if receiver not in self.receivers:
            self.receivers.append(receiver)
        # A need stays the reason, since it holds whatever the cooldown and the gain.
        need = self.cause is not None and self.cause.code == "make-room"
        whom = self.names() + ["a worker of its own minimum that has no node"] * (self._key in self.receivers)
        self.cause = Reason("make-room" if need else code, f"gives way to {listed(whom)}")

    def forget(self, receiver: Receiver) -> None:
        self.receivers = [other for other in self.receivers if other != receiver]

    def names(self) -> list[str]:
        """Of the others that it gives way to."""
        return list(dict.fromkeys(str(other) for other in self.receivers if other != self._key))
