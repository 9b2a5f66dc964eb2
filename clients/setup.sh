# shellcheck shell=bash
# Sourced by test and lint, in this directory. Each step installs once, and again after a change.

need_python() {
  cmp -s requirements.txt .venv/requirements.txt && return
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
  cp requirements.txt .venv/
}

need_node() {
  cmp -s node/package-lock.json node/node_modules/.installed && return
  npm --prefix node ci --silent
  cp node/package-lock.json node/node_modules/.installed
}
