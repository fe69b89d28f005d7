"""What holds a log's records: JSON, CSV or Parquet. The content decides, and any of them may hold any format."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from jevharness.importers.csv_files import csv_records, find_header
from jevharness.importers.parquet_files import PARQUET_MAGIC, parquet_records
from jevharness.importers.source import UnreadableFile
from jevharness.runtime.json_files import BrokenRecord, Record, RecordLayout, RewindableStream, json_records

_UNREAD = {
    codecs.BOM_UTF16_LE + b"|" + codecs.BOM_UTF16_BE: "it is UTF-16 text. Save it as UTF-8",
    rb"\{[^\r\n]*+\r\{": "its lines end in a carriage return alone. Save it with LF or CRLF",
    rb"PK\x03\x04": "it is a ZIP archive or a workbook. Unpack it, or save it as CSV",
    rb".{257}ustar[\x00 ]": "it is a tar archive. Unpack it, and name the folder",
    rb"BZh\d1AY|\xfd7zXZ": "it is compressed with bzip2 or xz. Unpack it, or use gzip or zstd",
    rb"SQLite format 3": "it is an SQLite database. Export its rows as JSON Lines or CSV",
    rb"ARROW1": "it is an Arrow file. Save it as Parquet",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"(?i:\s*<(?:!doctype|html))": "it is a web page. Download the export again",
    rb"\n.{1,4}\n.{1,3}\n.{1,2}\n.{1,64}?\x12": "it looks like OTLP's protobuf. Export the spans as JSON",
}


def records_in(stream: RewindableStream, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    if stream.opening.startswith(PARQUET_MAGIC):
        return parquet_records(stream, layout)
    for mark, cause in _UNREAD.items():
        if re.match(mark, stream.opening, re.DOTALL):
            raise UnreadableFile(cause)
    if header := find_header(stream.opening):
        return csv_records(stream, header, layout)
    return json_records(stream, layout)
