#!/usr/bin/env bash
# Runs a command with conda-forge's rdma-core 65 in place of Debian's libraries and example programs.
set -euo pipefail

prefix=$("$(dirname "$0")/../../scripts/conda-prefix" rdma-core-65 rdma-core=65)
libraries=$(mktemp -d)
trap 'rm -rf "$libraries"' EXIT
# Only these: the prefix also holds a C++ library and others that are not under test.
ln -s "$prefix"/lib/lib{ibverbs,rdmacm,ibumad,ibmad,ibnetdisc,mlx5,efa}.so.? "$libraries"
ln -s "$prefix"/lib/libnl-{,route-}3.so.200 "$libraries"
export LD_LIBRARY_PATH=$libraries UHCA_TEST_PATH=$prefix/bin
ldd /usr/bin/ibv_devinfo | grep -c "libibverbs.so.1 => $libraries" >/dev/null
"$@"
