# shellcheck shell=bash disable=SC2154
# The quick guest: Debian's kernel, guest agent and RDMA tools under a small
# init (../guestinit) that reads the same seed as cloud-init.

quick_programs=(usr/bin/{dash,ip,rdma,kmod,ping,ibv_devinfo,rping,ib_write_bw,ib_read_bw,ib_read_lat} usr/sbin/qemu-ga)

copy_with_libraries() {
	local tree=$1 file libraries=$base/tools/usr/lib/x86_64-linux-gnu
	shift
	for file; do
		install -D "$base/tools/$file" "$tree/$file"
		"$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --list "$base/tools/$file" |
			awk '$2 == "=>" { print $3 }' | xargs -r cp -Lu -t "$tree/usr/lib/x86_64-linux-gnu"
	done
}

build_quick() {
	local guestinit=$1 tree=$work/quick applet provider
	mkdir -p "$tree"/{dev,proc,sys,run,tmp,root,etc/libibverbs.d,var/lib,usr/{bin,sbin,lib/x86_64-linux-gnu}}
	ln -s usr/bin usr/sbin usr/lib "$tree"
	ln -s usr/lib/x86_64-linux-gnu "$tree/lib64"
	ln -s ../run "$tree/var/run"
	provider=$(cd "$base/tools" && echo usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav*.so)
	copy_with_libraries "$tree" "${quick_programs[@]}" "$provider"
	cp "$base"/tools/usr/lib/x86_64-linux-gnu/{ld-linux-x86-64.so.2,libgcc_s.so.1,libdl.so.2,libpthread.so.0} "$tree/usr/lib/x86_64-linux-gnu"
	echo 'driver rxe' >"$tree/etc/libibverbs.d/rxe.driver"
	echo 'root:x:0:0::/root:/bin/sh' >"$tree/etc/passwd"
	echo '127.0.0.1 localhost' >"$tree/etc/hosts"

	install "$guestinit" "$tree/usr/sbin/init"
	ln -s init "$tree/usr/sbin/shutdown"
	ln -s dash "$tree/usr/bin/sh"
	ln -s ../bin/kmod "$tree/usr/sbin/modprobe"
	cp "$base/tools/usr/bin/busybox" "$tree/usr/bin"
	for applet in $("$tree/usr/bin/busybox" --list); do
		[[ -e $tree/usr/bin/$applet || -e $tree/usr/sbin/$applet ]] || ln -s busybox "$tree/usr/bin/$applet"
	done
	guest_modules+=(igb)
	guest_disk "$tree" "$quick_image"
}
