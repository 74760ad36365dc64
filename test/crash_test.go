//go:build rig

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hydra/test/internal/rig"
)

// tinyGuest is a boot sector, which starts at once and never gets ready.
const tinyGuest = "" +
	"\x31\xc0\x8e\xd8\xba\xf8\x03\xbe\x2a\x7c\xb9\x0b\x00\xfc\xf3\x6e" + // write the text to the serial port
	"\xba\x02\x06\xb8\x00\x01\xef" + // enable ACPI's power button
	"\xba\x00\x06\xfb\xf4\xed\xf6\xc4\x01\x74\xf8" + // wait for it
	"\xba\x04\x06\xb8\x00\x20\xef\xf4" + // power off
	"no system\r\n"

// tinyLab saves a lab of one such guest with a VF.
func tinyLab(t *testing.T, r *rig.Rig, name, more string) string {
	t.Helper()
	r.Write(t, "/tmp/sector", tinyGuest+strings.Repeat("\x00", 510-len(tinyGuest))+"\x55\xaa")
	r.Run(t, "[ -e /opt/tiny.img ] || { install -m 644 /tmp/sector /opt/tiny.img; truncate -s 1M /opt/tiny.img; }")
	return writeLab(t, r, name, more+"networks: {rdma: {subnet: 192.168.100.0/24, vlan: 5, pf: "+pf0+"}}\nvms: {vm1: {image: /opt/tiny.img, memory: 128MiB}}")
}

var killat = sync.OnceValues(func() ([]byte, error) {
	path := filepath.Join(os.TempDir(), fmt.Sprint("killat-", os.Getpid()))
	defer os.Remove(path)
	build := exec.Command("go", "build", "-ldflags=-s", "-o", path, "./internal/killat")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	return os.ReadFile(path)
})

func withKillat(t *testing.T, r *rig.Rig) {
	t.Helper()
	program, err := killat()
	if err != nil {
		t.Fatal(err)
	}
	if result := r.Command(t, string(program), "install", "/dev/stdin", "/usr/local/bin/killat"); result.ExitCode != 0 {
		t.Fatal(result)
	}
}

// describeLab leaves out what differs from one up to the next: times, IDs and the names of taps.
const describeLab = `cd /sys/class/net/` + pf0 + `/device
grep -H . sriov_numvfs sriov_drivers_autoprobe virtfn*/driver_override; readlink virtfn0/driver
ip link show ` + pf0 + ` | sed -E 's/ qdisc .*//; s/NO-CARRIER,|,LOWER_UP//g'
virsh -q 'list --all --name; list --state-running --name; net-list --all; pool-list --all; dumpxml crash-vm1 --xpath //hostdev/source'
stat -c '%n %a' /var/lib/libvirt/images/hydra-crash/*
grep -E '"(kind|target|done)"' /var/lib/hydra/journal.json | paste - - - | sort
pgrep -c qemu-system`

const strayFiles = `ls -A /var/lib/hydra | grep -vxE 'journal.json|journal.copy|lock|reserve|persist' || true`

func TestCrashAtAnyPointIsRecovered(t *testing.T) {
	r := standard(t)
	withKillat(t, r)
	lab := tinyLab(t, r, "crash", "management: auto\n")
	up, down := "hydra up --no-wait "+lab, "hydra down --purge crash"
	t.Cleanup(func() { r.Run(t, down) })
	wantDown := r.Host(t)
	r.Run(t, up)
	wantUp := r.Run(t, describeLab)
	if !strings.Contains(wantUp, "vfio-pci") || !strings.Contains(wantUp, "vlan 5") {
		t.Fatal(wantUp)
	}
	// Each step has three crash points.
	last := 3 * strings.Count(wantUp, `"kind"`)
	// Of up, this is just after the VFs are made; of down, just after the domain is removed.
	points := []int{5}
	if soaking {
		points = nil
		for point := range last {
			points = append(points, point+1)
		}
	}
	for _, point := range points {
		// In this order, each case starts from where the one before it ends.
		for _, c := range [][2]string{{down, up}, {down, down}, {up, down}, {up, up}} {
			killed := r.Try(t, fmt.Sprintf("killat %d %s", point, c[0]))
			if !strings.HasPrefix(killed.Stdout, "killed") {
				t.Fatalf("%s at point %d: %s", c[0], point, killed)
			}
			lines := strings.Split(strings.TrimSpace(killed.Stderr), "\n")
			t.Logf("%d of %d: %.10s %s (%s), then %.10s", point, last, c[0], strings.TrimSpace(killed.Stdout), lines[len(lines)-1], c[1])
			if stray := r.Run(t, c[1]+" >&2; "+strayFiles); stray != "" {
				t.Errorf("left behind: %s", stray)
			}
			if c[1] == down {
				r.Unchanged(t, wantDown)
			} else if diff := cmp.Diff(wantUp, r.Run(t, describeLab)); diff != "" {
				t.Errorf("the lab is not whole (-want +got):\n%s", diff)
			}
			if t.Failed() {
				return
			}
		}
	}
	if soaking {
		r.Refuses(t, fmt.Sprintf("killat %d %s; killat %[1]d %[3]s", last+1, down, up), 0, "finished\nfinished\n")
	}
}

func TestCrashFreeCyclesLeakNothing(t *testing.T) {
	r := standard(t)
	lab := tinyLab(t, r, "cycles", "management: auto\n")
	t.Cleanup(func() { r.Run(t, "hydra down --purge cycles") })
	const others = "pgrep -c 'dnsmasq|hydra' || true; ls /var/log/libvirt/qemu | grep -c console || true; " + strayFiles
	before, othersBefore := r.Host(t), r.Run(t, others)
	for cycle := range map[bool]int{false: 2, true: 50}[soaking] {
		// Every other cycle keeps its disks for the next.
		if r.Run(t, "hydra up --no-wait "+lab); cycle%2 == 0 {
			r.Run(t, "until grep -qs 'no system' /var/log/libvirt/qemu/cycles-vm1-console.log; do sleep 0.2; done; hydra down cycles")
			continue
		}
		r.Run(t, "hydra down --purge cycles")
		if r.Unchanged(t, before); r.Run(t, others) != othersBefore || t.Failed() {
			t.Fatalf("after cycle %d: %s", cycle+1, r.Run(t, others))
		}
	}
}
