# shellcheck shell=bash disable=SC2154
# What the rig's recipes share. They run as root, with $work as an empty folder.

# Prints the files of the named modules and their dependencies, in load order.
module_files() {
	local root=$1
	shift
	modprobe -C /dev/null -d "$root" -S "$(ls "$root/lib/modules")" --show-depends -a "$@" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

# Unpacking a module and checking its signature are both slow under emulation.
unpack_module() {
	local signed='~Module signature appended~' module=${1%.xz}
	[[ $1 == "$module" ]] || unxz "$1"
	if tail -c $((${#signed} + 1)) "$module" | grep -qaF "$signed"; then
		truncate -s -$((${#signed} + 1)) "$module"
	fi
}

# copy_modules FROM TO MODULE... unpacks them too.
copy_modules() {
	local from=$1 to=$2 release file
	shift 2
	release=$(ls "$from/lib/modules")
	mkdir -p "$to/lib/modules/$release"
	cp "$from/lib/modules/$release"/modules.{builtin,builtin.modinfo,order} "$to/lib/modules/$release"
	for file in $(module_files "$from" "$@"); do
		install -D -m 644 "$file" "$to/${file#"$from"}"
		unpack_module "$to/${file#"$from"}"
	done
	depmod -b "$to" "$release"
}

# trim_boot TREE leaves out of systemd's boot what no test uses.
trim_boot() {
	local tree=$1 generator
	mkdir -p "$tree"/etc/{systemd/{system-generators,system/systemd-udev-trigger.service.d},modprobe.d}
	for generator in debug getty gpt-auto hibernate-resume import rc-local run ssh system-update sysv tpm2; do
		ln -s /dev/null "$tree/etc/systemd/system-generators/systemd-$generator-generator"
	done
	printf 'blacklist %s\n' psmouse pcspkr serio_raw lpc_ich i2c_i801 cfg80211 qemu_fw_cfg ahci crc32_pclmul \
		aesni_intel ghash_clmulni_intel crct10dif_pclmul sha{1,256,512}_ssse3 >"$tree/etc/modprobe.d/rig.conf"
	printf '%s\n' '[Service]' 'ExecStart=' "ExecStart=udevadm trigger --action=add $(printf ' -S %s' \
		tty vc memory workqueue pnp pci_express pci_bus cpu machinecheck clockevents wakeup bdi)" \
		>"$tree/etc/systemd/system/systemd-udev-trigger.service.d/rig.conf"
	chroot "$tree" systemctl --quiet mask ldconfig systemd-binfmt proc-sys-fs-binfmt_misc.automount e2scrub_reap \
		getty@tty1 getty-static serial-getty@ttyS0 systemd-journal-catalog-update systemd-journal-flush \
		systemd-{sysusers,update-done,random-seed,network-generator,udev-load-credentials} modprobe@{configfs,drm,efi_pstore,fuse} \
		systemd-networkd-persistent-storage {dev-mqueue,sys-fs-fuse-connections,sys-kernel-config,sys-kernel-debug,sys-kernel-tracing}.mount
}

guest_modules=(igbvf virtio_net virtio_console virtio_blk virtio_scsi ahci sr_mod isofs nls_utf8
	rdma_rxe rdma_ucm ib_uverbs crc32_generic button evdev pci-stub autofs4 vfat)

# guest_disk TREE IMAGE makes a qcow2 that a BIOS boots.
guest_disk() {
	local tree=$1 image=$2 raw=$work/disk.raw
	copy_modules "$base/tools" "$tree" "${guest_modules[@]}"
	mkdir -p "$tree/boot"
	cp "$base/vmlinuz" "$base/initrd" "$tree/boot"
	truncate -s 2G "$raw"
	echo 'start=2048, type=83, bootable' | sfdisk -q "$raw"
	mke2fs -q -t ext4 -E offset=1048576 -d "$tree" "$raw" 2047M

	cat >"$work/grub.cfg" <<-END
		linux (hd0,msdos1)/boot/vmlinuz ${guest_kernel[*]}
		initrd (hd0,msdos1)/boot/initrd
		boot
	END
	local grub=$base/tools/usr/lib/grub/i386-pc
	from_tree grub-mkimage
	"${tree_command[@]}" -O i386-pc -d "$grub" -p /boot -c "$work/grub.cfg" -o "$work/core.img" \
		biosdisk part_msdos ext2 linux
	dd if="$grub/boot.img" of="$raw" bs=440 count=1 conv=notrunc status=none
	dd if="$work/core.img" of="$raw" bs=512 seek=1 conv=notrunc status=none

	from_tree qemu-img
	"${tree_command[@]}" convert -f raw -O qcow2 "$raw" "$work/image.qcow2"
	mv "$work/image.qcow2" "$image"
}
