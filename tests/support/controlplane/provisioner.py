"""Stands in for the provisioner of every CSI driver."""

import random
import threading
from contextlib import suppress

from kubernetes.utils import parse_quantity

from tests.support import storage
from tests.support.controlplane.client import DISCONNECTED, ApiError

_ASKED = "volume.kubernetes.io/storage-provisioner"


class Provisioner:
    """While it is entered, it makes a volume for each claim that asks, and lowers the capacity that this uses.

    A volume is tied to the selected node's values of its driver's topology keys, or else to those of a random node.
    """

    def __init__(self, live):
        self._live, self._closed = live, threading.Event()
        self._random, self._made, self._errors = random.Random(0), set(), []

    def __enter__(self):
        threading.Thread(target=self._follow, name="provisioner", daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        if self._errors:
            raise self._errors[0]

    def _follow(self):
        while not self._closed.is_set():
            try:
                for event in self._live.watch(self._live.path("PersistentVolumeClaim"), ""):
                    if self._closed.is_set():
                        return
                    if event["type"] in ("ADDED", "MODIFIED"):
                        self._provision(event["object"])
            except DISCONNECTED:
                self._closed.wait(0.2)
            except Exception as error:
                self._errors.append(error)
                return

    def _provision(self, claim):
        live, meta, spec = self._live, claim["metadata"], claim["spec"]
        annotations = meta.get("annotations", {})
        driver, selected = annotations.get(_ASKED), annotations.get(storage.SELECTED_NODE)
        if not driver or driver == storage.BY_HAND or "volumeName" in spec or meta["uid"] in self._made:
            return
        storage_class = live.get("StorageClass", spec["storageClassName"])
        if not selected and storage_class["volumeBindingMode"] != "Immediate":
            return
        node = live.get("Node", selected)["metadata"] if selected else self._any_node(storage_class)
        size = spec["resources"]["requests"]["storage"]
        if not (node and self._take(spec["storageClassName"], node["labels"], parse_quantity(size))):
            refusal = {"annotations": {storage.SELECTED_NODE: None}, "resourceVersion": meta["resourceVersion"]}
            with suppress(ApiError):  # A newer state is on its way.
                live.patch("PersistentVolumeClaim", meta["name"], {"metadata": refusal}, meta["namespace"])
            return
        keys = [storage.ZONE]
        with suppress(ApiError):
            keys = live.get("CSINode", node["name"])["spec"]["drivers"][0]["topologyKeys"] or ()
        volume = storage.volume(
            f"pvc-{meta['uid']}",
            size,
            spec["storageClassName"],
            where={key: node["labels"].get(key) for key in keys},
            driver=driver,
            phase=None,
            accessModes=spec["accessModes"],
            volumeMode=spec["volumeMode"],
            claimRef={key: meta[key] for key in ("namespace", "name", "uid")},
        )
        live.create(volume)
        self._made.add(meta["uid"])

    def _any_node(self, storage_class):
        drivers = {n["metadata"]["name"]: n["spec"]["drivers"][0]["name"] for n in self._live.list("CSINode")}
        names = [name for name, driver in drivers.items() if driver == storage_class["provisioner"]]
        terms = [term["matchLabelExpressions"] for term in storage_class.get("allowedTopologies", ())] or [[]]
        for name in self._random.sample(names, len(names)):
            node = self._live.get("Node", name)["metadata"]
            if any(all(node["labels"].get(rule["key"]) in rule["values"] for rule in term) for term in terms):
                return node
        return None

    def _take(self, class_name, labels, size):
        reported = [c for c in self._live.list("CSIStorageCapacity") if c["storageClassName"] == class_name]
        for found in reported:
            left, meta = parse_quantity(found["capacity"]) - size, found["metadata"]
            if left >= 0 and found["nodeTopology"].get("matchLabels", {}).items() <= labels.items():
                change = {"capacity": str(int(left))}
                return self._live.patch("CSIStorageCapacity", meta["name"], change, meta["namespace"])
        return not reported
