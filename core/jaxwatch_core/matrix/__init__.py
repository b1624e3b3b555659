"""matrix.yaml, from its text to the cells that it describes.

`config` reads the file into a `ServerConfig`, which the operator owns, and a `ProjectConfig` for each project.
`plan` expands a project's configuration into cells.
"""
