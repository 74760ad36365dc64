# shellcheck shell=bash disable=SC2154
# The cloud guest: systemd, netplan and the real cloud-init, as in Debian's own
# cloud images, plus the RDMA tools. Like them it has no guest agent.

cloud_packages=(
	systemd-sysv udev dbus kmod iproute2 iputils-ping procps e2fsprogs openssh-server
	cloud-init cloud-guest-utils netplan.io sudo
	rdma-core ibverbs-utils ibverbs-providers rdmacm-utils perftest
)

build_cloud() {
	local tree=$work/cloud
	bootstrap trixie "$tree" "${cloud_packages[*]}"
	rm -f "$tree"/etc/ssh/ssh_host_* "$tree"/etc/apt/sources.list "$tree"/etc/apt/sources.list.d/*
	echo uninitialized >"$tree/etc/machine-id"
	echo '/dev/vda1 / ext4 defaults 0 0' >"$tree/etc/fstab"
	# Each of cloud-init's modules takes many seconds under two layers of
	# emulation, so those that have nothing to do with hydra's seed are left out.
	cat >"$tree/etc/cloud/cloud.cfg.d/rig.cfg" <<-END
		cloud_init_modules: [write_files, set_hostname, users_groups, ssh]
		ssh_genkeytypes: []
		cloud_config_modules: []
		cloud_final_modules: [scripts_per_boot]
	END
	chroot "$tree" systemctl --quiet enable systemd-networkd
	chroot "$tree" systemctl --quiet mask systemd-firstboot sshd-keygen
	trim_boot "$tree"
	guest_disk "$tree" "$cloud_image"
}
