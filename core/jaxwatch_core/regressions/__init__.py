"""Decides when a regression opens, where its search starts, and how it ends.

`detect` and `slowdown_rules` compare each cell with its `baselines`, to open regressions. `endings` judges them again
by each later run, with the help of `later_outcomes` and `caps`.
"""
