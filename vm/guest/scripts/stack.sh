
# shellcheck shell=sh
# The driver stack.

# stack_step NAME WHAT COMMAND... runs a step unless it has been done for this
# kernel, and no step before it has been done since.
stack_step() {
	stamp=/var/lib/hydra-guest/$1.done what=$2
	history=$(printf '%s\n' "${history:-$(uname -r)}" "$@" | cksum) || fail "$what needs cksum, which the image lacks; use an image with coreutils"
	[ "$history" != "$(cat "$stamp" 2>/dev/null)" ] || return 0
	rm -f "$stamp"
	logged "$@" || fail "$what failed"
	echo "$history" >"$stamp"
}

# forget_repositories N removes those after the first N.
forget_repositories() {
	for file in /etc/apt/sources.list.d/hydra[0-9]*.list /etc/yum.repos.d/hydra[0-9]*.repo; do
		number=${file##*/hydra} number=${number%.*}
		[ ! -e "$file" ] || [ "$number" -le "$1" ] || rm -f "$file" "/var/lib/hydra-guest/repository-hydra$number.done"
	done
}

# add_repository NAME URL SUITE KEY
add_repository() {
	key=/etc/hydra/$1.asc
	mkdir -p /etc/hydra
	case $4 in
	none) key= ;;
	-----*) printf '%s\n' "$4" >"$key" ;;
	*) curl -fsSL -o "$key" "$4" || wget -O "$key" "$4" || return ;;
	esac
	if is_debian; then
		# apt tells an armoured key from a binary one by its file's name.
		[ -z "$key" ] || grep -q 'BEGIN PGP' "$key" || { mv "$key" "/etc/hydra/$1.gpg" && key=/etc/hydra/$1.gpg; }
		trust=trusted=yes
		[ -z "$key" ] || trust=signed-by=$key
		printf 'deb [%s] %s %s\n' "$trust" "$2" "${3:-./}" >"/etc/apt/sources.list.d/$1.list"
		# shellcheck disable=SC2034
		lists_fetched=
	else
		trust=gpgcheck=0
		[ -z "$key" ] || trust=$(printf 'gpgcheck=1\ngpgkey=file://%s' "$key")
		mkdir -p /etc/yum.repos.d
		printf '[%s]\nname=%s\nbaseurl=%s\n%s\n' "$1" "$1" "$2" "$trust" >"/etc/yum.repos.d/$1.repo"
	fi
}

kernel_headers() {
	[ ! -e "/lib/modules/$(uname -r)/build" ] || return 0
	if is_debian; then install_packages "linux-headers-$(uname -r)"; else install_packages "kernel-devel-$(uname -r)"; fi
}

inbox_rdma() {
	find_missing
	# shellcheck disable=SC2086
	[ -z "$missing$*" ] || install_packages $missing "$@"
}

# What is installed next must be what runs.
unload_driver() {
	[ -d /sys/module/nvidia ] || return 0
	systemctl stop nvidia-persistenced
	for module in nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia; do
		[ ! -d /sys/module/$module ] || rmmod $module || return
	done
}

vendor_rdma() {
	unload_driver && kernel_headers && install_packages "$@" || return
	# Until this restart, the kernel's own RDMA modules are the ones loaded.
	[ -x /etc/init.d/openibd ] || return 0
	/etc/init.d/openibd force-restart && udevadm settle
}

# gpu_driver KIND PACKAGE...
gpu_driver() {
	stream=latest-dkms
	[ "$1" != open ] || stream=open-dkms
	shift
	built=$(dkms status 2>/dev/null | sed -n 's|^\(nvidia[^/,]*\)[/,] *\([^,:]*\).*|\1/\2|p' | sort -u)
	# Precompiled modules know nothing of the RDMA stack. RHEL 10 has no streams.
	is_debian || dnf -y module enable "nvidia-driver:$stream"
	unload_driver && kernel_headers && install_packages "$@" || return
	# A driver that was there before the RDMA stack has a stub for nvidia-peermem.
	for module in $built; do
		[ -n "$(dkms status "$module")" ] || continue
		dkms build --force "$module" && dkms install --force "$module" || return
	done
	[ ! -d /sys/module/nouveau ] || modprobe -r nouveau
	modprobe nvidia
}

peermem() {
	modprobe nvidia-peermem || return
	mkdir -p /etc/modules-load.d
	echo nvidia-peermem >/etc/modules-load.d/nvidia-peermem.conf
}

no_peermem() {
	[ ! -e /var/lib/hydra-guest/peermem.done ] || rm -f /var/lib/hydra-guest/peermem.done /etc/modules-load.d/nvidia-peermem.conf
}
