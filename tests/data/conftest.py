from types import SimpleNamespace

import pytest

from backpass.data import Schema, Target, read_table


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file and give its path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def learn(save):
    """Read a source, or the text of a file, as training does."""

    def learn(source, target=None, *, header=None, sheet=None, task=None, **options):
        if isinstance(source, bytes) or (isinstance(source, str) and "\n" in source):
            source = save(source)
        table = read_table(source, header=header, sheet=sheet)
        described = Target.infer(table, target, task=task)
        schema = Schema.infer(table, target=described.names, **options)
        encoded = schema.encode(table)
        return SimpleNamespace(
            table=table,
            schema=schema,
            target=described,
            numbers=encoded.numbers,
            codes=encoded.codes,
            answers=described.encode(table, schema),
            reasons={column.name: column.reason for column in schema.columns},
            encode=lambda text, **how: schema.encode(schema.read(save(text, "new.csv")), **how),
        )

    return learn


@pytest.fixture
def learn_column(learn):
    """Train on a file whose only feature, `x`, has the given cells."""

    def learn_column(cells, **options):
        rows = [f'"{cell}",{"ab"[row % 2]}' for row, cell in enumerate(cells)]
        return learn("\n".join(["x,y", *rows]), **options)

    return learn_column
