"""Kueue's objects. The fields that planning reads are the same in all versions, but for a few of a queue or cohort."""

KUEUE_GROUP = "kueue.x-k8s.io"
QUEUE_KINDS = ("ClusterQueue", "LocalQueue", "ResourceFlavor", "Cohort")
