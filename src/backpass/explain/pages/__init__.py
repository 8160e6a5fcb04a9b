"""Pages that stand alone: one file each, which needs no server and no connection."""

from backpass.extras import import_extra

for _module in ("jinja2", "matplotlib", "PIL"):
    import_extra(_module, "explain", "Drawing a page")
