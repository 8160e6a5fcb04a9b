import csv
import io

import numpy as np
import pytest

from backpass.data import write_predictions
from backpass.errors import DataError


def written(columns):
    stream = io.StringIO()
    write_predictions(columns, stream)
    return list(csv.reader(io.StringIO(stream.getvalue())))


def test_formulas_stay_text_and_negative_numbers_stay_numbers():
    labels = ["=1+1", "+a", "-1+2", "@x", "-1", "-2.5e3", "007", 'a,"b"\n', "<b>"]
    rows = written({"=name": np.array(labels, object), "value": np.full(9, -0.25)})
    assert rows[0] == ["'=name", "value"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "'+a", "'-1+2", "'@x", *labels[4:]]
    assert {row[1] for row in rows[1:]} == {"-0.25"}


def test_typed_labels_keep_their_spelling():
    columns = {"a": np.array([True]), "b": np.array([-3]), "c": np.float32([0.1])}
    assert written(columns)[1] == ["True", "-3", "0.1"]


def test_a_terminal_is_sent_no_control_characters():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    write_predictions({"prediction": ["\x1b[2J"]}, terminal)
    assert terminal.getvalue() == "prediction\n\\x1b[2J\n"


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    path = tmp_path / "out.csv"
    write_predictions({"prediction": ["é"]}, path)

    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(DataError, match=r"out\.csv: No space left"):
        write_predictions({"prediction": ["new"]}, path)
    assert path.read_bytes() == "prediction\né\n".encode()
    assert list(tmp_path.iterdir()) == [path]
