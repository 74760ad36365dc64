#!/bin/sh
# Written by hydra. It gives this guest its RDMA devices at every boot, and
# leaves the outcome in /run/hydra/state.
# shellcheck disable=SC2317,SC2329
PATH=$PATH:/usr/sbin:/sbin
mkdir -p /run/hydra

fail() {
	echo "failed: $1" | tee /run/hydra/state >&2
	exit 1
}

ethernet() {
	[ -e "/sys/class/net/$1" ] || fail "no interface became $1; the image's kernel may lack the NIC's driver"
	# With several ports in one subnet, each must answer only for its own address.
	echo 1 >"/proc/sys/net/ipv4/conf/$1/arp_ignore"
}

softroce() {
	ethernet "$1"
	[ ! -e "/sys/class/infiniband/rxe_$1" ] || return 0
	modprobe rdma_rxe || fail "the image's kernel has no rdma_rxe module; install the generic kernel or its extra modules"
	command -v rdma >/dev/null || fail "the image has no rdma command; install iproute2"
	rdma link add "rxe_$1" type rxe netdev "$1" || fail "the kernel refused SoftRoCE on $1"
}

# infiniband NAME PORT-GUID ADDRESS MTU: an IPoIB address ends with the port's GUID.
infiniband() {
	modprobe ib_ipoib || fail "the image's kernel has no ib_ipoib module; install the generic kernel or its extra modules"
	for link in /sys/class/net/*; do
		read -r hardware <"$link/address"
		case $hardware in
		*:"$2")
			[ "${link##*/}" = "$1" ] || { ip link set "${link##*/}" down && ip link set "${link##*/}" name "$1"; }
			[ "$4" = 0 ] || ip link set "$1" mtu "$4"
			ip address replace "$3" dev "$1" && ip link set "$1" up && return 0
			fail "could not give $1 its address"
			;;
		esac
	done
	fail "no InfiniBand port has the GUID $2; the image's kernel may lack the NIC's driver"
}

modprobe -qa ib_uverbs rdma_ucm
