"""Results as Parquet tables beside those of `evs export`."""

import os
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from evs.errors import EvsError
from evs.eventstore.log import Log
from evs.parquet.folder import DatasetFolder, Manifest, add_checksums, hash_store
from evs.projections.dataset.schema import VERSION
from evs.runtime.simulation.baseline import BASELINES
from evs.runtime.simulation.results import CHECKED, Result

_FILE = "{table}/latest/part-0.parquet"

_NOT_COUNTS = {
    "session": pa.string(),
    "agent": pa.string(),
    "policy": pa.string(),
    "setting": pa.string(),
    "value": pa.float64(),
    "cost": pa.float64(),
    "prompts": pa.list_(pa.int64()),
}


def to_table(results: Sequence[Result]) -> pa.Table:
    """A row for each result. It holds no logged text."""
    columns = {
        name: pa.array([getattr(r, name) for r in results], _NOT_COUNTS.get(name, pa.int64()))
        for name in Result.__struct_fields__
        if name != "checks"
    }
    for name in CHECKED:
        reported = [r.checks[name].reported if name in r.checks else None for r in results]
        columns[f"reported_{name}"] = pa.array(reported, pa.float64())
    return pa.table(columns)


def to_tables(results: Sequence[Result]) -> dict[str, pa.Table]:
    """The compactions that the policies are compared with go in a table of their own."""
    return {
        "baselines": to_table([result for result in results if result.policy in BASELINES]),
        "simulations": to_table([result for result in results if result.policy not in BASELINES]),
    }


def save_simulations(log: Log, results: Sequence[Result], dataset: str | os.PathLike[str]) -> None:
    """Replace the dataset's tables `simulations` and `baselines`, each in one step."""
    folder = DatasetFolder(dataset)
    try:
        with folder.writing():
            tables = {_FILE.format(table=name): t for name, t in to_tables(results).items()}
            manifest = folder.manifest() or Manifest(VERSION, "masked", {})
            folder.check_store(manifest, streams := log.all_streams())
            manifest.store = manifest.store or hash_store(streams)
            folder.check_unedited(tables, manifest)
            for file in tables:
                _check_columns(folder, file)
            for file, table in tables.items():
                pq.write_table(table, folder.staged(file), filesystem=folder.filesystem)
            new = folder.hash_staged(tables)
            folder.save(add_checksums(manifest, new))
            for file in tables:
                folder.publish(file)
            folder.save(structs.replace(manifest, checksums=manifest.checksums | new))
    except OSError as error:
        raise EvsError(f"Cannot write to {folder.root}: {error.strerror or error}") from error


def _check_columns(folder: DatasetFolder, file: str) -> None:
    path = folder.path(file)
    if not folder.filesystem.get_file_info(path).is_file:
        return
    if not _NOT_COUNTS.keys() <= set(pq.read_schema(path, filesystem=folder.filesystem).names):
        raise EvsError(f"{path} was not written by evs, and was left alone. Choose another folder.")
