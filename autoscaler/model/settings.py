"""The settings that planning reads, already checked.

The config file is read by these declarations. To add a setting, declare its field and run `make schemas`. Its type may
be a struct or dataclass, `tuple[X, ...]`, `dict[str, X]`, `X | None`, a Literal or a plain value. A value with a
notation of its own is `written_as` a form, whose parser is in `sources.config.notations.PARSERS`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pod_spec import Toleration
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.quantity import CPU, MEMORY, PODS, is_extended

_MOST_RESERVED = 10_000


def written_as(form: str) -> Meta:
    return Meta(extra_json_schema={"format": form})


Duration = Annotated[float, written_as("duration")]
Share = Annotated[Fraction, written_as("share")]
Amounts = Annotated[dict[str, int], written_as("amounts")]


@dataclass(frozen=True)
class MaxLoad:
    """`max_load_desired`. Fractions, so that a load exactly at the ceiling is never a hair over it."""

    overall: Fraction | None = None
    """Binds CPU, memory and every extended resource."""
    by_resource: Mapping[str, Fraction] = field(default_factory=dict)

    def of(self, resource: str) -> Fraction:
        if resource in self.by_resource:
            return self.by_resource[resource]
        if resource in (CPU, MEMORY):
            return Fraction(97, 100) if self.overall is None else self.overall
        return self.overall if self.overall is not None and is_extended(resource) else Fraction(1)


@dataclass(frozen=True)
class JobRule:
    """An entry of `jobs`, which opts in the jobs that match it. Kind, namespace and name are shell-style patterns."""

    kind: str = "*"
    namespace: str = "*"
    name: str = "*"
    labels: LabelSelector = field(default_factory=LabelSelector)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Its settings, as annotations less the `autoscale/` prefix. A job's own annotations win."""
    enforce: bool = False
    """A job's annotations may narrow these settings, and never override them."""


@dataclass(frozen=True)
class TeamShare:
    """What one team is owed."""

    namespaces: Annotated[tuple[str, ...], written_as("namespace-patterns")] = ()
    """Its namespaces, with * for any text. By default, the one of the team's name."""
    weight: Annotated[float, written_as("weight")] = 1
    """Its share beside that of other teams."""
    guaranteed: Amounts = field(default_factory=dict)
    """It gets this much first. What it does not use is lent, and comes back by a shrink."""
    limit: Amounts = field(default_factory=dict)
    """No growth takes it past this."""

    def __post_init__(self) -> None:
        for name, amount in self.guaranteed.items():
            if amount > self.limit.get(name, amount):
                raise ValueError(f"it is guaranteed more {name} than its limit")


@dataclass(frozen=True)
class TeamSettings:
    """How pods are grouped into teams, and what each is owed."""

    by: Annotated[str, written_as("team-key")] = ""
    """`namespace`, or `{label: KEY}`."""
    shares: dict[str, TeamShare] = field(default_factory=dict)
    """By team. One that is not listed has weight 1."""

    def __post_init__(self) -> None:
        claims = [name for share in self.shares.values() for name in share.namespaces]
        if twice := [name for name in claims if claims.count(name) > 1]:
            raise ValueError(f"namespace {twice[0]} is given to two teams")


@dataclass(frozen=True)
class Reserve:
    """Room for a number of pods of one shape, which growth leaves free."""

    count: int
    """How many pods."""
    requests: Amounts
    """Of each pod."""
    nodes: Annotated[dict[str, str], written_as("labels")] = field(default_factory=dict)
    """The labels of the nodes, as in a nodeSelector. By default, any node."""
    tolerations: Annotated[tuple[Annotated[Toleration, written_as("toleration")], ...], Meta(title="toleration")] = ()
    """Those of the pods. Room behind any other taint does not count."""
    when: Annotated[str, written_as("schedule")] = ""
    """Days, hours and zone, such as Mon-Fri 08:00-19:00 Europe/Berlin. By default, always."""
    name: str = ""
    """What plans call it. By default, its number in the list."""
    priority_class: str = ""
    """That of the pods. No job of a higher priority shrinks to restore it. By default, the cluster's default."""

    def __post_init__(self) -> None:
        if not 1 <= self.count <= _MOST_RESERVED:
            raise ValueError(f"count: {self.count} is not a number of pods from 1 to {_MOST_RESERVED}")
        if not any(self.requests.values()) or PODS in self.requests:
            raise ValueError("requests: give what one pod asks for, like {nvidia.com/gpu: 1, cpu: 4}")


