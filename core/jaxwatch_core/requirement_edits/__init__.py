"""Finds where a project writes its requirements, and changes them there without touching anything else.

`written` holds what is found. Each `in_*` module finds it in one kind of file, and `project_lists` in a whole project.
`require` writes a remedy's requirement, and `replace` writes the bounds that `jaxwatch advise` has tested.
"""
