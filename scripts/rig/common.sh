# shellcheck shell=bash disable=SC2034
# Where the rig keeps things, and how to reach a running one. Sourced.

rig_scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(dirname "$(dirname "$rig_scripts")")
cache_root=${HYDRA_RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hydra-rig}

say() { echo "rig: $*" >&2; }
die() { say "$*"; exit 1; }

fingerprint() { (cd "$rig_scripts" && cat "$@" | sha256sum | cut -c1-12); }

# shellcheck source=scripts/rig/kernel-arguments.sh
. "$rig_scripts/kernel-arguments.sh"

# A change to a recipe gives its product a new name, so nothing stale is used.
base=$cache_root/base-$(fingerprint recipes/common.sh recipes/base.sh kernel-arguments.sh files/{initramfs-init,direct-boot})
quick_image=$base/quick-$(fingerprint recipes/quick.sh "$rig_scripts"/guestinit/*.go).qcow2
cloud_image=$base/cloud-$(fingerprint recipes/cloud.sh).qcow2
standin_module=$base/ibstandin-$(fingerprint recipes/module.sh ibstandin/ibstandin.c).ko

variant=${HYDRA_RIG_VARIANT:-standard}
# Short, because it holds a socket.
state_root=/tmp/hydra-rig-$(id -u)
state=$state_root/${HYDRA_RIG:-default}-$variant

make_state_root() {
	# shellcheck disable=SC2174
	mkdir -p -m 700 "$state_root"
	[[ -O $state_root && ! -L $state_root ]] || die "$state_root belongs to someone else; remove it"
}

# QEMU inherits this lock and holds it for exactly as long as it lives.
rig_is_running() { [[ -e $state/lock ]] && ! flock -n -s "$state/lock" true; }

rig_ssh() { ssh -F "$state/ssh_config" "$@"; }

# Runs a program from the rig's Debian 13 tree on this machine's kernel.
from_tree() {
	local libraries=$base/tools/usr/lib/x86_64-linux-gnu
	tree_command=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$base/tools/usr/bin/$1")
}