@dataclass(frozen=True)
class PrometheusSettings:
    """Where `watch` asks for speed and progress. Each query gives one series for each `namespace` and `pod`."""

    url: Annotated[str, written_as("url")]
    query: str = ""
    """Work a second, such as samples or tokens. A job's pods are added up."""
    progress_query: str = ""
    """The share of the work that is done, from 0 to 1."""
    token_file: str = ""
    """A file with a bearer token. It is read again for each query."""
    ca_file: str = ""
    """The certificates to trust, in place of the system's."""
    username: str = ""
    """For basic authentication, with `password_file`."""
    password_file: str = ""
    """A file with that user's password. It is read again for each query."""
    cert_file: str = ""
    """A client certificate, in PEM. It is read again for each query."""
    key_file: str = ""
    """Its private key, unless `cert_file` has that too."""
    headers: Annotated[dict[str, str], written_as("headers")] = field(default_factory=dict)
    """Sent with each query, such as {X-Scope-OrgID: ml} for Mimir."""

    def __post_init__(self) -> None:
        if not self.query and not self.progress_query:
            raise ValueError("it needs query or progress_query")
        if bool(self.username) != bool(self.password_file):
            raise ValueError("username and password_file are needed together")
        if ":" in self.username:
            raise ValueError("username: basic authentication allows no colon in it")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.cert_file and not self.url.lower().startswith("https:"):
            raise ValueError("cert_file needs an https URL")
        if bool(self.token_file) + bool(self.username) + ("authorization" in map(str.lower, self.headers)) > 1:
            raise ValueError("give only one of token_file, username and an Authorization header")


@dataclass(frozen=True)
class LogPattern:
    """One kind of progress line."""

    pattern: Annotated[str, written_as("log-pattern")]
    """A regular expression with named groups. For speed: `speed` in work a second; `batch` with `seconds` or
    `milliseconds`; or `work`, a running total. For progress: `step` with `total`."""
    per: Literal["job", "worker", "gpu"] = "job"
    """Whose speed the line gives."""


@dataclass(frozen=True)
class SpeedSettings:
    """How `watch --apply` measures each job's speed and progress."""

    settle: Duration = 180
    """After a resize, samples count only from this long after all workers are Ready."""
    logs: bool = True
    """Read status lines and known progress lines from pod logs."""
    patterns: Annotated[tuple[LogPattern, ...], Meta(title="pattern")] = ()
    """Further progress lines, which are tried before the known ones."""
    prometheus: PrometheusSettings | None = None

    def __post_init__(self) -> None:
        if self.patterns and not self.logs:
            raise ValueError("patterns need `logs: true`")

    @property
    def interval(self) -> float:
        """Seconds between samples."""
        return min(max(self.settle / 12, 0.5), 15)


@dataclass(frozen=True)
class Settings:
    """Every key of the config file, with its default."""

    max_load_desired: Annotated[MaxLoad, written_as("max-load")] = field(default_factory=MaxLoad)
    """The ceiling on load. One share binds CPU, memory and every extended resource. A mapping changes just the
    resources that it names."""
    cooldown: Duration = 120
    """How long a resized job is not grown or rebalanced."""
    policy: Annotated[str, written_as("policy")] = "fair"
    """Who gets spare room."""
    min_gain: Share = field(default_factory=lambda: Fraction(1, 5))
    """Running workers move to another job only if that job gains at least this share."""
    restart_cost: Duration = 30
    """What a resize costs a job that does not say."""
    checkpoint_interval: Duration = 1800
    """How often a job saves, if it does not say and until that is measured. With 0s, a resize loses no work."""
    save_timeout: Duration = 120
    """How long a job has to answer a request to save."""
    probation: Duration = 600
    """How long a growth has to prove itself. 0s turns that off."""
    max_hold: Duration = 1800
    """The most that autoscale/hold-until or save-timeout can ask for. 0s turns hold-until off."""
    reserve: Annotated[tuple[Reserve, ...], Meta(title="entry")] = ()
    """Room that growth leaves free."""
    keep_together: Annotated[tuple[str, ...], written_as("label-keys")] = GPU_MODEL_LABELS
    """Node labels on which a job's workers must agree. By default, those that name a GPU's model; [] turns it off."""
    fixed_nodes: Annotated[LabelSelector | None, written_as("label-selector")] = None
    """The nodes that are paid for anyway, whatever node autoscaler owns them."""
    speed: SpeedSettings | None = None
    """Pod logs are read even without this. With it, a new job also waits to show whether it reports a speed."""
    namespaces: Annotated[tuple[str, ...], written_as("namespaces")] = ()
    """Where jobs are managed; everywhere, if there are none."""
    jobs: Annotated[tuple[Annotated[JobRule, written_as("rule")], ...], Meta(title="rule")] = ()
    """The first rule that matches a job applies. The job's own annotations win over it."""
    teams: TeamSettings | None = None
    """Shares room among teams, and only then among a team's jobs."""
    kueue_borrowing: Literal["safe", "never", "always"] = "safe"
    """When a job in Kueue grows into its cohort's quota. `safe`: only where no queue could evict it for that."""
    kueue_ready_timeout: Duration = 1800
    """Kueue's waitForPodsReady.timeout, or its recoveryTimeout if that is shorter. Added workers that are not Ready in
    half this time are taken back."""
    kinds: tuple[KindSpec, ...] = ()
    """Workload kinds of your own."""

    def __post_init__(self) -> None:
        names = [(kind.resource.group, kind.kind) for kind in self.kinds]
        if twice := [name for group, name in names if names.count((group, name)) > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        reserves = [reserve.name or str(number) for number, reserve in enumerate(self.reserve, 1)]
        if twice := [name for name in reserves if reserves.count(name) > 1]:
            raise ValueError(f"the name {twice[0]} is given twice")

    def manages(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces
