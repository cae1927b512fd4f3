#!/usr/bin/env bash
# Installs Debian's PostgreSQL, Chromium and bubblewrap where they are missing, for the tests that run them.
set -euo pipefail

missing=()
command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
command -v chromium >/dev/null || missing+=(chromium)
command -v bwrap >/dev/null || missing+=(bubblewrap)
[ ${#missing[@]} = 0 ] && exit 0
if ! command -v apt-get >/dev/null; then
  echo "Install ${missing[*]} (PostgreSQL 14 or later with contrib, and initdb on the PATH), and run this again." >&2
  exit 1
fi

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
install() { as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"; }

as_root apt-get update --quiet
if [ "${missing[0]}" = postgresql ]; then
  install postgresql-common
  # Otherwise the package creates a cluster of its own and starts it.
  as_root mkdir -p /etc/postgresql-common/createcluster.d
  echo 'create_main_cluster = false' | as_root tee /etc/postgresql-common/createcluster.d/weightloop.conf >/dev/null
  trap 'as_root rm /etc/postgresql-common/createcluster.d/weightloop.conf' EXIT
fi
install "${missing[@]}"
