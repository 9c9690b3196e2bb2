#!/bin/busybox sh
# shellcheck shell=dash disable=SC2154
# The guest's first process. /job sets driver, card, network and uhca, and defines
# run_program. The status port gets "ready", then "exit STATUS OUTPUT-BYTES ERROR-BYTES".
set -e
/bin/busybox --install -s /bin
export PATH=/bin
# shellcheck source=/dev/null
. /job

# Waits up to a minute for a command to succeed.
await() {
  tries=0
  until "$@"; do
    tries=$((tries + 1))
    [ $tries -lt 3000 ] || { echo "uhca: gave up waiting for: $*" && return 1; }
    sleep 0.02
  done
}

# The host's files, under a layer in memory that takes the guest's changes.
mount_root() {
  mkdir -p /host /layer /root
  mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
  mount -t tmpfs layer /layer
  mkdir /layer/changes /layer/work
  mount -t overlay -o lowerdir=/host,upperdir=/layer/changes,workdir=/layer/work root /root
  mkdir -p /dev/shm /dev/pts /root/usr/lib/modules
  mount -t tmpfs shm /dev/shm
  mount -t devpts pts /dev/pts
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
  for tree in dev proc sys; do mount --rbind "/$tree" "/root/$tree"; done
  mount --bind /lib/modules /root/usr/lib/modules
  mount -t tmpfs run /root/run
}

start_network() {
  hostname uhca-guest
  ip link set lo up
  [ "$network" = yes ] || return 0
  modprobe virtio_net
  ip address add 10.0.2.15/24 dev eth0
  ip link set eth0 up
}

start_linux_driver() {
  modprobe -a mlx5_core mlx5_ib ib_umad rdma_ucm
  await test -e /dev/infiniband/uverbs0
  # An Ethernet port's interface has the same name under both drivers, with or without --network.
  for interface in "/sys/bus/pci/devices/$card"/net/*; do
    [ ! -e "$interface" ] || ip link set "${interface##*/}" name roce0
  done
}

start_vfio_driver() {
  modprobe -a vfio-pci vfio_iommu_type1 tun
  echo vfio-pci >"/sys/bus/pci/devices/$card/driver_override"
  echo "$card" >/sys/bus/pci/drivers_probe
  UHCA_FABRIC=/run/uhca chroot /root "$uhca" up --vfio "$card"
}

# The kernel's command line has the settings of the host whose port the adapter is on.
start_rxe_driver() {
  modprobe -a virtio_net rdma_rxe rdma_ucm
  # Older kernels get the ICRC from this module.
  modprobe -q crc32_generic || true
  echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  name=$(ls "/sys/bus/pci/devices/$card"/virtio*/net)
  echo 0 >"/proc/sys/net/ipv6/conf/$name/accept_dad"
  ip link set "$name" name roce0
  ip link set roce0 mtu "$port_mtu" up
  name=roce0
  if [ "$port_vlan" != 0 ]; then
    modprobe 8021q
    name=roce0.$port_vlan
    chroot /root /bin/ip link add link roce0 name "$name" up type vlan id "$port_vlan"
  fi
  for address in $(echo "$port_addresses" | tr , ' '); do ip address add "$address" dev "$name"; done
  # A port uses only those gateways that are its neighbours.
  for gateway in $(echo "$port_gateways" | tr , ' '); do
    ip route add default via "$gateway" dev "$name" || true
  done
  chroot /root /usr/bin/env PATH=/usr/bin:/usr/sbin:/bin:/sbin rdma link add rxe0 type rxe netdev roce0 ||
    { echo "uhca: rxe needs the rdma command: apt-get install iproute2" && return 1; }
  await test -e /dev/infiniband/uverbs0
  await grep -q up "/sys/class/net/$name/operstate"
}

# Its number is that of its port in QEMU's command line.
port() { echo /dev/vport*p"$1"; }
ports_are_named() { grep -qs status /sys/class/virtio-ports/*p4/name; }
bytes_sent() { sed -n 's/^bytes_sent: //p' /sys/kernel/debug/virtio-ports/*p"$1"; }

mkdir -p /dev /proc /sys
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t debugfs debug /sys/kernel/debug
modprobe -a virtio_pci virtio_console 9pnet_virtio 9p overlay
await ports_are_named
exec 3>"$(port 4)"
mount_root
start_network
ulimit -l unlimited
"start_${driver}_driver" 3>&-
echo ready >&3

# A port can be opened only once, and programs reopen /dev/stdout, so they get pipes.
set +e
mkfifo /stdout /stderr
cat /stdout >"$(port 2)" &
output=$!
cat /stderr >"$(port 3)" &
errors=$!
# shellcheck disable=SC2002
cat "$(port 1)" | {
  run_program >/stdout 2>/stderr 3>&-
  echo $? >/status
  # What the program left running may hold the pipes open.
  read -r self _ </proc/self/stat
  for process in /proc/[0-9]*; do
    case ${process#/proc/} in
    1 | "$self" | "$output" | "$errors") ;;
    *) kill -9 "${process#/proc/}" 2>/dev/null ;;
    esac
  done
}
wait "$output" "$errors"
echo "exit $(cat /status) $(bytes_sent 2) $(bytes_sent 3)" >&3
exec sleep 2147483647
