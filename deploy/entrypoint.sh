#!/bin/sh
# The kernels go where they can be added to: another model of CPU compiles its own, once.
set -eu
mkdir -p "$STREAMDET_CACHE_DIR"
for compiled in "$(dirname "$0")"/kernels/*; do
  [ -e "$STREAMDET_CACHE_DIR/$(basename "$compiled")" ] || cp -R "$compiled" "$STREAMDET_CACHE_DIR"
done
exec streamdet "$@"
