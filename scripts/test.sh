#!/usr/bin/env bash
# Sets up .venv and runs the tests. With --servers, installs and runs those that need vLLM, DeepSpeed, PostgreSQL,
# Chromium or bubblewrap instead.
set -euo pipefail
cd "$(dirname "$0")/.."

servers="vllm or deepspeed or postgres or browser or bubblewrap"
if [ "${1:-}" = --servers ]; then
  shift
  scripts/setup.sh dev deepspeed
  scripts/install_test_vllm.sh
  scripts/install_test_programs.sh
  exec .venv/bin/python -P -m pytest -m "$servers" "$@"
fi
scripts/setup.sh dev
exec .venv/bin/python -P -m pytest -m "not ($servers)" "$@"
