# Copy this to .github/workflows/, and replace OWNER/jaxwatch@COMMIT with jaxwatch's repository and a commit of it.
name: jaxwatch

on:
  pull_request:
  merge_group:
  push:
    branches: [main] # a pull request's branch would otherwise run twice
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  issues: write

# Runs of the default branch take turns, since each starts from the history that the last one saved.
concurrency:
  group: jaxwatch-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  jaxwatch:
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/jaxwatch@COMMIT
        with:
          issues: true
