"""What is known of an object that the API server has, and that we cannot decode."""

from autoscaler.model.kube.meta import Fields, Labels


class UnreadableObject(Fields, frozen=True):
    """Its name, the fault, and the few fields that tell what it bears on. With no name, it is every one of its kind."""

    group: str
    kind: str
    problem: str
    namespace: str = ""
    name: str = ""
    labels: Labels = {}
    related: tuple[str, ...] = ()
    """The names of its owners, and of the object that it scales."""
    node: str = ""
    """Where a pod holds room."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.group, self.kind, self.namespace, self.name

    def __str__(self) -> str:
        if not self.name:
            return f"the kind {self.kind}"
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"
