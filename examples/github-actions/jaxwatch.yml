# Copy this to .github/workflows/, beside a matrix.yaml at the repository's root.
# Set the repository variable JAXWATCH_SOURCE to what pip should install, such as git+https://example.org/jaxwatch@TAG.
name: jaxwatch

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: jaxwatch

jobs:
  matrix:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a search may walk the project's commits
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install jaxwatch
        run: pip install "$JAXWATCH_SOURCE"
        env:
          JAXWATCH_SOURCE: ${{ vars.JAXWATCH_SOURCE }}

      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: .jaxwatch
          key: jaxwatch-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: jaxwatch-

      - name: Run the matrix
        run: jaxwatch run --trigger schedule --summary "$GITHUB_STEP_SUMMARY"

      # Saved on failure too, which is when the history matters most.
      - name: Save the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .jaxwatch
          key: jaxwatch-${{ github.run_id }}-${{ github.run_attempt }}
