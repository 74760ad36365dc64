# shellcheck shell=bash disable=SC2034
# Where the rig keeps things, and how to reach a running one. Sourced.

kind=rig
rig_scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/testhost/common.sh
. "$rig_scripts/../testhost/common.sh"
# shellcheck source=scripts/rig/kernel-arguments.sh
. "$rig_scripts/kernel-arguments.sh"

base=$cache_root/base-$(fingerprint rig/{recipes/{common,base}.sh,kernel-arguments.sh,files/{initramfs-init,direct-boot}})
quick_image=$base/quick-$(fingerprint rig/recipes/quick.sh "$rig_scripts"/guestinit/*.go).qcow2
cloud_image=$base/cloud-$(fingerprint rig/recipes/cloud.sh).qcow2
standin_module=$base/ibstandin-$(fingerprint rig/recipes/module.sh rig/ibstandin/ibstandin.c).ko

variant=${HYDRA_RIG_VARIANT:-standard}
state=$state_root/${HYDRA_RIG:-default}-$variant

# in_host SCRIPT [SSH-OPTION...] runs a script as root in the rig.
in_host() { ssh -F "$state/ssh_config" "${@:2}" rig "$1"; }

# Runs a program from the rig's Debian 13 tree on this machine's kernel.
from_tree() {
	local libraries=$base/tools/usr/lib/x86_64-linux-gnu
	tree_command=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$base/tools/usr/bin/$1")
}
