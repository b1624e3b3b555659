"""The search for a regression's cause. Start reading at `find_culprit.py`.

A search is a pure function from the results so far to the tasks to run next. `jaxwatch_core.replay` has its rules.

    find_culprit  the whole search
    blame/        one module for each kind of cause: an upstream package, the project's own commits, a slowdown
    explain/      turns a proved good and bad environment into a `Culprit`
    reproduction/ writes the shell commands that repeat a proof, or any other job, with no server
    steps/        each brings a good and a bad environment closer: by date, by package, by release, by commit
    bisection/    bisects one test over a list of candidates, though runs may be flaky
    state         what a search knows, and how it asks for more
    spec, report  a search's input and its output
"""
