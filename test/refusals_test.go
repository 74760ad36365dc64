//go:build rig

package test

import (
	"fmt"
	"strings"
	"testing"

	"hydra/test/internal/testhost"
)

const oneNetwork = "networks: {rdma: {subnet: 192.168.100.0/24}}\n"

// refusesUp checks for one message with a cause and a fix, and no step begun.
func refusesUp(t *testing.T, h *testhost.Host, command string, exitCode int, cause string) {
	t.Helper()
	got := h.Try(t, command)
	if got.ExitCode != exitCode || got.Stdout != "" || !strings.HasPrefix(got.Stderr, "hydra: ") ||
		!strings.Contains(got.Stderr, cause) || strings.Count(got.Stderr, "\n  fix: ") != 1 || strings.Count(got.Stderr, "\n") != 2 {
		t.Errorf("%s: want status %d and one message about %q, got %s", command, exitCode, cause, got)
	}
}

func TestRefusalsComeBeforeTheFirstChange(t *testing.T) {
	h := standard(t)
	lab := func(body string) string { return "hydra up " + writeLab(t, h, "bad", body) }

	t.Run("no root", func(t *testing.T) {
		refusesUp(t, h, "cp vf-pair.yaml /tmp; cd /tmp; setpriv --reuid nobody --regid nogroup --clear-groups hydra up vf-pair.yaml", 1,
			"needs root")
	})
	t.Run("no libvirt", func(t *testing.T) {
		refusesUp(t, h, "unshare -m sh -c 'mount -t tmpfs none /run/libvirt; hydra up vf-pair.yaml'", 1, "libvirt is not running")
	})
	t.Run("a remote libvirt", func(t *testing.T) {
		refusesUp(t, h, "LIBVIRT_DEFAULT_URI=qemu+ssh://localhost/system hydra up vf-pair.yaml", 1, "a remote libvirt")
	})
	t.Run("a missing image", func(t *testing.T) {
		refusesUp(t, h, lab(oneNetwork+"vms: {vm1: {image: nowhere.qcow2}}"), 2, "nowhere.qcow2 does not exist")
	})
	t.Run("too few VFs", func(t *testing.T) {
		body := fmt.Sprintf("networks: {rdma: {subnet: 192.168.100.0/24, pf: %s}}\nvms: {vm1: {nics: [%s]}}", pf0,
			strings.Repeat("rdma,", 8))
		refusesUp(t, h, lab(body), 1, "too few VFs")
	})
	t.Run("too few GPUs", func(t *testing.T) {
		refusesUp(t, h, lab(oneNetwork+"vms: {vm1: {gpus: 3}}"), 1, "needs 3 GPUs")
	})
	t.Run("too little memory", func(t *testing.T) {
		refusesUp(t, h, lab(oneNetwork+"vms: {vm1: {memory: 4GiB}, vm2: {memory: 4GiB}}"), 1, "of memory")
	})
	t.Run("another domain's name", func(t *testing.T) {
		h.Write(t, "/tmp/theirs.xml", "<domain type='kvm'><name>vf-pair-vm2</name><memory>65536</memory><os><type>hvm</type></os></domain>")
		h.Run(t, "virsh define /tmp/theirs.xml")
		refusesUp(t, h, "hydra up vf-pair.yaml", 1, "vf-pair-vm2 exists and is not this lab's")
		h.Run(t, "hydra down --purge vf-pair.yaml; virsh undefine vf-pair-vm2")
	})
}

func TestRefusalsDoNotStopAModularLibvirt(t *testing.T) {
	h := standard(t)
	// Debian has no modular daemons, so the monolithic one's socket takes their name.
	const onlyModular = `unshare -m sh -ec 'touch /tmp/socket; mount --bind /run/libvirt/libvirt-sock /tmp/socket
		mount -t tmpfs none /run/libvirt; ln -s /tmp/socket /run/libvirt/%s; %s hydra plan vf-pair.yaml'`
	h.Says(t, fmt.Sprintf(onlyModular, "virtqemud-sock", ""), "define the domain")
	h.Says(t, fmt.Sprintf(onlyModular, "other", "LIBVIRT_DEFAULT_URI=qemu:///system?socket=/run/libvirt/other"), "define the domain")
}

func TestRefusalsHalfWayUndoTheRun(t *testing.T) {
	h := standard(t)
	before := h.Describe(t)
	withTinyImage(t, h)
	// QEMU's account cannot read it there.
	h.Run(t, "cp /opt/tiny.img /root")
	lab := writeLab(t, h, "halfway", oneNetwork+"vms: {vm1: {image: tiny.img}, vm2: {image: tiny.img, gpus: 1}}")

	t.Run("a VM that cannot start", func(t *testing.T) {
		h.Run(t, "mkdir /var/log/libvirt/qemu/halfway-vm2-console.log")
		h.Refuses(t, "hydra up "+lab, 1, "copy /root/tiny.img", "could not start halfway-vm2", "this run's changes were undone")
		h.Unchanged(t, before)
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		withHoldat(t, h)
		h.Refuses(t, holdAt("before:domain", ctrlC, "hydra up "+lab), 1, "interrupted", "this run's changes were undone")
	})
	if left := h.Run(t, "stat -c %U /root/tiny.img"); left != "root" {
		t.Errorf("the image now belongs to %s", left)
	}
}
