"""What `jaxwatch bisect` needs in order to follow a script, a notebook or a command, in place of tests.

Before the search, `syntax`, `notebook` and `requirements` read what the code needs. After each run, `judge_script`
makes one test of it. With `--same-output`, `same_output` turns a change in what it prints into that test's failure.
"""
