#!/bin/sh
# usage: prepare_guest.sh CACHE ENTRY PACKAGE
# Makes vmlinux and base.cpio in CACHE/ENTRY, from busybox and from one of Debian's kernels, which it
# unpacks but does not install. PACKAGE is a name to download, or an absolute path.
set -eu
PATH=$PATH:/usr/sbin:/sbin
cache=$1
entry=$2
package=$3

# The guest gets these and whatever they depend on.
modules='virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay configfs
  mlx5_core mlx5_ib ib_umad ib_uverbs rdma_ucm ib_ipoib vfio-pci vfio_iommu_type1
  nvme-rdma nvmet-rdma brd tun ib_srp sd_mod sg ext4 rdma_rxe 8021q'
# It gets these if the kernel has them.
optional_modules=crc32_generic

die() {
  echo "uhca: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || die "the guest needs $1: apt-get install $2"
}

# Prints a package's name and those of the kernel's parts that it depends on. The first may be a
# meta-package, and the image and the modules may have a package each.
parts_of() {
  echo "$1"
  for part in $(LC_ALL=C apt-cache depends "$1" |
    sed -En 's/^ *Depends: (linux-(image|binary|modules)-[^ ]*)$/\1/p'); do
    parts_of "$part"
  done
}

download() {
  apt-cache -o APT::Cmd::Pattern-Only=true show "$package" 2>/dev/null | grep -qxF "Package: $package" ||
    die "apt knows of no package $package: run apt-get update, or give --kernel the path of a .deb"
  echo "uhca: fetching $package for the guest, once, into $cache" >&2
  parts_of "$package" | sort -u | xargs apt-get -qq download 2>log ||
    die "cannot download $package: $(cat log)"
}

# Packages keep their modules in /lib or in /usr/lib, and so does kmod. The tree answers to both.
unpack() {
  mkdir -p tree/usr/lib
  ln -s usr/lib tree/lib
  for file; do
    architecture=$(dpkg-deb --field "$file" Architecture 2>log) ||
      die "$package is not a Debian package: $(cat log)"
    [ "$architecture" = amd64 ] || die "$package is for $architecture, and the guest is amd64"
    dpkg-deb --fsys-tarfile "$file" | tar -x -C tree --keep-directory-symlink ||
      die "cannot unpack $package"
  done
  image=$(find tree/boot tree/usr/lib/modules -maxdepth 2 -type f -name 'vmlinuz*' 2>/dev/null | head -n 1)
  [ -n "$image" ] || die "$package holds no kernel"
  [ -d tree/lib/modules ] || die "$package holds no modules"
  version=$(ls tree/lib/modules)
  dpkg --compare-versions "$version" ge 6.1 ||
    die "$package holds Linux $version, and the guest needs 6.1 or later"
}

number_in_image() { od -An -tu"$2" -j"$1" -N"$2" "$image"; }

decompress() {
  case $(od -An -tx1 -N4 "$1") in
  ' fd 37 7a 58') xz -dc <"$1" ;;
  ' 28 b5 2f fd') need zstd zstd && zstd -qdc <"$1" ;;
  ' 7f 45 4c 46') cat "$1" ;;
  *) die "$package is compressed with neither xz nor zstd" ;;
  esac
}

# An emulated processor takes seconds to decompress a kernel, and QEMU can start the bare one. The
# offsets are those of the x86 boot protocol, and the payload ends with four bytes of size.
extract_kernel() {
  [ "$(tail -c +515 "$image" | head -c 4)" = HdrS ] || die "the kernel in $package is not an x86 image"
  start=$((($(number_in_image 497 1) + 1) * 512 + $(number_in_image 584 4)))
  tail -c +$((start + 1)) "$image" | head -c $(($(number_in_image 588 4) - 4)) >payload
  decompress payload >entry/vmlinux
}

note_needed() {
  modprobe --config /dev/null --dirname tree --set-version "$version" --show-depends "$1" >>needed 2>log
}

extract_modules() {
  depmod -b tree "$version"
  for module in $modules; do
    note_needed "$module" || die "$package lacks the module $module, which the guest needs"
  done
  for module in $optional_modules; do note_needed "$module" || true; done
  kept=root/lib/modules/$version
  mkdir -p "$kept"
  sed -n 's|^insmod .*/\(kernel/.*\.ko[.a-z]*\) *$|\1|p' needed | sort -u | while read -r path; do
    mkdir -p "$kept/${path%/*}"
    decompress "tree/lib/modules/$version/$path" >"$kept/${path%.ko*}.ko"
  done
  for list in order builtin builtin.modinfo; do cp "tree/lib/modules/$version/modules.$list" "$kept"; done
  depmod -b root "$version"
}

cd "$cache"
exec 9>lock
flock -w 600 9 || die "another process is still preparing a guest in $cache"
[ ! -f "$entry/base.cpio" ] || exit 0

need busybox busybox-static
need depmod kmod
need xz xz-utils
! ldd "$(command -v busybox)" >/dev/null 2>&1 || die "busybox must be static: apt-get install busybox-static"

work=$PWD/work
rm -rf "$work" "$entry"
trap 'rm -rf "$work"' EXIT
mkdir -p work/entry work/root/bin work/root/sbin work/root/usr/lib
cd work
ln -s usr/lib root/lib

case $package in
/*) unpack "$package" ;;
*)
  download
  unpack ./*.deb
  ;;
esac
extract_kernel
extract_modules

cp "$(command -v busybox)" root/bin/busybox
ln -s /bin/busybox root/sbin/modprobe
(cd root && find . | busybox cpio -o -H newc -R 0:0 2>/dev/null) >entry/base.cpio
mv entry "../$entry"
