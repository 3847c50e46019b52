#!/usr/bin/env bash
# Run a short suite with the oldest versions that pyproject.toml allows, or with the newest that can be had.
# usage: scripts/check_versions.sh floor|newest
# Python and a CPU build of torch come from conda-forge, so it needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python="$folder/env/bin/python"
create() { micromamba create --quiet --yes --prefix "$folder/env" --channel conda-forge pip "$@"; }
tools=(hypothesis pytest pytest-xdist)

if [ "$1" = floor ]; then
    sed -n '/^dependencies/,/^]/s/ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > "$folder/floors.txt"
    torch=$(sed -n 's/^torch==//p' "$folder/floors.txt")
    create python=3.11 "pytorch=$torch=cpu_generic*" "$(grep '^numpy==' "$folder/floors.txt")"
    "$python" -m pip install --quiet --requirement "$folder/floors.txt" 'zarr<3' "${tools[@]}"
    # Installing bfgrn into that environment must change nothing in it.
    "$python" -m pip list --format freeze > "$folder/before.txt"
    "$python" -m pip install --quiet .
    "$python" -m pip list --format freeze --exclude bfgrn | diff "$folder/before.txt" -
    strict=()
else
    create python=3.14 'pytorch=*=cpu*'
    "$python" -m pip install --quiet --upgrade . anndata pandas scikit-learn "${tools[@]}"
    strict=(-W error::FutureWarning -W error::UserWarning)
fi
export LD_LIBRARY_PATH="$folder/env/lib"  # or the first wheel to load picks a C++ library too old for that torch
"$python" -m pip list --format freeze | grep -iE '^(anndata|numpy|pandas|scikit-learn|torch)==' | xargs
"$python" -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -p no:cacheprovider "${strict[@]}" \
    tests/test_every_task.py tests/data tests/io tests/runs/test_{saved,stops,sweeps,tracking}.py \
    --ignore tests/data/test_public_data.py -k 'not each_job_of_a_sweep'
