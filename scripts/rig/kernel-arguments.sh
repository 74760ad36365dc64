# shellcheck shell=bash disable=SC2034
# What spares the rig's kernel and its guests' kernels work. Sourced.

quick_kernel=(
	# Hardening and accounting, which no test looks at.
	mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off rodata=off nokaslr
	lsm=capability audit=0 psi=0 nowatchdog cgroup_disable=memory SYSTEMD_SECCOMP=0
	quiet cryptomgr.notests no_timer_check
	# Two scans that try every slot of every bus.
	'pci=noearly,lastbus=0'
)
skipped_initcalls=btf_module_init,jent_mod_init,agp_intel_init,i8042_init

guest_kernel=(
	root_disk=/dev/vda1 console=ttyS0 8250.nr_uarts=1 "${quick_kernel[@]}"
	# Hot-plug goes through ACPI, so the ports need no driver.
	"initcall_blacklist=$skipped_initcalls,pcie_portdrv_init"
	# A periodic timer is the kind that the rig's KVM can slow down; see machine.sh.
	nohz=off highres=off lapic=notscdeadline rcupdate.rcu_expedited=1
)
