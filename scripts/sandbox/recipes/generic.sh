# shellcheck shell=bash disable=SC2154
# A guest like Debian's "generic" cloud image, and a repository of the packages that hydra
# installs in it. It has that image's kernel, initramfs, GRUB, cloud-init and partitions.
# Like that image, it has neither a guest agent nor the RDMA tools.

generic_packages=(
	linux-image-amd64 initramfs-tools grub-efi-amd64-bin grub-common dosfstools
	init udev dbus kmod procps iproute2 e2fsprogs sudo libpam-systemd systemd-resolved netplan.io apparmor zstd
	iputils-ping netbase openssh-server cloud-init cloud-guest-utils cloud-initramfs-growroot ca-certificates curl pciutils
)

# What guests may install. The repository also gets whatever these need and the image lacks.
offered_packages=(rdma-core ibverbs-providers ibverbs-utils rdmacm-utils perftest qemu-guest-agent)

# The partitions of Debian's images, in sectors.
bios_start=2048 efi_start=8192 root_start=262144 root_end=$((3 * 1024 * 2048 - 2048))

# make_repository FOLDER indexes the packages there, as a flat repository.
make_repository() {
	local package
	(
		cd "$1" || exit
		rm -rf partial lock
		for package in *.deb; do
			# apt names a file with an escaped epoch, which a web server would unescape.
			[[ $package != *%* ]] || mv "$package" "${package//%/}"
			package=${package//%/}
			dpkg-deb --field "$package"
			printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' "$package" "$(stat -c %s "$package")" "$(sha256sum "$package")"
		done >Packages
	)
}

configure_guest() {
	local tree=$1 root_uuid=$2
	rm -f "$tree"/etc/ssh/ssh_host_* "$tree"/etc/apt/sources.list.d/* "$tree"/etc/{apt/apt.conf.d,dpkg/dpkg.cfg.d}/99mmdebstrap
	echo 'deb [trusted=yes] http://packages.test ./' >"$tree/etc/apt/sources.list"
	echo uninitialized >"$tree/etc/machine-id"
	echo localhost >"$tree/etc/hostname"
	echo '127.0.0.1 localhost' >"$tree/etc/hosts"
	ln -s ../run/systemd/resolve/stub-resolv.conf "$tree/etc/resolv.conf"
	# The first boot would otherwise ask for these on the console.
	echo LANG=C.UTF-8 >"$tree/etc/locale.conf"
	ln -sf /usr/share/zoneinfo/Etc/UTC "$tree/etc/localtime"
	echo 'datasource_list: [NoCloud, None]' >"$tree/etc/cloud/cloud.cfg.d/90_dpkg.cfg"
	chroot "$tree" systemctl --quiet enable systemd-networkd

	mkdir -p "$tree"/boot/{efi,grub}
	cat >"$tree/etc/fstab" <<-END
		PARTUUID=$root_uuid / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1
		LABEL=EFI /boot/efi vfat defaults,umask=077 0 2
	END
	# An emulated timer can be too late for the kernel's check of it. On a busy machine, udev can
	# also miss systemd's 90 seconds for finding the EFI partition, and the boot then ends in emergency mode.
	local slow='no_timer_check systemd.default_device_timeout_sec=900 systemd.default_timeout_start_sec=900'
	cat >"$tree/boot/grub/grub.cfg" <<-END
		linux /vmlinuz root=PARTUUID=$root_uuid ro console=tty0 console=ttyS0,115200 consoleblank=0 $slow
		initrd /initrd.img
		boot
	END
}

# write_efi_partition TREE DISK
write_efi_partition() {
	local tree=$1 partition=$2@@$((efi_start * 512))
	chroot "$tree" grub-mkimage -O x86_64-efi -p '(,gpt1)/boot/grub' part_gpt ext2 linux normal boot efi_gop >"$work/BOOTX64.EFI"
	mformat -i "$partition" -T $((root_start - efi_start)) -v EFI ::
	mmd -i "$partition" ::EFI ::EFI/BOOT
	mcopy -i "$partition" "$work/BOOTX64.EFI" ::EFI/BOOT
}

# The BIOS partition stays empty, so that only UEFI can boot the disk.
write_disk() {
	local tree=$1 disk=$2 root_uuid=$3
	truncate -s 3G "$disk"
	sfdisk -q "$disk" <<-END
		label: gpt
		${disk}1: start=$root_start, size=$((root_end - root_start)), type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709, uuid=$root_uuid
		${disk}14: start=$bios_start, size=$((efi_start - bios_start)), type=21686148-6449-6E6F-744E-656564454649
		${disk}15: start=$efi_start, size=$((root_start - efi_start)), type=C12A7328-F81F-11D2-BA4B-00A0C93EC93B
	END
	write_efi_partition "$tree" "$disk"
	mke2fs -q -F -t ext4 -E offset=$((root_start * 512)),nodiscard -d "$tree" "$disk" $(((root_end - root_start) / 2))k
}

build_generic() {
	local tree=$work/tree out=$work/generic root_uuid
	root_uuid=$(cat /proc/sys/kernel/random/uuid)
	# shellcheck disable=SC2016
	bootstrap trixie "$tree" "${generic_packages[*]}" --customize-hook='mkdir -p "$1/packages/partial"' \
		--customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -y --download-only -o Dir::Cache::archives="$1/packages" install '"${offered_packages[*]}"
	mkdir "$out"
	mv "$tree/packages" "$out"
	make_repository "$out/packages"
	configure_guest "$tree" "$root_uuid"
	write_disk "$tree" "$work/disk.raw" "$root_uuid"
	from_tree qemu-img
	"${tree_command[@]}" convert -f raw -O qcow2 "$work/disk.raw" "$out/image.qcow2"
	mv "$out" "$product"
}
