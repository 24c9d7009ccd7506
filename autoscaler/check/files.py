"""The jobs in a user's files, each checked, and the files with their changes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from autoscaler.check.job import CheckedJob, check_job
from autoscaler.check.yaml_text import rewritten
from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import ApiResource, Workload
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder
from autoscaler.sources.files.documents import objects_parser
from autoscaler.sources.files.json_parser import JsonParser
from autoscaler.sources.files.manifests import Manifest, identify, nesting_refused
from autoscaler.sources.files.parsed import builtin, copied
from autoscaler.sources.files.read_write import MIB, name_of, read_text
from autoscaler.sources.overlay import object_name, ray_cluster_of, runs_pods
from autoscaler.workloads.fields.paths import Body
from autoscaler.workloads.hints import may_train, sign_of_service
from autoscaler.workloads.options import options_of

_LARGEST = 32 * MIB


class CheckResult(msgspec.Struct, kw_only=True):
    """`check -o json`, field for field."""

    schema_version: int = 1
    jobs: list[CheckedJob] = []
    left_out: list[str] = []
    """The workloads that were not checked, each with the cause."""


def check_files(paths: Sequence[str], settings: Settings, *, fix: bool) -> tuple[CheckResult, str]:
    """With `fix`, also the files' text after the changes. Raises InputError."""
    check, texts, decoder = CheckResult(), list[str](), Decoder(settings)
    for path in paths:
        name, content = name_of(path), read_text(path, _LARGEST)
        content += "\n" * (not content.endswith("\n"))
        with nesting_refused(path):
            parser, documents = objects_parser(content.encode(), name), []
            for parsed, line in parser.documents():
                # The copy has a value of its own for each alias.
                documents.append(document := copied(parsed))
                try:
                    _check_document(document, name, decoder, settings, check)
                except InputError as error:
                    raise InputError(f"{name}, line {line}: {error}") from None
            if fix and isinstance(parser, JsonParser):
                texts += (f"{msgspec.json.format(msgspec.json.encode(builtin(doc))).decode()}\n" for doc in documents)
            elif fix:
                texts.append(rewritten(content, name, [doc for doc in documents if isinstance(doc, dict | list)]))
    return check, "---\n".join(texts)


def _check_document(document: Any, file: str, decoder: Decoder, settings: Settings, check: CheckResult) -> None:
    """Makes the changes in `document`."""
    for found in identify(document, None, decoder):
        manifest = found if found.is_read else ray_cluster_of(found, decoder)
        if manifest is None:
            if runs_pods(found):
                check.left_out.append(f"{found.resource.kind} {object_name(found)}: that kind is not resized")
            continue
        if not (kind := decoder.catalog.kind(manifest.resource.group, manifest.resource.kind)):
            continue
        body, decode = manifest.fields(), partial(_decode, manifest.resource, decoder)
        workload = decode(body)
        options, parts = options_of(workload, settings), kind.parts(workload, (), None)
        if not (options.opted_in or may_train(kind, parts)):
            continue
        named = CheckedJob(kind=kind.spec.kind, namespace=workload.namespace, name=workload.name, file=file)
        if options.enabled is False:
            check.left_out.append(f"{named.kind} {named.name}: it has opted out")
        elif not options.opted_in and parts[0].templates and (sign := sign_of_service(kind, workload, parts)):
            check.left_out.append(f"{named.kind} {named.name}: it looks like a service ({sign})")
        else:
            checked, fixed = check_job(body, kind, decode, settings, named)
            if manifest is not found and checked.changes:
                # Its manifest has another form, in which the changes have to be made by hand.
                checked = msgspec.structs.replace(named, needs=[*checked.changes, *checked.needs])
            else:
                body.update(fixed)
            check.jobs.append(checked)


def _decode(resource: ApiResource, decoder: Decoder, body: Body) -> Workload:
    workload = Manifest(resource, body).decode(decoder)
    assert isinstance(workload, Workload)
    return msgspec.structs.replace(workload, proposed=True)
