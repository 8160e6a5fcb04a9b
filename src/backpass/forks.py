"""Refusing to wait for ever on Polars, whose threads do not survive `fork`."""

from __future__ import annotations

import os
import sys
import threading

from backpass.errors import SettingError

_SECONDS_FOR_A_TINY_QUERY = 3.0

_in_doubt = False


def _note_fork() -> None:
    global _in_doubt
    _in_doubt = "polars" in sys.modules


def check_polars_runs() -> None:
    """Only trying can tell, since Polars starts its threads when it first needs them."""
    global _in_doubt
    if not _in_doubt:
        return
    query = sys.modules["polars"].LazyFrame({"x": [2, 1]}).sort("x")
    trial = threading.Thread(target=query.collect, daemon=True)
    trial.start()
    trial.join(_SECONDS_FOR_A_TINY_QUERY)
    if trial.is_alive():
        raise SettingError(
            "Tables are read with Polars, which cannot run in a process forked after it was used. "
            'Start workers with multiprocessing.get_context("spawn") or with joblib, or fork '
            "before any table is read."
        )
    _in_doubt = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
