#!/usr/bin/env bash
# Sets up .venv and runs the quick start. Arguments go to `weightloop evolve quickstart`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/setup.sh"
"$root/.venv/bin/weightloop" evolve quickstart "$@"
echo "(To have \`weightloop\` on your path: source $root/.venv/bin/activate)" >&2
