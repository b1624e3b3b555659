name: jaxwatch
description: Tests a JAX project across package versions, and names the upstream release that broke it, with a tested fix.
branding:
  icon: eye
  color: purple

inputs:
  file:
    description: The matrix file.
    default: matrix.yaml
  issues:
    description: "With true, keeps one issue for each cause of a regression. The job needs the permission `issues: write`."
    default: "false"
  checkout:
    description: "With false, tests the checkout that an earlier step made. That needs `fetch-depth: 0`."
    default: "true"
  python-version:
    description: The Python that runs jaxwatch, and the cells of a matrix that names none. 3.11 or newer.
    default: "3.12"

# No script below holds an expression, since the shell would run whatever that expands to. Values arrive as variables.
runs:
  using: composite
  steps:
    - if: inputs.checkout == 'true'
      uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
      with:
        fetch-depth: 0 # for a pull request's base, and for a search among the project's commits
        persist-credentials: false

    - id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python-version }}

    - id: install
      name: Install jaxwatch
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        cd "$GITHUB_ACTION_PATH" # so that the project's modules and uv settings play no part
        venv=$RUNNER_TEMP/jaxwatch/venv
        "$PYTHON" -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check "$(grep '^uv==' requirements.lock)"
        "$venv/bin/uv" pip install --quiet --no-cache --python "$venv/bin/python" --constraints requirements.lock .
        # Only this command goes on PATH, which the tests inherit.
        mkdir -p "$RUNNER_TEMP/jaxwatch/bin"
        ln -sf "$venv/bin/jaxwatch" "$RUNNER_TEMP/jaxwatch/bin/"
        echo "$RUNNER_TEMP/jaxwatch/bin" >> "$GITHUB_PATH"

    - id: job
      name: Read the event
      shell: bash
      env:
        FILE: ${{ inputs.file }}
        ISSUES: ${{ inputs.issues }}
      run: jaxwatch action prepare --file="$FILE" --issues="$ISSUES"

    - name: Restore the history
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.job.outputs.home }}
        key: ${{ steps.job.outputs.history-key }}
        restore-keys: ${{ steps.job.outputs.history-prefix }}

    - id: packages
      name: Restore the packages
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.job.outputs.packages }}
        key: ${{ steps.job.outputs.packages-key }}
        restore-keys: ${{ steps.job.outputs.packages-prefix }}

    - id: run
      name: Run the matrix
      shell: bash
      env:
        JAXWATCH_HOME: ${{ steps.job.outputs.home }}
        JAXWATCH_CACHE: ${{ steps.job.outputs.cache }}
        JAXWATCH_CACHE_SIZE: ${{ env.JAXWATCH_CACHE_SIZE || '6GB' }}
        FILE: ${{ steps.job.outputs.file }}
        TRIGGER: ${{ steps.job.outputs.trigger }}
        BASE: ${{ steps.job.outputs.base }}
        LOGS: ${{ steps.job.outputs.logs }}
      run: |
        # The report quotes the tests' errors, which the runner must not take for its own commands.
        echo "::stop-commands::$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')"
        exec jaxwatch run "$FILE" ${TRIGGER:+"--trigger=$TRIGGER"} ${BASE:+"--base=$BASE"} \
          --summary="$GITHUB_STEP_SUMMARY" --logs="$LOGS"

    - name: Upload the logs
      if: always() && steps.job.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.job.outputs.artifact }}
        path: ${{ steps.job.outputs.logs }}
        if-no-files-found: ignore
        overwrite: true

    # The only script that gets the token. It starts once the tests have ended, and runs none of the project's code.
    - name: Update the issues
      if: ${{ !cancelled() && steps.job.outputs.keeps-issues == 'true' }}
      shell: bash
      env:
        JAXWATCH_HOME: ${{ steps.job.outputs.home }}
        JAXWATCH_GITHUB_TOKEN: ${{ github.token }}
        FILE: ${{ steps.job.outputs.file }}
      run: jaxwatch action issues --file="$FILE"

    - id: prune
      name: Delete old runs
      if: ${{ !cancelled() && steps.job.outputs.keeps-history == 'true' }}
      shell: bash
      env:
        JAXWATCH_HOME: ${{ steps.job.outputs.home }}
        JAXWATCH_KEEP_DAYS: ${{ env.JAXWATCH_KEEP_DAYS || '30' }}
      run: jaxwatch prune

    # After a failure too, which is when the history matters most.
    - name: Save the history
      if: ${{ !cancelled() && steps.prune.outcome == 'success' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.job.outputs.home }}
        key: ${{ steps.job.outputs.history-key }}

    - name: Save the packages
      if: ${{ !cancelled() && steps.prune.outcome == 'success' && steps.packages.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.job.outputs.packages }}
        key: ${{ steps.job.outputs.packages-key }}
