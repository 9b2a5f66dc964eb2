# shellcheck shell=bash
# Sourced by test and lint, in this directory. Each step installs once, and again after a change.

need_python() {
  cmp -s requirements.txt .venv/requirements.txt && return
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
  cp requirements.txt .venv/
}

need_node() {
  if ! cmp -s node/package-lock.json node/node_modules/.installed; then
    npm --prefix node ci --silent
    cp node/package-lock.json node/node_modules/.installed
  fi
  [ -f node/dist/index.js ] && [ -z "$(find node/src -newer node/dist/index.js)" ] && return
  npm --prefix node --silent run build
}
