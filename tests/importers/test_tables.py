"""CSV and Parquet hold the same records as JSON does."""

import csv
import gzip
import io
import json
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevharness.errors import LogError
from jevharness.importers import read_logs
from tests.importers import test_importers_formats as formats
from tests.importers.test_importers import lines, named, read
from tests.support import TOOLS, says, user

FORMATS = [*formats.REQUESTS, formats.claude_code, formats.pi, formats.codex, formats.mini_swe_agent]


def rows_of(records, spell=json.dumps):
    columns = list(dict.fromkeys(key for record in records for key in record))
    cells = [[record.get(column) for column in columns] for record in records]
    return [columns, *([spell(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in cells)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode()


def parquet_of(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, compression="zstd")
    return file.getvalue()


def as_parquet(rows):
    return parquet_of(pyarrow.Table.from_pylist([dict(zip(rows[0], row, strict=True)) for row in rows[1:]]))


def summary(content):
    logs, problems = read(content)
    assert not problems
    agents = [
        (each.conversation.system, each.conversation.llm, each.conversation.tools.digest) for each in logs.episodes
    ]
    return agents, [(each.id, each.conversation.messages, each.steps, each.billed) for each in logs.episodes]


def generations(n=1):
    """With the columns of Langfuse's export of observations."""
    return [
        {"id": name, "traceId": f"t{n}", "type": "GENERATION", "startTime": "2026-01-01T00:00:00.000Z"}
        | {"traceName": 'Renew, "now"', "level": "DEFAULT", "model": "gpt-4o", "modelParameters": {"tools": TOOLS}}
        | {"input": history, "output": reply, "statusMessage": None}
        for name, history, reply in formats.turns(n)
    ]


@pytest.mark.parametrize("container", [as_csv, as_parquet])
@pytest.mark.parametrize("logged", FORMATS)
def test_any_format_reads_the_same_from_a_table(logged, container):
    records = [*logged(1), *logged(2)]
    assert summary(container(rows_of(records))) == summary(lines(records))


SAVED = {
    "semicolons": lambda rows: as_csv(rows, delimiter=";"),
    "tabs": lambda rows: as_csv(rows, delimiter="\t", lineterminator="\r"),
    "excel": lambda rows: b"\xef\xbb\xbfsep=,\r\n" + as_csv(rows, quoting=csv.QUOTE_ALL),
    "titled": lambda rows: as_csv([["Export of 1 May, by Ann"], [], *rows, [""] * 9]),
    "joined": lambda rows: as_csv(rows[:3]) + b"\xef\xbb\xbf" + as_csv([rows[0], *rows[3:]]),
    "capitals": lambda rows: as_csv([[name.upper() for name in rows[0]], *rows[1:]]),
    "indexed": lambda rows: as_csv([[number or "", *row] for number, row in enumerate(rows)]),
    "gzipped": lambda rows: gzip.compress(as_csv(rows)),
    "gzipped parquet": lambda rows: gzip.compress(as_parquet(rows)),
    "encoded twice": lambda rows: as_csv([rows[0], *([cell and json.dumps(cell) for cell in row] for row in rows[1:])]),
}


@pytest.mark.parametrize("saved", SAVED)
def test_how_a_table_was_saved_does_not_matter(saved):
    assert summary(SAVED[saved](rows_of(generations()))) == summary(lines(generations()))


@pytest.mark.parametrize("spell", [repr, lambda cell: json.dumps(cell, indent=1)])
def test_cells_may_be_reprs_or_span_lines(spell):
    assert summary(as_csv(rows_of(generations(), spell))) == summary(lines(generations()))


def test_a_data_frame_may_flatten_runs_into_dotted_columns():
    runs = [
        {"id": name, "run_type": "llm", "error": "nan", "inputs.messages": history, "outputs.message": reply}
        | {"extra.invocation_params.model": "gpt-4o", "extra.invocation_params.tools": TOOLS}
        for name, history, reply in formats.turns(1)
    ]
    assert summary(as_csv(rows_of(runs, repr)))[0] == summary(lines(generations()))[0]


def test_parquet_may_hold_structs_maps_bytes_and_times():
    def column(key, change=lambda value: value, kind=None):
        return pyarrow.array([change(each[key]) for each in generations()], kind)

    start = datetime(2026, 1, 1, tzinfo=UTC)
    text_map = pyarrow.map_(pyarrow.string(), pyarrow.string())
    table = {
        **{key: column(key) for key in ("type", "traceId", "input", "model")},
        "output": column("output", lambda reply: json.dumps(reply).encode()),
        "metadata": column("modelParameters", lambda _: [("tools", json.dumps(TOOLS))], text_map),
        "start_time": column("id", lambda _: int(start.timestamp()) * 10**9 + 1, pyarrow.timestamp("ns")),
    }
    assert summary(parquet_of(pyarrow.table(table))) == summary(lines(generations()))


def test_ids_and_outcomes_keep_their_meaning():
    cells = [("007", "1.10", "TRUE"), ("7", "1.1", "False")]
    records = [
        each | dict(zip(("id", "task_id", "success"), row, strict=True))
        for each, row in zip(named(2), cells, strict=True)
    ]
    logs, _ = read(as_csv(rows_of(records)))
    assert [(each.id, each.task_id, each.success) for each in logs.episodes] == [
        ("007", "1.10", True),
        ("7", "1.1", False),
    ]


@settings(max_examples=40)
@given(st.text(), st.sampled_from(",;\t"), st.sampled_from([repr, json.dumps]))
def test_any_text_survives_csv(text, delimiter, spell):
    records = [{"id": "a", "messages": [user(text), says("Done.")]}]
    assert summary(as_csv(rows_of(records, spell), delimiter=delimiter)) == summary(lines(records))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (json.dumps([user("a" * 40_000)])[:32_767], "a spreadsheet cut 'messages' at 32,767 characters"),
        ('[{"role": "us', "the cell in 'messages' is cut off or not JSON"),
        ("[{'role': open('x')}]", "the cell in 'messages' is cut off or not JSON"),
    ],
    ids=["spreadsheet", "cut", "code"],
)
def test_a_broken_cell_costs_its_row_and_is_named(cell, cause):
    rows = rows_of(named(3))
    rows[2][rows[0].index("messages")] = cell
    logs, [problem] = read(as_csv(rows))
    assert [each.id for each in logs.episodes] == ["0", "2"]
    assert problem.startswith(f"log0:3: {cause}")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-200], "log0:4: the row is cut off"),
        (lambda data: data.replace(b"reader2", b"l\xe9a"), "log0:4: the row is not UTF-8"),
        (lambda data: data.rstrip() + b",more", "log0:4: the row has 5 cells, and the header 4"),
    ],
)
def test_a_broken_row_is_named(damage, cause):
    logs, [problem] = read(damage(as_csv(rows_of(named(3)))))
    assert (len(logs.episodes), problem[: len(cause)]) == (2, cause)


