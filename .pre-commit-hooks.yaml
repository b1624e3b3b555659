- id: jaxwatch-scan
  name: jaxwatch scan
  description: Fails if the source uses an upstream name that the latest release has removed.
  entry: jaxwatch scan
  language: python
  # A guard or an alias may be in another file, so the whole project is read.
  pass_filenames: false
  files: '\.(py|ipynb)$|(^|/)(pyproject\.toml|setup\.cfg|[^/]*requirements[^/]*\.txt)$'
