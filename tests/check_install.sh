#!/usr/bin/env bash
# Installs a wheel (or, given "git", the last commit by URL) and uses it from an empty folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
export PATH="$scratch/venv/bin:$PATH" XDG_CACHE_HOME="$scratch/cache" TFDS_DATA_DIR="$scratch/data"
export ORT_DISABLE_TELEMETRY=1
if [ "${1:-wheel}" = git ]; then
  package="git+file://$root"
else
  # A copy, so that no stale build folder gets into the wheel.
  mkdir "$scratch/source"
  (cd "$root" && git ls-files -z | xargs -0 tar -c) | tar -x -C "$scratch/source"
  pip wheel -q --no-deps --wheel-dir "$scratch" "$scratch/source"
  package=file://$(echo "$scratch"/fbjax-*.whl)
fi
pip install -q --no-compile "fbjax[onnx] @ $package" nbclient ipykernel
python -c 'import importlib.util as u; assert not u.find_spec("tensorflow")'

mkdir "$scratch/empty" && cd "$scratch/empty"
python -m experiments.demo
python -m experiments.sorting --preset=sort_reverse --workdir=reverse
test "$(python -m experiments.predict --model=reverse 3 9 5 4)" = "4 5 9 3"
python -m experiments.study --help > /dev/null
# The README's commands, and then the notebook, with a tiny backbone in the place of DINOv2.
(cd "$root" && python -m tests.walkthrough "$scratch/empty" README.md) > readme.sh
bash -ex readme.sh > /dev/null
test "$(find sorted -name "*.jpg" | wc -l)" = 99
cp "$root/notebooks/fbjax.ipynb" .
FBJAX_SMALL=1 jupyter execute fbjax.ipynb
