#!/usr/bin/env bash
# Installs grapnel outside the checkout from the wheel, the Debian package and the last commit's git
# URL, and uses each installation.
#
# usage: check.sh PACKAGES_FOLDER PYTHON_WITH_TENSORFLOW
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
packages=$(realpath "$1")
python=$2
scratch=$(mktemp -d --suffix=' é')
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset GRAPNEL_LIBRARY PYTHONPATH

model=$root/bindings/testdata/affine.pbtxt
if [[ -d ${GRAPNEL_SHARED:-} ]]; then
  case=$GRAPNEL_SHARED/corpus/real/kws_ds_cnn_s
  model=$case/$("$python" -c 'import json, sys; print(json.load(sys.stdin)["model"])' <"$case/case.json")
else
  echo "Using a toy model: there are no public models at \$GRAPNEL_SHARED."
fi

try_command() {
  "$1" measure "$model" --steps 10 | grep '^Step time'
  "$1" optimize "$model" -o optimized.pb | grep '^Wrote'
  "$1" ab "$model" optimized.pb --steps 3 --budget 0 | grep '^Outputs *match'
}

echo "The wheel:"
python3 -m venv environment
environment/bin/pip install --quiet --disable-pip-version-check "$packages"/grapnel-*.whl
try_command environment/bin/grapnel
site=$(environment/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
if ldd "$site/grapnel/lib/libgrapnel.so" | grep -vE 'grapnel\.libs|vdso|ld-linux|lib(c|m|mvec|z|gcc_s|stdc\+\+)\.so'; then
  echo "The wheel lacks the libraries above." >&2
  exit 1
fi
environment/bin/python -B "$root/bindings/python/tests/grapnel_test.py"
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target beside "$packages"/grapnel-*.whl
for first in grapnel tensorflow; do
  PYTHONPATH=$scratch/beside "$python" -B "$root/bindings/python/tests/beside_tensorflow_test.py" "$first"
done

echo "The Debian package:"
deb=("$packages"/grapnel_*.deb)
apt-get install --simulate --quiet "${deb[0]}" | grep '^Inst grapnel\|already the newest'
dpkg-deb --extract "${deb[0]}" system
(
  export LD_LIBRARY_PATH=$scratch/system/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
  try_command system/usr/bin/grapnel
  cc -Isystem/usr/include system/usr/share/doc/grapnel/examples/example.c -L"$LD_LIBRARY_PATH" -lgrapnel
  ./a.out "$root/bindings/testdata/affine.pbtxt" | grep -x 'y = 7 -7'
)

echo "The git URL:"
environment/bin/pip uninstall --quiet --yes grapnel
# Without the CUDA plugin, which the compiler cache does not hold.
CUDA_HOME=none environment/bin/pip install --quiet --disable-pip-version-check \
  "git+file://${root// /%20}@$(git -C "$root" rev-parse HEAD)"
try_command environment/bin/grapnel
