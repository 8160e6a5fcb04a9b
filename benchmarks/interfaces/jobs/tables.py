"""Tables from Python and from the command line. A size counts rows, unless the name says not."""

from functools import partial
from pathlib import Path

import joblib
import pandas as pd
import polars as pl
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backpass as bp
from backpass.data import Schema, read_table
from benchmarks.interfaces import inputs, usual
from benchmarks.interfaces.inputs import table_csv, table_model, usual_model
from benchmarks.interfaces.job import Case, Job, Work, backpass_command, kept, python_module
from benchmarks.interfaces.usual import TARGET, with_date_parts

EPOCHS = 30
SAME_NETWORK = {"layers": (100,), "epochs": EPOCHS, "batch_size": 200}
SAME_EPOCHS = {"max_iter": EPOCHS, "n_iter_no_change": EPOCHS}
Classifier, Regressor = bp.Classifier, bp.Regressor  # Imported now, as the pipeline is.
usual_command = partial(python_module, usual.__name__)


def encode(source: object) -> object:
    table = read_table(source)
    return Schema.infer(table, target=TARGET).encode(table)


def usual_encode(frame: pd.DataFrame) -> object:
    return usual.encoder().fit_transform(with_date_parts(frame.drop(columns=TARGET)))


def reading(name: str, rows: int, file, read) -> Job:
    """From a file to the numbers of a network, with the columns' meanings still to be found."""
    return Job(
        f"read and encode {name}",
        rows,
        lambda case: partial(encode, file(case, case.size)),
        lambda case: partial(lambda path: usual_encode(read(path)), file(case, case.size)),
    )


def whole(case: Case) -> pd.DataFrame:
    return inputs.frame(case.seed, case.size)


def with_numbers(case: Case) -> pd.DataFrame:
    return whole(case).assign(**{TARGET: inputs.arrays(case.seed, case.size)[1]})


def fitting(name: str, frame, estimator, options: dict, usual_options: dict) -> Job:
    return Job(
        f"fit {name}",
        2000,
        lambda case: partial(estimator(**options).fit, frame(case), TARGET),
        lambda case: partial(usual.fit, frame(case), **usual_options),
    )


@kept(".joblib")
def estimator(path: Path, case: Case, kind: str) -> None:
    x, values = inputs.arrays(case.seed, inputs.TRAINING_ROWS)
    if kind == "same network":
        model = Classifier(**SAME_NETWORK).fit(inputs.frame(case.seed, len(x)), TARGET)
    elif kind == "array":
        model = Classifier(**SAME_NETWORK).fit(x, inputs.labels(values))
    else:
        network = MLPClassifier(early_stopping=True, random_state=0)
        model = make_pipeline(StandardScaler(), network).fit(x, inputs.labels(values))
    joblib.dump(model, path)


def usual_predict(case: Case) -> Work:
    model, frame = joblib.load(usual_model(case)), inputs.features(case)
    return lambda: model.predict(with_date_parts(frame))


def predicting(name: str, rows: int) -> list[Job]:
    def on_frame(case: Case) -> Work:
        return partial(bp.load(table_model(case)).predict, inputs.features(case))

    def same_network(case: Case) -> Work:
        return partial(joblib.load(estimator(case, "same network")).predict, inputs.features(case))

    def on_array(kind: str, case: Case) -> Work:
        x, _ = inputs.arrays(case.seed, case.size)
        return partial(joblib.load(estimator(case, kind)).predict, x)

    return [
        Job(f"predict {name}, frame, defaults", rows, on_frame, usual_predict),
        Job(f"predict {name}, frame, same network", rows, same_network, usual_predict),
        Job(
            f"predict {name}, array, same network",
            rows,
            partial(on_array, "array"),
            partial(on_array, "usual"),
        ),
    ]


def predict_polars(case: Case) -> Work:
    return partial(bp.load(table_model(case)).predict, pl.from_pandas(inputs.features(case)))


def predict_records(case: Case) -> Work:
    return partial(bp.load(table_model(case)).predict, inputs.features(case).to_dict("records"))


def usual_predict_records(case: Case) -> Work:
    model, records = joblib.load(usual_model(case)), inputs.features(case).to_dict("records")
    return lambda: model.predict(with_date_parts(pd.DataFrame(records)))


