"""Turns what a user names into a workload."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

from apportion.dag.readers.findings import Findings
from apportion.dag.readers.merging import merge
from apportion.dag.readers.sources import FORMATS, Kind, Source, find_sources
from apportion.dag.synthetic import synthetic_workload
from apportion.dag.workload import FORMAT_VERSION, Workload
from apportion.errors import InputError
from apportion.files import PathLike, check_version, collector_paused, locate, read_json

DEFAULT_WORKLOAD = "tpch"
BUNDLED: dict[str, Callable[[], Workload]] = {
    "tpch": lambda: _read_json(Path(str(files("apportion.dag") / "bundled/tpch.json.gz"))),
    "synthetic": synthetic_workload,
}


def load_workload(*sources: PathLike, by_job_group: bool = False) -> Workload:
    """Read files, folders or bundled workloads as one workload. With none, the bundled `tpch`.

    `by_job_group` reads each job group of a Spark log as one job. What could not be read is in the
    result's `left_out`, and is logged as a warning.
    """
    named = locate(sources or [DEFAULT_WORKLOAD], BUNDLED)
    findings, found, workloads = Findings(), [], []
    with collector_paused():
        for each in named:
            if isinstance(each, str):
                workloads.append(BUNDLED[each]())
            else:
                found += find_sources(each)
        unique = {source.paths[0].resolve(): source for source in found}
        workloads += _read_all(list(unique.values()), findings, by_job_group)
        if not workloads:
            raise findings.nothing_read(" + ".join(map(str, named)), FORMATS)
        name = " + ".join(Path(each).resolve().name for each in named)
        workload = merge(workloads, name, findings)
    for warning in findings.warnings():
        logging.getLogger(__name__).warning("warning: %s", warning)
    return workload


def _read_all(sources: list[Source], findings: Findings, by_job_group: bool) -> Iterator[Workload]:
    if logs := [source for source in sources if source.kind is Kind.SPARK]:
        from apportion.dag.readers.spark import read_spark_logs

        if workload := read_spark_logs(logs, findings, by_job_group=by_job_group):
            yield workload
    for source in sources:
        if source.kind is not Kind.SPARK:
            with findings.reading(source.paths[0]):
                if workload := _reader(source, findings)():
                    yield workload


def _reader(source: Source, findings: Findings) -> Callable[[], Workload | None]:
    path = source.paths[0]
    if source.kind is Kind.JSON:
        return partial(_read_json, path)
    if source.kind is Kind.ALIBABA:
        from apportion.dag.readers.alibaba import read_alibaba

        return partial(read_alibaba, path, findings)
    if source.kind is Kind.DECIMA:
        from apportion.dag.readers.decima import read_decima

        return partial(read_decima, path)
    raise InputError(f"{path}: {source.fault}")


def _read_json(path: Path) -> Workload:
    content = read_json(path)
    name = re.sub(r"(?i)(\.json)?(\.gz)?$", "", path.name)
    if isinstance(content, dict) and "workflow" in content:
        from apportion.dag.readers.wfformat import read_wfformat

        return read_wfformat(content, name, path)
    if not isinstance(content, dict) or not any("prof" in key.lower() for key in content):
        raise InputError(f'{path}: it has no list of "profiles", so it is no workload. {FORMATS}')
    check_version(path, "workload", content.get("version", 1), FORMAT_VERSION)
    return Workload.parse({"name": name} | content, path)
