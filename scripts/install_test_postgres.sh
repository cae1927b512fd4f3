#!/usr/bin/env bash
# Installs Debian's PostgreSQL where there is none. The tests marked `postgres` start a private cluster from it.
set -euo pipefail

if command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then exit 0; fi
if ! command -v apt-get >/dev/null; then
  echo "Install PostgreSQL 14 or later with its contrib extensions, put initdb on the PATH and run this again." >&2
  exit 1
fi

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
install() { as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"; }

as_root apt-get update --quiet
install postgresql-common
# Otherwise the package creates a cluster of its own and starts it.
as_root mkdir -p /etc/postgresql-common/createcluster.d
echo 'create_main_cluster = false' | as_root tee /etc/postgresql-common/createcluster.d/weightloop.conf >/dev/null
trap 'as_root rm /etc/postgresql-common/createcluster.d/weightloop.conf' EXIT
install postgresql
