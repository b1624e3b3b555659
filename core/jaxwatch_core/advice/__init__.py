"""Says what to do about a project's results, and what is about to break. Each finding names the jobs behind it.

Every run ends with `assemble.advise`, which gathers the findings of `checks/` and `bounds/` and runs no tests.
`jaxwatch advise` first has `planning` choose some searches, which `probing/` carries out. What they find is stored as
`probe_results`, and later runs go on using it.
"""
