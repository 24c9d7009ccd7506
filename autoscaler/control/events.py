"""Leaves Events, and reads back those of earlier processes. A failure is logged once, and stops nothing."""

import logging

from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.sources.kube.client import Api
from autoscaler.sources.kube.errors import ApiError
from autoscaler.sources.kube.events import ObjectReference, PastWarning, past_warnings, post_event

log = logging.getLogger(__name__)


class EventRecorder:
    """Where Events go, and the last way in which that failed."""

    def __init__(self, api: Api, settings: Settings, clock: Clock) -> None:
        self._api, self._namespaces, self._clock = api, settings.namespaces, clock
        self._error = 0

    def post(self, about: ObjectReference, reason: str, message: str, *, warning: bool) -> None:
        try:
            post_event(self._api, about, reason, message, self._clock(), warning=warning)
            self._error = 0
        except ApiError as error:
            if self._error != (error.status or -1):
                log.warning("No Event was left on %s/%s: %s", about.namespace, about.name, error)
            self._error = error.status or -1

    def warn_pod(self, pod: Pod, reason: str, message: str) -> None:
        self.post(ObjectReference("v1", "Pod", pod.namespace, pod.name, pod.uid), reason, message, warning=True)

    def recall(self) -> list[PastWarning] | None:
        """The oldest first. None if they cannot be read."""
        try:
            return sorted(past_warnings(self._api, self._namespaces), key=lambda warning: warning.at)
        except ApiError as error:
            log.warning("Back-offs from before this start are forgotten: %s", error)
            return None
