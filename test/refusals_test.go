//go:build rig

package test

import (
	"fmt"
	"strings"
	"testing"

	"hydra/test/internal/rig"
)

const oneNetwork = "networks: {rdma: {subnet: 192.168.100.0/24}}\n"

// refusesUp checks for one message with a cause and a fix, and no step begun.
func refusesUp(t *testing.T, r *rig.Rig, command string, exitCode int, cause string) {
	t.Helper()
	got := r.Try(t, command)
	if got.ExitCode != exitCode || got.Stdout != "" || !strings.HasPrefix(got.Stderr, "hydra: ") ||
		!strings.Contains(got.Stderr, cause) || strings.Count(got.Stderr, "\n  fix: ") != 1 || strings.Count(got.Stderr, "\n") != 2 {
		t.Errorf("%s: want status %d and one message about %q, got %s", command, exitCode, cause, got)
	}
}

func TestRefusalsComeBeforeTheFirstChange(t *testing.T) {
	r := standard(t)
	lab := func(body string) string { return "hydra up " + writeLab(t, r, "bad", body) }

	t.Run("no root", func(t *testing.T) {
		refusesUp(t, r, "cp vf-pair.yaml /tmp; cd /tmp; setpriv --reuid nobody --regid nogroup --clear-groups hydra up vf-pair.yaml", 1, "needs root")
	})
	t.Run("no libvirt", func(t *testing.T) {
		refusesUp(t, r, "unshare -m sh -c 'mount -t tmpfs none /run/libvirt; hydra up vf-pair.yaml'", 1, "libvirt is not running")
	})
	t.Run("a remote libvirt", func(t *testing.T) {
		refusesUp(t, r, "LIBVIRT_DEFAULT_URI=qemu+ssh://localhost/system hydra up vf-pair.yaml", 1, "a remote libvirt")
	})
	t.Run("a missing image", func(t *testing.T) {
		refusesUp(t, r, lab(oneNetwork+"vms: {vm1: {image: nowhere.qcow2}}"), 2, "nowhere.qcow2 does not exist")
	})
	t.Run("too few VFs", func(t *testing.T) {
		body := fmt.Sprintf("networks: {rdma: {subnet: 192.168.100.0/24, pf: %s}}\nvms: {vm1: {nics: [%s]}}", pf0, strings.Repeat("rdma,", 8))
		refusesUp(t, r, lab(body), 1, "too few VFs")
	})
	t.Run("too few GPUs", func(t *testing.T) {
		refusesUp(t, r, lab(oneNetwork+"vms: {vm1: {gpus: 3}}"), 1, "needs 3 GPUs")
	})
	t.Run("too little memory", func(t *testing.T) {
		refusesUp(t, r, lab(oneNetwork+"vms: {vm1: {memory: 4GiB}, vm2: {memory: 4GiB}}"), 1, "of memory")
	})
	t.Run("another domain's name", func(t *testing.T) {
		r.Write(t, "/tmp/theirs.xml", "<domain type='kvm'><name>vf-pair-vm2</name><memory>65536</memory><os><type>hvm</type></os></domain>")
		r.Run(t, "virsh define /tmp/theirs.xml")
		refusesUp(t, r, "hydra up vf-pair.yaml", 1, "vf-pair-vm2 exists and is not this lab's")
		r.Run(t, "hydra down --purge vf-pair.yaml; virsh undefine vf-pair-vm2")
	})
}

func TestRefusalsWithoutAnIOMMU(t *testing.T) {
	r := variant(t, "no-iommu")
	before := r.Host(t)
	refusesUp(t, r, "hydra up vf-pair.yaml", 1, "the IOMMU is off")
	r.Refuses(t, "hydra doctor", 1, "FAIL iommu-active", "no DMAR or IVRS table")
	r.Refuses(t, "hydra plan softroce.yaml", 0, "SoftRoCE over virtio")
	r.Unchanged(t, before)
}

func TestRefusalsDoNotStopAModularLibvirt(t *testing.T) {
	r := standard(t)
	// Debian has no modular daemons, so the monolithic one's socket takes their name.
	const onlyModular = `unshare -m sh -ec 'touch /tmp/socket; mount --bind /run/libvirt/libvirt-sock /tmp/socket
		mount -t tmpfs none /run/libvirt; ln -s /tmp/socket /run/libvirt/%s; %s hydra plan vf-pair.yaml'`
	r.Refuses(t, fmt.Sprintf(onlyModular, "virtqemud-sock", ""), 0, "define the domain")
	r.Refuses(t, fmt.Sprintf(onlyModular, "other", "LIBVIRT_DEFAULT_URI=qemu:///system?socket=/run/libvirt/other"), 0, "define the domain")
}

func TestRefusalsHalfWayUndoTheRun(t *testing.T) {
	r := standard(t)
	before := r.Host(t)
	// A boot sector that halts, where QEMU's account cannot read it.
	r.Run(t, `printf '\xfa\xf4%508s\x55\xaa' >/root/halt.img; truncate -s 1M /root/halt.img`)
	lab := writeLab(t, r, "halfway", oneNetwork+"vms: {vm1: {image: halt.img}, vm2: {image: halt.img, gpus: 1}}")

	t.Run("a VM that cannot start", func(t *testing.T) {
		r.Run(t, "mkdir /var/log/libvirt/qemu/halfway-vm2-console.log")
		r.Refuses(t, "hydra up "+lab, 1, "copy /root/halt.img", "could not start halfway-vm2", "this run's changes were undone")
		r.Unchanged(t, before)
	})
	t.Run("a guest that never boots, on a terminal", func(t *testing.T) {
		const cursorUp = "\x1b[2A"
		r.Refuses(t, "TERM=xterm script -qec 'stty cols 120 rows 40; hydra up --timeout 2s "+lab+"' /dev/null", 1,
			cursorUp, "waiting for its guest agent", "qemu-guest-agent", "this run's changes were undone")
		r.Unchanged(t, before)
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		r.Refuses(t, "set -m; hydra up "+lab+" 2>/tmp/log & until grep -qs define /tmp/log; do sleep 0.1; done; kill -INT $!; wait $! || { cat /tmp/log; exit 9; }", 9,
			"interrupted", "this run's changes were undone")
	})
	if left := r.Run(t, "stat -c %U /root/halt.img"); left != "root" {
		t.Errorf("the image now belongs to %s", left)
	}
}
