"""The errors a user can cause. Each message gives the facts and what to change."""


class BackpassError(Exception):
    """Base of every error that backpass raises for a mistake in its input."""


class DataError(BackpassError, ValueError):
    """Data that cannot be read or trained on as it stands."""


class IndexRangeError(DataError, IndexError):
    """An index in the data, such as an embedding's, that has no entry."""


class ShapeError(BackpassError, ValueError):
    """Arrays whose shapes do not fit together."""


class SettingError(BackpassError, ValueError):
    """An option outside its allowed range."""


class TraceError(BackpassError, TypeError):
    """Python code that cannot be recorded as a graph."""


class GradientError(BackpassError, AssertionError):
    """A derivative that disagrees with finite differences."""


class DivergenceError(BackpassError, FloatingPointError):
    """Training whose loss or weights stopped being finite."""


class ConvergenceError(BackpassError, ArithmeticError):
    """A fixed point, or its gradient, that iteration did not reach."""


class ModelFileError(BackpassError, ValueError):
    """A model file that cannot be read or written."""


class ExportError(BackpassError, ValueError):
    """A model that cannot be written in another format."""
