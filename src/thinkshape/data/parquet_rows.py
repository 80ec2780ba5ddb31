"""Rows from Parquet, a batch at a time."""

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from thinkshape.core.errors import UserError
from thinkshape.data.rows import Row, numbered_rows

BATCH_ROWS = 256
BUFFER_BYTES = 1 << 18


def read_parquet(path: Path, gzipped: bool) -> Iterator[Row]:
    if not gzipped:
        with path.open("rb") as file:
            yield from numbered_rows(_items(file, str(path)), str(path))
        return
    # Parquet is read by seeking, which gzip can only do by starting again.
    with gzip.open(path) as packed, tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(packed, unpacked)
        yield from numbered_rows(_items(unpacked, str(path)), str(path))


def _items(file: IO[bytes], name: str) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer, a whole row group is read at once, and pandas writes a million rows as one.
        for batch in pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False).iter_batches(
            BATCH_ROWS
        ):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise ValueError("two columns have the same name")
            # Widened directly, a 32-bit 0.1 would become 0.10000000149.
            columns = [
                column.cast(pa.string()).cast(pa.float64()) if pa.types.is_float32(column.type) else column
                for column in batch.columns
            ]
            yield from pa.RecordBatch.from_arrays(columns, names=batch.schema.names).to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{name} cannot be read as Parquet ({error}). Save or download it again.") from None
