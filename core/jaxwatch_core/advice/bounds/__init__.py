"""Works out the floors and caps that a project should declare, and the diff that declares them.

`review` is the entry point. It takes results from a search, which `reconcile` has brought up to date, and from
`open_culprits`. `recommend` turns them into a requirement, which `faults` and `summary` put into words.
"""
