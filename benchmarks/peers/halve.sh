#!/bin/bash
# The peer of a search: halves the releases of jax, and runs the final pair again.
# Usage: halve.sh PYTHON PYTEST_ARGUMENT...
# ../releases.txt holds a release and the date of its companions on each line, from good to bad.
set -eu
mapfile -t releases < ../releases.txt
uv venv --quiet --clear --no-project --python "$1" ../env
shift

passes() {
    read -r version date <<< "${releases[$1]}"
    shift
    # One environment throughout, so that unchanged packages keep their bytecode. The tests import the source in place.
    echo "jax[cpu]==$version" |
        uv pip compile --quiet --python ../env --exclude-newer "$date" ../requirements.in - |
        uv pip sync --quiet --python ../env - || exit 2
    ../env/bin/python -m pytest -x -q "$@" >&2
}

good=0 bad=$((${#releases[@]} - 1))
while ((bad - good > 1)); do
    middle=$(((good + bad) / 2))
    if passes $middle "$@"; then good=$middle; else bad=$middle; fi
done
passes $good "$@" && ! passes $bad "$@" && echo "${releases[good]% *} ${releases[bad]% *}"
