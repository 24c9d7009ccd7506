"""A job in Kueue grows only by what its queue would admit now."""

from collections.abc import Iterator

from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck
from autoscaler.planning.kueue.growth import refusal


def kueue_quota(planned: JobState) -> Reason | StepCheck | None:
    accounts, account = planned.capacity.kueue, planned.account
    if not (accounts and account):
        return None
    if account.hold:
        return Reason("kueue-quota", account.hold)

    def check(size: int) -> Iterator[Reason]:
        if message := refusal(accounts, account, size - planned.target, planned.capacity.settings.kueue_borrowing):
            yield Reason("kueue-quota", message)

    return check
