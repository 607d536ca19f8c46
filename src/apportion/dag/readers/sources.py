"""Finds the traces under a path, and tells their formats by their content."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from apportion.dag.readers.alibaba_rows import find_layout
from apportion.dag.readers.compression import DamagedError, open_stream

FORMATS = (
    "Apportion reads Spark event logs, Alibaba's batch_task.csv, WfFormat JSON, "
    "decima-sim's folders of .npy files, and its own workload files"
)
_HEAD_BYTES = 1 << 16
_EVENT = re.compile(rb'\s*\{[^\n]*?"Event"\s*:\s*"[\w.$]*(?:Listener|Event)')
_JSON_LINE = re.compile(rb'^[ \t]*\{\s*"', re.MULTILINE)
_ROLLED = re.compile(r"events_(\d+)_.*")
_DATABRICKS = re.compile(rb'"Rollover Number":\s*(\d+),\s*"SparkContext Id":\s*(-?\d+)')
_DECIMA = re.compile(r"(?:adj_mat|task_duration|stage_id_to_node_idx_map)_(\w+)\.npy")


class Kind(Enum):
    SPARK = auto()
    JSON = auto()
    ALIBABA = auto()
    DECIMA = auto()
    UNREADABLE = auto()


class Source(NamedTuple):
    kind: Kind
    paths: list[Path]
    """One file, or the parts of one Spark application's log in order."""
    fault: str = ""


def find_sources(path: Path) -> list[Source]:
    if not path.is_dir():
        return list(_sources_among([path], path))
    folders: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in sorted(path.rglob("*"), key=_natural_order):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.is_file() and not is_hidden and not file.name.startswith("appstatus_"):
            folders[file.parent].append(file)
    return [each for folder, files in folders.items() for each in _sources_among(files, folder)]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _sources_among(files: list[Path], place: Path) -> Iterator[Source]:
    rolled: list[Path] = []
    databricks: defaultdict[bytes, list[tuple[int, Path]]] = defaultdict(list)
    for file in files:
        if match := _DECIMA.fullmatch(file.name):
            yield Source(Kind.DECIMA, [file.with_name(f"adj_mat_{match[1]}.npy")])
        elif _ROLLED.fullmatch(file.name) and place.is_dir() and _is_rolling(files):
            # A compacted part stands in for all the parts up to its own number.
            rolled = [file] if file.suffix == ".compact" else [*rolled, file]
        else:
            source, head = _identify(file)
            if source.kind is Kind.SPARK and (part := _DATABRICKS.search(head, 0, 1000)):
                databricks[part[2]].append((int(part[1]), file))
            else:
                yield source
    if rolled:
        yield Source(Kind.SPARK, rolled)
    for parts in databricks.values():
        yield Source(Kind.SPARK, [file for _, file in sorted(parts)])


def _is_rolling(files: list[Path]) -> bool:
    """Whether the numbered parts all belong to one application."""
    parts = (each.name for each in files if _ROLLED.fullmatch(each.name))
    return len({name.split("_", 2)[2].split(".")[0] for name in parts}) == 1


def _identify(path: Path) -> tuple[Source, bytes]:
    head, fault = b"", ""
    try:
        with open_stream(path) as stream:
            while len(head) < _HEAD_BYTES and (more := stream.read1(_HEAD_BYTES)):
                head += more
    except DamagedError as error:
        fault = str(error)
    except OSError as error:
        fault = error.strerror or str(error)
    text = head.removeprefix(b"\xef\xbb\xbf")
    if _EVENT.match(text):
        return Source(Kind.SPARK, [path]), head
    if text.lstrip()[:1] in (b"{", b"["):
        return Source(Kind.JSON, [path]), head
    if find_layout(text):
        return Source(Kind.ALIBABA, [path]), head
    if head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        fault = "not UTF-8 text; save it as UTF-8"
    elif not fault and (start := _JSON_LINE.search(text, 0, 1000)):
        line = text.count(b"\n", 0, start.start()) + 1
        fault = f"JSON starts only on line {line}; remove the text around it"
    fault = fault or f"{'not a trace' if head else 'it is empty'}. {FORMATS}"
    return Source(Kind.UNREADABLE, [path], fault), head
