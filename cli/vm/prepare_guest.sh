#!/bin/sh
# usage: prepare_guest.sh DIRECTORY
# Makes DIRECTORY/vmlinux and DIRECTORY/base.cpio from Debian's kernel package, which it downloads
# and unpacks but does not install, and from busybox.
set -eu
PATH=$PATH:/usr/sbin:/sbin
directory=$1

die() {
  echo "uhca: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || die "the guest needs $1: apt-get install $2"
}

mkdir -p "$directory"
cd "$directory"
exec 9>lock
flock -w 600 9 || die "another process is still preparing the guest in $directory"
[ ! -f base.cpio ] || exit 0

need busybox busybox-static
need depmod kmod
need xz xz-utils
! ldd "$(command -v busybox)" >/dev/null 2>&1 || die "busybox must be static: apt-get install busybox-static"

rm -rf work
mkdir -p work/root/bin work/root/sbin
trap 'rm -rf work' EXIT

package=${UHCA_KERNEL_PACKAGE:-}
if [ -z "$package" ]; then
  name=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
  [ -n "$name" ] || die "apt knows of no kernel: run apt-get update, or set UHCA_KERNEL_PACKAGE"
  echo "uhca: fetching $name for the guest, once, into $directory" >&2
  (cd work && apt-get -qq download "$name" 2>log) || die "cannot download $name: $(cat work/log)"
  package=$(echo work/*.deb)
fi

set --
for part in drivers/char/virtio_console drivers/infiniband/core/ drivers/infiniband/hw/mlx5/ \
  drivers/infiniband/ulp/ipoib/ drivers/net/ethernet/mellanox/mlx5/ \
  drivers/net/ethernet/mellanox/mlxfw/ drivers/net/net_failover drivers/net/virtio_net \
  drivers/pci/controller/ drivers/vfio/ drivers/virtio/ fs/9p/ fs/configfs/ fs/fscache/ fs/netfs/ \
  fs/overlayfs/ net/9p/ net/core/failover net/psample/ net/tls/ virt/lib/; do
  set -- "$@" "*/kernel/$part*"
done
dpkg-deb --fsys-tarfile "$package" |
  tar -x -C work/root --wildcards './boot/vmlinuz-*' '*/modules.*' "$@"
depmod -b work/root "$(ls work/root/lib/modules)"

# An emulated processor takes seconds to decompress a kernel, and QEMU can start the bare one.
image=$(echo work/root/boot/vmlinuz-*)
setup_sectors=$(od -An -tu1 -j497 -N1 "$image")
payload_offset=$(od -An -tu4 -j584 -N4 "$image")
tail -c +$(((setup_sectors + 1) * 512 + payload_offset + 1)) "$image" |
  xz -dc --single-stream >vmlinux
rm -r work/root/boot

cp "$(command -v busybox)" work/root/bin/busybox
ln -s /bin/busybox work/root/sbin/modprobe
(cd work/root && find . | busybox cpio -o -H newc -R 0:0 >../base.cpio 2>/dev/null)
mv work/base.cpio base.cpio