@settings(max_examples=60)
@given(st.data(), st.sampled_from([as_csv, as_parquet]))
def test_a_damaged_table_gives_episodes_or_a_message(data, container):
    content = bytearray(container(rows_of(generations())))
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert read(bytes(content))[0].episodes
    except LogError as error:
        assert str(error).startswith("log0")


def tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines(named(1)).decode().encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04rest", "ZIP archive or a workbook"),
        (tar(), "tar archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (as_parquet(rows_of(named(3)))[:-50], "Parquet is cut off or damaged"),
        (b"id,type,input\n", "it has no records"),
        (lines(named(2)).replace(b"\n", b"\r"), "carriage return"),
        (b'id,run_type,inputs,outputs\n1,LLM,"{""input"": ""Hi""}",ai: Hello...\n', "not their previews"),
        (b"name,age\nAnn,3\n", "Its fields are 'name', 'age'"),
        (b"id,input,bookmarked,public\nt1,Hi,false,false\n", "table of observations"),
        (lines([{"object": "trace.span", "span_data": {"type": "response", "response_id": "r"}}]), "only the id"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_is_told_why(content, cause):
    with pytest.raises(LogError, match=cause):
        read(content)


def test_in_a_folder_the_cause_is_told_and_the_rest_is_read(monkeypatch):
    Path("logs").mkdir()
    Path("logs/a.parquet").write_bytes(as_parquet(rows_of(named(1))))
    Path("logs/b.csv").write_bytes(as_csv(rows_of(named(2))))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    problems = []
    assert len(read_logs([Path("logs")], None, problems.append).episodes) == 2
    assert "pip install '.[parquet]'" in problems[0]