def for_onnx(frame: pd.DataFrame) -> pd.DataFrame:
    """skl2onnx takes no gaps among words."""
    frame = with_date_parts(frame.drop(columns=TARGET))
    words = frame.select_dtypes(exclude="number").fillna("missing").astype(object)
    return frame.select_dtypes("number").astype("float32").join(words)


@kept(".joblib")
def exportable_model(path: Path, case: Case, columns: int) -> None:
    """Nor does it take the marks of gaps in numbers."""
    frame = inputs.frame(case.seed, inputs.TRAINING_ROWS, columns)
    model = usual.pipeline()
    model.set_params(columntransformer__pipeline__simpleimputer__add_indicator=False)
    joblib.dump((model.fit(for_onnx(frame), frame[TARGET]), for_onnx(frame).head(1)), path)


def usual_export(case: Case) -> Work:
    from skl2onnx import to_onnx

    model, example = joblib.load(exportable_model(case, case.size))
    path = case.folder / "out.onnx"
    return lambda: path.write_bytes(to_onnx(model, example).SerializeToString())


def writing(write, case: Case) -> Work:
    return partial(write, bp.load(table_model(case, case.size)), case.folder / "out")


def export(case: Case) -> Work:
    import onnx  # noqa: F401  Imported now, as skl2onnx is.

    return writing(bp.export_onnx, case)


def command(verb: str, case: Case, *options: object) -> Work:
    return backpass_command(verb, table_model(case), table_csv(case, case.size), *options)


def predict_command(name: str, rows: int) -> Job:
    return Job(
        f"backpass predict {name}",
        rows,
        lambda case: command("predict", case, "-o", case.folder / "out.csv"),
        lambda case: usual_command(
            "predict", table_csv(case, case.size), usual_model(case), case.folder / "out.csv"
        ),
    )


JOBS = [
    reading("CSV", 20_000, table_csv, usual.read),
    reading("European CSV", 20_000, inputs.european_csv, partial(usual.read, **inputs.EUROPEAN)),
    reading("Parquet", 20_000, inputs.table_parquet, pd.read_parquet),
    reading("Excel", 1000, inputs.table_excel, partial(pd.read_excel, engine="calamine")),
    Job(
        "encode a frame",
        20_000,
        lambda case: partial(encode, whole(case)),
        lambda case: partial(usual_encode, whole(case)),
    ),
    fitting("Classifier, defaults", whole, Classifier, {}, {}),
    fitting("Classifier, same network", whole, Classifier, SAME_NETWORK, SAME_EPOCHS),
    fitting(
        "Regressor, same network",
        with_numbers,
        Regressor,
        SAME_NETWORK,
        {"classes": False, **SAME_EPOCHS},
    ),
    *predicting("one", 1),
    Job("predict one, Polars frame, defaults", 1, predict_polars, usual_predict),
    Job("predict one, dicts, defaults", 1, predict_records, usual_predict_records),
    *predicting("some", 1000),
    *predicting("many", 20_000),
    Job(
        "evaluate, defaults",
        2000,
        lambda case: partial(bp.load(table_model(case)).evaluate, whole(case)),
        lambda case: partial(usual.report, joblib.load(usual_model(case)), whole(case)),
    ),
    Job(
        "save, by columns",
        8,
        partial(writing, bp.save),
        lambda case: partial(
            joblib.dump, joblib.load(usual_model(case, case.size)), case.folder / "out"
        ),
    ),
    Job(
        "load, by columns",
        8,
        lambda case: partial(bp.load, table_model(case, case.size)),
        lambda case: partial(joblib.load, usual_model(case, case.size)),
    ),
    Job("export, by columns", 8, export, usual_export),
    Job(
        "backpass train, defaults",
        1000,
        lambda case: backpass_command(
            "train", table_csv(case, case.size), "--target", TARGET, "-o", case.folder / "out"
        ),
        lambda case: usual_command("train", table_csv(case, case.size), case.folder / "out"),
    ),
    predict_command("some", 1000),
    predict_command("many", 20_000),
    Job(
        "backpass evaluate",
        2000,
        partial(command, "evaluate"),
        lambda case: usual_command("evaluate", table_csv(case, case.size), usual_model(case)),
    ),
    Job(
        "backpass export, by columns",
        8,
        lambda case: backpass_command(
            "export", table_model(case, case.size), "-o", case.folder / "out.onnx"
        ),
    ),
]
