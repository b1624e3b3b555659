"""`jaxwatch scan`: finds the upstream names that a source uses and a release lacks, without running the source.

    reading/         On a worker, turns syntax trees into uses, each with the guard under which its line runs
    table.py         On a worker, answers lookups from a release's cached table of names
    scan_source.py   In the service, the search: it chooses the packages, and asks workers for the above
    package_scan.py  Turns one package's answers into findings and an inferred range
    history.py       Lists a package's releases, asks them, and bisects them

`jaxwatch_core.model.names` defines lookups, uses and answers. `findings.py` defines what a scan reports.
"""
