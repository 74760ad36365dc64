# shellcheck shell=bash disable=SC2154
# The test-only kernel module in ../ibstandin, built for the rig's kernel with
# the compiler that built that kernel.

build_module() {
	local tree=$work/module package
	bootstrap trixie "$tree" "gcc make libelf1t64 libssl3t64"
	for package in "$base"/kernel/linux-{headers,kbuild}-*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x -C "$tree" --keep-directory-symlink
	done
	cp -r "$rig_scripts/ibstandin" "$tree/source"
	echo 'obj-m := ibstandin.o' >"$tree/source/Kbuild"
	chroot "$tree" make -C "/lib/modules/$(ls "$tree/lib/modules")/build" M=/source CONFIG_DEBUG_INFO_BTF_MODULES= modules
	mv "$tree/source/ibstandin.ko" "$standin_module"
}
