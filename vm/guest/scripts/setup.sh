#!/bin/sh
# Written by hydra. It gives this guest its RDMA devices at every boot, and
# leaves the outcome in /run/hydra.
# shellcheck disable=SC2317,SC2329
PATH=$PATH:/usr/sbin:/sbin
umask 022
mkdir -p /run/hydra /var/lib/hydra-guest /var/log/hydra
: >/run/hydra/warnings
: >/run/hydra/log

say() { echo "$1" >/run/hydra/state; }
warn() { echo "$1" >>/run/hydra/warnings; }

fail() {
	say "failed: $1"
	echo "hydra: $1" >&2
	exit 1
}

copy_hydra() {
	[ -e /run/hydra/seed/hydra ] || return 0
	read -r offered </run/hydra/seed/hydra-id
	[ ! -e /usr/local/bin/hydra ] || read -r copied </var/lib/hydra-guest/hydra-id
	[ "$offered" != "${copied:-}" ] || return 0
	install -D /run/hydra/seed/hydra /usr/local/bin/hydra && echo "$offered" >/var/lib/hydra-guest/hydra-id
}

# only_keys USER KEYS takes back the keys that an earlier seed gave, since
# cloud-init only ever adds.
only_keys() {
	given=/var/lib/hydra-guest/keys
	if [ -e $given ] && [ "$(cat $given)" != "$(printf '%s\n' "$@")" ]; then
		read -r earlier <$given
		file=$(getent passwd "$earlier" | cut -d: -f6)/.ssh/authorized_keys
		others=$(grep -sv -F "$(grep -o 'AAAA[^ ]*' $given)" "$file")
		[ ! -f "$file" ] || [ -h "$file" ] || printf '%s\n' "$others" >"$file"
		file=$(getent passwd "$1" | cut -d: -f6)/.ssh/authorized_keys
		[ ! -f "$file" ] || [ -h "$file" ] || printf '%s\n' "$2" >>"$file"
	fi
	printf '%s\n' "$@" >$given
}

# Sets $link to the interface whose hardware address ends with $1.
find_link() {
	for link in /sys/class/net/*; do
		read -r hardware <"$link/address"
		case $hardware in *"$1") link=${link##*/} && return 0 ;; esac
	done 2>/dev/null
	return 1
}

# name_link NAME ADDRESS: asked to name a NIC that has no driver, cloud-init would
# set up no network at all.
name_link() {
	find_link "$2" || { more_modules && find_link "$2"; } ||
		fail "no interface has the address $2, so the image's kernel lacks the NIC's driver; use an image with the generic kernel"
	[ "$link" = "$1" ] || { ip link set "$link" down && ip link set "$link" name "$1" && ip link set "$1" up; } ||
		fail "$link could not be renamed to $1"
	# With several ports in one subnet, each must answer only for its own address,
	# and take what arrives although the route back is by another.
	echo 1 >"/proc/sys/net/ipv4/conf/$1/arp_ignore"
	echo 2 >"/proc/sys/net/ipv4/conf/$1/arp_announce"
	echo 2 >"/proc/sys/net/ipv4/conf/$1/rp_filter"
}

need_module() {
	modprobe "$1" || { more_modules && modprobe "$1"; } ||
		fail "the image's kernel has no $1 module, and none could be installed; use an image with the generic kernel"
}

roce() {
	name_link "$1" "$2"
	[ -d "/sys/class/net/$1/device/infiniband" ] || { more_modules && [ -d "/sys/class/net/$1/device/infiniband" ]; } ||
		fail "$1 has no RDMA device, so the image's kernel lacks the NIC's RDMA driver; use an image with the generic kernel"
}

softroce() {
	name_link "$1" "$2"
	[ ! -e "/sys/class/infiniband/rxe_$1" ] || return 0
	need_module rdma_rxe
	command -v rdma >/dev/null || fail "the image has no rdma command, and it could not be installed; add iproute2"
	rdma link add "rxe_$1" type rxe netdev "$1" || fail "the kernel refused SoftRoCE on $1"
}

# infiniband NAME PORT-GUID ADDRESS MTU MODE: an IPoIB address ends with the port's GUID.
infiniband() {
	need_module ib_ipoib
	name_link "$1" "$2"
	if [ "$5" != default ]; then
		ip link set "$1" down
		echo "$5" >"/sys/class/net/$1/mode" || fail "$1 refused IPoIB's $5 mode, as ConnectX-4 and later do with enhanced IPoIB; remove ipoib_mode"
	fi
	[ "$4" = 0 ] || ip link set "$1" mtu "$4" || fail "$1 refused the MTU $4; datagram mode allows 4092 at most"
	{ ip address replace "$3" dev "$1" && ip link set "$1" up; } || fail "could not give $1 its address"
}

# Tells NCCL and UCX the devices of these interfaces, whose names only the guest knows.
offer_rails() {
	modprobe -qa ib_uverbs rdma_ucm
	devices=
	for name; do
		for device in "/sys/class/infiniband/rxe_$name" "/sys/class/net/$name"/device/infiniband/*; do
			[ -e "$device" ] && devices=$devices${devices:+,}${device##*/}:1 && break
		done
	done
	: >/run/hydra/environment
	# The second = asks NCCL for exact names, or mlx5_1 would match mlx5_10 too.
	[ -z "$devices" ] || printf 'NCCL_IB_HCA="=%s"\nUCX_NET_DEVICES="%s"\n' "$devices" "$devices" >/run/hydra/environment
	# PAM reads this file for every session, also those without a shell, as mpirun's.
	others=$(grep -sv -e ^NCCL_IB_HCA= -e ^UCX_NET_DEVICES= /etc/environment)
	{ [ -z "$others" ] || printf '%s\n' "$others"; cat /run/hydra/environment; } >/etc/environment
}

offer_topology() {
	install -D -m 644 /run/hydra/seed/topology /var/run/nvidia-topologyd/virtualTopology.xml || fail "NCCL's topology file could not be written"
}
