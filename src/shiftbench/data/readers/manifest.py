"""CSV and TSV manifests, as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shiftbench.data.names import SPLITS, match_name, name_key
from shiftbench.data.readers.walk import locate
from shiftbench.data.samples import Reading, Sample
from shiftbench.errors import InputError, suggestion
from shiftbench.files import MEGABYTE, read_text

MANIFEST_SUFFIXES = (".csv", ".tsv")
MAX_TABLE_BYTES = 1000 * MEGABYTE

_OWN_COLUMNS = ("path", "label", "domain", "split")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def _find_header(text: str) -> tuple[int, str] | None:
    """The number of lines above the header, and the delimiter."""
    for above, line in enumerate(islice(io.StringIO(text), _MOST_TITLE_ROWS)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if "path" in (
                cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)
            ):
                return above, delimiter
    return None


def has_header(path: Path) -> bool:
    """Whether a text file is a manifest."""
    return _find_header(read_text(path, MAX_TABLE_BYTES)) is not None


def _table(path: Path) -> tuple[list[str], list[_Row], str]:
    text = read_text(path, MAX_TABLE_BYTES)
    if (found := _find_header(text)) is None:
        raise InputError(f"{path} has no header row with a 'path' column.")
    above, delimiter = found
    lines = islice(io.StringIO(text), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header, *rows = (_Row(above + reader.line_num, [c.strip() for c in row]) for row in reader)
    except csv.Error as error:
        raise InputError(f"{path}, line {above + reader.line_num}: {error}.") from error
    rows = [row for row in rows if any(row.cells) and row.cells != header.cells]
    for row in rows:
        if any(row.cells[len(header.cells) :]):
            raise InputError(
                f"{path}, line {row.line} has more cells than the header. "
                f"Put quotes around values that contain {delimiter!r}."
            )
    return header.cells, rows, delimiter


def _column(path: Path, header: Sequence[str], name: str) -> int | None:
    places = [place for place, title in enumerate(header) if name_key(title) == name_key(name)]
    if len(places) > 1:
        raise InputError(f"{path} has {len(places)} columns named '{name}'.")
    return places[0] if places else None


def _numbers(path: Path, rows: Sequence[_Row], column: int, delimiter: str) -> list[float]:
    """A numeric column, with a decimal point or a decimal comma throughout."""
    with_comma = [row for row in rows if "," in row.cell(column)]
    doubtful = delimiter != ";" and all(
        _MAYBE_THOUSANDS.fullmatch(row.cell(column)) for row in with_comma
    )
    if with_comma and (doubtful or any("." in row.cell(column) for row in rows)):
        raise InputError(
            f"{path}, line {with_comma[0].line}: the comma in '{with_comma[0].cell(column)}' could "
            "mark decimals or thousands. Write the column with decimal points and no separators."
        )
    numbers = []
    for row in rows:
        try:
            number = float(row.cell(column).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{path}, line {row.line}: '{row.cell(column)}' is not a number.")
        numbers.append(number)
    return numbers


def read_manifest(path: Path, reading: Reading) -> list[Sample]:
    """The rows of a manifest. Paths are relative to it."""
    header, rows, delimiter = _table(path)
    own = [_column(path, header, name) for name in _OWN_COLUMNS]
    metadata = []
    for name in reading.metadata:
        if name_key(name) == "label":
            raise InputError("--metadata cannot be 'label': the method would see target labels.")
        column = header.index(match_name(name, header, f"column in {path.name} named"))
        metadata.append(_numbers(path, rows, column, delimiter))
    root = reading.image_root or path.parent
    samples = []
    for place, row in enumerate(rows):
        written, label, domain, split = map(row.cell, own)
        if not written:
            raise InputError(f"{path}, line {row.line} has no path.")
        if split and split.lower() not in SPLITS:
            raise InputError(
                f"{path}, line {row.line}: the split '{split}' is not train, val or test."
                + suggestion(split, SPLITS)
            )
        values = tuple(column[place] for column in metadata)
        file = locate(root, written)
        samples.append(
            Sample(file, domain, SPLITS.get(split.lower()), label or None, metadata=values)
        )
    return samples
