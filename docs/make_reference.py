"""Write reference.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import backpass as bp
from backpass import explain, losses, nn, optim, sklearn

MODULES = {
    "bp": bp,
    "nn": nn,
    "losses": losses,
    "optim": optim,
    "bp.samplers": bp.samplers,
    "explain": explain,
    "sklearn": sklearn,
}
HEADER = """# Reference

`python docs/make_reference.py` writes this page from the docstrings. It assumes these imports:

```python
import backpass as bp
from backpass import explain, losses, nn, optim, sklearn
```"""


def public_names() -> dict[str, Any]:
    """Each function and class, under the first name that it has."""
    names: dict[str, Any] = {}
    for prefix, module in MODULES.items():
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if not inspect.ismodule(value) and value not in names.values():
                names[f"{prefix}.{name}"] = value
    return names


def docstring(value: Any) -> str:
    """As Markdown, with a list for each section such as `Args:`."""
    text = inspect.cleandoc(value.__doc__ or "")
    if inspect.isclass(value) and text.startswith(f"{value.__name__}("):
        return ""  # A dataclass has made this up.
    text = re.sub(r"^ {4}([\w*, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE)


def parameter_text(parameter: inspect.Parameter) -> str:
    """Without its type, and without a default whose repr holds an address."""
    default = parameter.default
    if default is parameter.empty:
        return str(parameter.replace(annotation=parameter.empty))
    text = getattr(default, "__name__", repr(default))
    return f"{parameter.name}={'...' if text.startswith('<') else text}"


def call(value: Any) -> str:
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    if inspect.isclass(value) and value.__init__ is object.__init__:
        return "()"
    parts: list[str] = []
    for name, parameter in inspect.signature(value).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(x[0] == "*" for x in parts):
            parts.append("*")
        if name != "self":
            parts.append(parameter_text(parameter))
    return f"({', '.join(parts)})"


def methods(cls: type, public: list[Any]) -> dict[str, Any]:
    """The documented ones, less those of a base class that has its own entry or is not ours."""
    bases = [x for x in cls.__mro__[1:] if x.__module__.startswith("backpass") and x not in public]
    found: dict[str, Any] = {}
    for owner in [cls, *bases]:
        for name, member in vars(owner).items():
            is_method = inspect.isfunction(member) or isinstance(member, property)
            if is_method and not name.startswith("_") and member.__doc__:
                found.setdefault(name, member)
    return found


def paragraphs() -> Iterator[str]:
    yield HEADER
    names = public_names()
    for prefix, module in MODULES.items():
        yield f"## {prefix}"
        yield docstring(module)
        for name, value in names.items():
            if name.rpartition(".")[0] != prefix:
                continue
            yield f"### {name}"
            yield f"`{name}{call(value)}`"
            yield docstring(value)
            if inspect.isclass(value):
                for method_name, method in methods(value, [*names.values()]).items():
                    yield f"**`.{method_name}{call(method)}`** {docstring(method)}"


def page() -> str:
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
