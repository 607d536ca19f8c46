"""Turns a name, a file or a folder into a workload."""

from pathlib import Path

from apportion.errors import InputError
from apportion.files import PathLike, locate
from apportion.placement.bursty import bursty
from apportion.placement.workload import Workload


def load_workload(*sources: PathLike) -> Workload:
    """`bursty`, a saved workload, a folder of Azure's 2019 tables, or CSV files of requests."""
    named = locate(sources or ["bursty"], ["bursty"])
    for each in named:
        if len(named) > 1 and (isinstance(each, str) or each.is_dir() or _is_saved(each)):
            raise InputError(f"{each} stands alone; only CSV files of requests can be combined")
    if isinstance(named[0], str):
        return bursty()
    paths = list(map(Path, named))
    if paths[0].is_dir():
        from apportion.placement.readers.azure import read_azure

        return read_azure(paths[0])
    if _is_saved(paths[0]):
        from apportion.placement.readers.saved import read_saved

        return read_saved(paths[0])
    from apportion.placement.readers.log import read_logs

    return read_logs(paths)


def _is_saved(path: Path) -> bool:
    return ".json" in path.name.lower()
