#!/usr/bin/env bash
# Sets up .venv and runs the tests. With --servers, installs and runs those that need vLLM, DeepSpeed or
# PostgreSQL instead.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = --servers ]; then
  shift
  scripts/setup.sh dev deepspeed
  scripts/install_test_vllm.sh
  scripts/install_test_postgres.sh
  exec .venv/bin/python -P -m pytest -m "vllm or deepspeed or postgres" "$@"
fi
scripts/setup.sh dev
exec .venv/bin/python -P -m pytest -m "not vllm and not deepspeed and not postgres" "$@"
