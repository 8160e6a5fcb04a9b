"""The usual way with a table: pandas, a scikit-learn pipeline with an MLP, and joblib.

python -m benchmarks.interfaces.usual train|predict|evaluate TABLE MODEL [OUT]
"""

import sys
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import classification_report, log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TARGET = "answer"


def read(path: Path | str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(path, parse_dates=["day"], **options)


def with_date_parts(frame: pd.DataFrame) -> pd.DataFrame:
    day = frame["day"].dt
    parts = {"year": day.year, "month": day.month, "date": day.day, "weekday": day.weekday}
    return frame.drop(columns="day").assign(**parts)


def encoder() -> Any:
    """For a frame that has been through `with_date_parts`."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def pipeline(classes: bool = True, **options: Any) -> Pipeline:
    """A tenth of the rows choose the epoch. The rest is scikit-learn's defaults."""
    network = MLPClassifier if classes else MLPRegressor
    return make_pipeline(encoder(), network(early_stopping=True, random_state=0, **options))


def report(model: Pipeline, frame: pd.DataFrame) -> str:
    shares, answers = model.predict_proba(with_date_parts(frame)), frame[TARGET]
    figures = classification_report(answers, model.classes_[shares.argmax(1)])
    return f"{figures}\nlog loss {log_loss(answers, shares)}"


def fit(frame: pd.DataFrame, **options: Any) -> Pipeline:
    return pipeline(**options).fit(with_date_parts(frame.drop(columns=TARGET)), frame[TARGET])


def train(table: str, model: str) -> None:
    """As `backpass train` does: score on a fifth of the rows, then learn from all."""
    frame = read(table)
    training, test = train_test_split(frame, test_size=0.2, random_state=0)
    print(report(fit(training), test))
    joblib.dump(fit(frame), model)


def predict(table: str, model: str, output: str) -> None:
    fitted = joblib.load(model)
    shares = fitted.predict_proba(with_date_parts(read(table)))
    answers = pd.DataFrame(shares.round(6), columns=fitted.classes_)
    answers.assign(prediction=fitted.classes_[shares.argmax(1)]).to_csv(output, index=False)


def evaluate(table: str, model: str) -> None:
    print(report(joblib.load(model), read(table)))


if __name__ == "__main__":
    {"train": train, "predict": predict, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])
