"""Why a job has its size, why not one more, and the smallest changes that would allow it."""

from autoscaler.explain.explanation import explain
from autoscaler.explain.result import Explanation

__all__ = ["Explanation", "explain"]
