# shellcheck shell=bash disable=SC2154
# The cloud guest: systemd, netplan and the real cloud-init, as in Debian's own
# cloud images, plus the guest agent and the RDMA tools.

cloud_packages=(
	systemd-sysv udev dbus kmod iproute2 iputils-ping procps e2fsprogs openssh-server
	cloud-init cloud-guest-utils netplan.io qemu-guest-agent
	rdma-core ibverbs-utils ibverbs-providers rdmacm-utils perftest
)

build_cloud() {
	local tree=$work/cloud
	bootstrap "$tree" "${cloud_packages[*]}"
	echo uninitialized >"$tree/etc/machine-id"
	echo '/dev/vda1 / ext4 defaults 0 0' >"$tree/etc/fstab"
	# RSA key generation alone can take minutes under two layers of emulation.
	echo 'ssh_genkeytypes: [ed25519]' >"$tree/etc/cloud/cloud.cfg.d/rig.cfg"
	chroot "$tree" systemctl --quiet enable systemd-networkd
	chroot "$tree" systemctl --quiet mask ldconfig systemd-firstboot
	guest_disk "$tree" "$cloud_image" quiet
}
