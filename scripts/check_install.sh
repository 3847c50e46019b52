#!/usr/bin/env bash
# Install bfgrn into a clean environment outside the checkout, and run the demo and the tutorials there.
# usage: scripts/check_install.sh [wheel|git]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

.venv/bin/python -m venv "$folder/env"
if [ "${1:-wheel}" = git ]; then
    package="git+file://$PWD"
else
    "$folder/env/bin/pip" wheel --quiet --no-deps --wheel-dir "$folder" .
    package=$(echo "$folder"/*.whl)
fi
"$folder/env/bin/pip" install --quiet --constraint constraints.txt "$package"
BFGRN_ENV="$folder/env" .venv/bin/pytest -m installed --numprocesses auto --maxprocesses 4 --dist worksteal tests/installed
