//go:build rig

package test

import (
	"strings"
	"testing"
)

func TestFaultsLoseNothing(t *testing.T) {
	r := standard(t)
	first, second := tinyLab(t, r, "first", ""), tinyLab(t, r, "second", "")
	t.Cleanup(func() { r.Run(t, "hydra down --purge first; hydra down --purge second") })
	const image = "sha256sum /opt/tiny.img; stat -c '%U %a %Y' /opt/tiny.img"
	clean, imageBefore := r.Host(t), r.Run(t, image)

	t.Run("a full disk under the guests", func(t *testing.T) {
		r.Refuses(t, `cd /var/lib/libvirt/images; trap 'rm filler' EXIT; fallocate -l 1T filler || truncate -s -2M filler; hydra up `+first,
			1, "no space left", "free some space", "this run's changes were undone")
		r.Unchanged(t, clean)
	})
	t.Run("libvirtd restarts while a guest never boots", func(t *testing.T) {
		r.Refuses(t, `hydra up --timeout 5s `+first+` 2>/tmp/log & until grep -qs waiting /tmp/log; do sleep 0.1; done
			kill -STOP $!; until grep -qs system /var/log/libvirt/qemu/first-vm1-console.log; do sleep 0.2; done
			systemctl restart libvirtd; kill -CONT $!; wait $! || { cat /tmp/log; exit 9; }`, 9, "its serial console ends:\n    no system", "this run's changes were undone")
		r.Unchanged(t, clean)
	})

	// The journal gets a disk that can be filled, for the rest of the test.
	r.Run(t, "mount -t tmpfs -o size=6M,mode=700 none /var/lib/hydra")
	t.Cleanup(func() {
		r.Run(t, "rm -f /var/lib/hydra/filler; hydra down --purge first; hydra down --purge second; umount /var/lib/hydra")
	})
	const fill = "cat /dev/zero >/var/lib/hydra/filler || true; "
	t.Run("up refuses a full disk under the journal", func(t *testing.T) {
		refusesUp(t, r, "{ "+fill+"} 2>/dev/null; trap 'rm /var/lib/hydra/filler' EXIT; hydra up "+first, 1, "is full")
	})

	t.Run("two labs at once share a PF", func(t *testing.T) {
		r.Refuses(t, "hydra up --no-wait "+first+" 2>/tmp/log1 & until grep -qs VF /tmp/log1; do sleep 0.1; done; hydra up --no-wait "+second+"; wait $!",
			0, "waiting for process", "(hydra up --no-wait "+first+")")
		sources := strings.Fields(r.Run(t, "for lab in first second; do virsh dumpxml $lab-vm1 --xpath //hostdev/source/address | tr -d ' '; done"))
		if len(sources) != 2 || sources[0] == sources[1] {
			t.Errorf("the labs have %q", sources)
		}
		r.Refuses(t, "hydra status", 0, "first is", "second is")
	})
	t.Run("only root and QEMU can read what is private", func(t *testing.T) {
		if open := r.Run(t, "find /var/lib/hydra /var/lib/libvirt/images/hydra-*/* /var/log/libvirt/qemu/first* -perm /077"); open != "" {
			t.Errorf("others can get at %s", open)
		}
	})
	t.Run("one lab's down leaves the other, even on a full disk", func(t *testing.T) {
		const other = "cat /run/libvirt/qemu/second-vm1.pid; ip link show " + pf0 + " | grep -E 'UP|vf 1'; cat /sys/class/net/" + pf0 + "/carrier_changes"
		before := r.Run(t, other)
		r.Refuses(t, fill+"hydra down --purge first; rm /var/lib/hydra/filler", 0, "still needed by lab second", "first is down")
		if after := r.Run(t, other); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})

	t.Run("status shows drift and up repairs it", func(t *testing.T) {
		mac := r.VFs(t, pf0)[1].Address
		r.Refuses(t, "ip link set "+pf0+" vf 1 mac 02:00:00:00:00:99; hydra status", 0, "has the MAC 02:00:00:00:00:99, not "+mac)
		r.Refuses(t, `virsh destroy second-vm1; virsh dumpxml second-vm1 --xpath //hostdev >/tmp/vf.xml; virsh detach-device --config second-vm1 /tmp/vf.xml
			virsh start second-vm1; hydra status `+second, 0, "was detached from it", "up would redefine")
		r.Refuses(t, "hydra up --no-wait --yes "+second+"; virsh dumpxml second-vm1", 0, "<hostdev")
		if now := r.VFs(t, pf0)[1].Address; now != mac {
			t.Errorf("the MAC is %s, not %s", now, mac)
		}
		r.Refuses(t, "virsh destroy second-vm1; echo 0 >/sys/class/net/"+pf0+"/device/sriov_numvfs; hydra status second", 0, "shut off", "VF 1 of "+pf0+" is missing")
		r.Refuses(t, "hydra up --no-wait "+second+"; virsh domstate second-vm1; ip link show "+pf0, 0, "running", mac)
	})
	t.Run("another card in the slot is not passed through", func(t *testing.T) {
		r.Run(t, `virsh destroy second-vm1; virsh dumpxml second-vm1 | sed -E 's/"mac":"[0-9a-f]{8}"/"mac":"00000000"/' >/tmp/moved.xml; virsh define /tmp/moved.xml`)
		refusesUp(t, r, "hydra up "+second, 1, "cards have moved")
	})
	t.Run("a journal that cannot be used changes nothing", func(t *testing.T) {
		before := r.Host(t)
		const journal = "/var/lib/hydra/journal.json"
		refusesUp(t, r, `sed -i '0,/"version": 1/s//"version": 2/' `+journal+"; hydra down second", 1, "has format version 2")
		r.Refuses(t, "truncate -s 300 "+journal+"; hydra up "+second, 1, "is damaged", "`cp /var/lib/hydra/journal.copy "+journal+"`")
		r.Run(t, "cp /var/lib/hydra/journal.copy "+journal)
		r.Unchanged(t, before)
	})
	if soaking {
		t.Run("libvirtd hangs", func(t *testing.T) {
			r.Refuses(t, "pkill -STOP libvirtd; trap 'pkill -CONT libvirtd' EXIT; hydra down second", 1, "libvirt did not answer", "restart the daemon")
		})
	}
	t.Run("Ctrl-C in down says what remains", func(t *testing.T) {
		r.Refuses(t, "set -m; hydra down --purge second 2>/tmp/log2 & until grep -qs 'the domain' /tmp/log2; do sleep 0.05; done; kill -INT $!; wait $! || { cat /tmp/log2; exit 9; }",
			9, "interrupted", "left to do:", "\n  delete the VFs of "+pf0)
	})
	if after := r.Run(t, image); after != imageBefore {
		t.Errorf("the base image was %s and is %s", imageBefore, after)
	}
}
