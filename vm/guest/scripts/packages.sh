
# shellcheck shell=sh
# Installing, on the Debian and RHEL families.

is_debian() { command -v apt-get >/dev/null; }

# logged NAME WHAT COMMAND... keeps a step's output, and its end for hydra to show.
logged() {
	say "working: $2"
	log=/var/log/hydra/$1.log
	shift 2
	"$@" >"$log" 2>&1 </dev/null && return
	# The cause of a failed build is in a log of DKMS's own.
	{ tail -n 30 "$log"; tail -n 15 /var/lib/dkms/*/*/build/make.log 2>/dev/null; } >/run/hydra/log
	return 1
}

install_packages() {
	if is_debian; then
		# One source that is out of reach must not stop what the others have.
		[ -n "${lists_fetched:-}" ] || apt-get -q update
		lists_fetched=yes
		DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold install "$@"
	elif command -v dnf >/dev/null; then
		dnf -y install "$@"
	else
		echo "this image has neither apt-get nor dnf"
		return 1
	fi
}

# Sets $missing to the packages that RDMA and its tests need and the image lacks.
find_missing() {
	missing=
	lacks() { command -v "$1" >/dev/null || missing="$missing $2"; }
	if is_debian; then
		lacks rdma iproute2; lacks ping iputils-ping; lacks ibv_devinfo ibverbs-utils
		[ -d /etc/libibverbs.d ] || missing="$missing rdma-core ibverbs-providers"
	else
		lacks rdma iproute; lacks ping iputils; lacks ibv_devinfo libibverbs-utils
		[ -d /etc/libibverbs.d ] || missing="$missing rdma-core libibverbs"
	fi
	lacks ib_write_bw perftest
}

rdma_tools() {
	find_missing
	# shellcheck disable=SC2086
	[ -z "$missing" ] || logged tools "installing$missing" install_packages $missing ||
		warn "the image lacks$missing, which could not be installed; see /var/log/hydra/tools.log in the guest"
}

# Cloud kernels leave their rarer modules to a package of their own.
more_modules() {
	[ -z "${modules_tried:-}" ] || return 1
	modules_tried=yes package=kernel-modules-extra-$(uname -r)
	! is_debian || package=linux-modules-extra-$(uname -r)
	logged modules "installing $package" install_packages "$package" || return
	udevadm trigger --action=add && udevadm settle
}
