#!/usr/bin/env bash
# Builds .venv with the versions in constraints.txt. Arguments are extras: `scripts/setup.sh dev deepspeed`.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=$(IFS=,; echo "$*")
stamp=".venv/.installed-$(cat pyproject.toml constraints.txt | cksum | tr -d ' ')-$extras"
[ -e "$stamp" ] && exit 0

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "weightloop needs Python 3.11 or newer. Name one with PYTHON=/path/to/python." >&2
  exit 1
fi
echo "Installing into .venv; this takes a few minutes the first time." >&2
[ -x .venv/bin/pip ] || "$python" -m venv .venv
.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".${extras:+[$extras]}" >&2
touch "$stamp"
