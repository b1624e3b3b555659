"""The kinds of search: `FindCulprit`, `FindSlowdown`, `FindFix`, `FindBounds` and `ScanSpec`.

To add a kind, derive its spec from `SearchSpec` and add it to `AnySpec` in `stored.py`. mypy then points at the
`match` in `dispatch.py`, which gives each kind its function.
"""
