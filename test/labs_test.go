//go:build rig

package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"hydra/test/internal/rig"
)

// These mirror the documented JSON, not hydra's own types.
type plan struct {
	Schema    int
	Placement []placement
	Steps     []struct{ Kind, Summary string }
	Notes     []string
}

type placement struct {
	VM, GPU, NIC, Path, Interface, Address, MAC, GUID, Transport string
	VF, VLAN                                                     int
}

func (p placement) ip() string { return strings.Split(p.Address, "/")[0] }

type verification struct {
	Schema  int
	Results []result
}

type result struct {
	Verdict, Engine, Transport, Network string
	Gbps                                *float64
	Rungs                               []struct {
		Rung, Status, Operation string
		Gbps                    *float64
	}
}

func (r result) rungs() (text string) {
	for _, rung := range r.Rungs {
		text += rung.Rung + ":" + rung.Status + " "
	}
	return text
}

var wholeLadder = "reach:pass mtu:pass rdma-cm:pass " + strings.Repeat("host-bandwidth:pass ", 4) + "host-latency:pass dmabuf:skipped peermem:skipped "

// up brings a lab up, and purges it when the test ends.
func up(t *testing.T, r *rig.Rig, file string, flags ...string) plan {
	t.Helper()
	t.Cleanup(func() { r.Run(t, "hydra down --purge "+file) })
	var made plan
	r.JSON(t, "hydra up --timeout 10m -o json "+strings.Join(append(flags, file), " "), &made)
	return made
}

// writeLab saves a lab of small quick guests, and returns its path.
func writeLab(t *testing.T, r *rig.Rig, name, body string) string {
	t.Helper()
	path := "/root/" + name + ".yaml"
	if !strings.Contains(body, "management:") {
		body = "management: off\n" + body
	}
	r.Write(t, path, "version: 1\nname: "+name+"\ndefaults: {image: debian-13.qcow2, cpus: 1, memory: 256MiB}\n"+body)
	return path
}

func measuresSoftRoCE(t *testing.T, r *rig.Rig, lab, transport string) {
	t.Helper()
	var measured verification
	r.JSON(t, "hydra verify --quick -o json "+lab, &measured)
	if measured.Schema != 1 || len(measured.Results) != 1 {
		t.Fatalf("verify: %+v", measured)
	}
	if got := measured.Results[0]; got.Verdict != "softroce" || got.Engine != "perftest" || got.Transport != transport || got.Gbps == nil || *got.Gbps <= 0 {
		t.Errorf("want a SoftRoCE figure over %s, got %+v", transport, got)
	}
}

func hasPlannedNICs(t *testing.T, r *rig.Rig, lab string, planned plan, driver string) {
	t.Helper()
	for _, nic := range planned.Placement {
		script := fmt.Sprintf("cd /sys/class/net/%s; cat address; readlink device/driver; ip -4 -o address show %[1]s; rdma link", nic.Interface)
		seen := r.Guest(t, lab+"-"+nic.VM, script).Stdout
		for _, want := range []string{nic.MAC + "\n", "/" + driver + "\n", "inet " + nic.Address, "ACTIVE physical_state LINK_UP netdev " + nic.Interface} {
			if !strings.Contains(seen, want) {
				t.Errorf("%s lacks %q:\n%s", nic.VM, want, seen)
			}
		}
	}
}

func TestLabsVFPair(t *testing.T) {
	r := standard(t)
	before := r.Host(t)
	var planned plan
	r.JSON(t, "hydra plan -o json vf-pair.yaml", &planned)
	r.Run(t, "hydra up --dry-run vf-pair.yaml")
	r.Unchanged(t, before)
	if len(planned.Placement) != 2 || planned.Placement[0].MAC == planned.Placement[1].MAC {
		t.Fatalf("plan: %+v", planned)
	}
	up(t, r, "vf-pair.yaml")

	t.Run("the VFs and the guests are as planned", func(t *testing.T) {
		vfs := r.VFs(t, pf0)
		for _, nic := range planned.Placement {
			if got := vfs[nic.VF]; nic.NIC != pf0Address || got.Address != nic.MAC || got.VLAN() != 100 {
				t.Errorf("planned %+v, and ip shows %+v", nic, got)
			}
		}
		hasPlannedNICs(t, r, "vf-pair", planned, "igbvf")
	})

	t.Run("a second up changes nothing", func(t *testing.T) {
		const journal = "stat -c %y /var/lib/hydra/journal.json"
		state := func() string { return r.Run(t, journal+"; ip link; virsh list") }
		first := state()
		var again plan
		r.JSON(t, "hydra up -o json vf-pair.yaml", &again)
		if len(again.Steps) != 0 || state() != first {
			t.Errorf("steps %+v; before:\n%s\nafter:\n%s", again.Steps, first, state())
		}
	})

	t.Run("verify moves data through the VFs", func(t *testing.T) {
		received := func() int {
			bytes, _ := strconv.Atoi(r.Guest(t, "vf-pair-vm2", "cat /sys/class/net/rdma0/statistics/rx_bytes").Stdout)
			return bytes
		}
		start := received()
		var measured verification
		r.JSON(t, "hydra verify -o json vf-pair.yaml", &measured)
		if got := measured.Results[0]; got.Verdict != "softroce" || got.Engine != "perftest" || got.Transport != "softroce-vf" || got.rungs() != wholeLadder {
			t.Errorf("got %+v", got)
		}
		if moved := received() - start; moved < 1<<20 {
			t.Errorf("the VF of vm2 received only %d bytes", moved)
		}
	})

	t.Run("verify sees an MTU that differs, and does without perftest", func(t *testing.T) {
		r.Guest(t, "vf-pair-vm2", "ip link set rdma0 mtu 1400")
		r.Refuses(t, "hydra verify vf-pair", 1, "mtu: the MTU is 1500 on vm1 and 1400 on vm2")
		r.Guest(t, "vf-pair-vm2", "ip link set rdma0 mtu 1500")
		for _, domain := range []string{"vf-pair-vm1", "vf-pair-vm2"} {
			r.Guest(t, domain, "mv /usr/bin/ib_* /root")
			defer r.Guest(t, domain, "mv /root/ib_* /usr/bin")
		}
		r.Refuses(t, "hydra verify --quick --duration 1s vf-pair", 0, "builtin", "has no perftest", "softroce: RDMA in software")
		r.Refuses(t, "hydra verify --quick --engine perftest vf-pair", 1, "perftest is not installed")
	})

	t.Run("status and verify see a changed VLAN, and up repairs it", func(t *testing.T) {
		r.Refuses(t, "hydra status vf-pair", 0, "vf-pair is up", "rxe_rdma0", "SoftRoCE over a VF")
		r.Run(t, "ip link set "+pf0+" vf 1 vlan 7")
		r.Refuses(t, "hydra status vf-pair.yaml", 0, "degraded", "VLAN 100")
		r.Refuses(t, "hydra verify vf-pair", 1, "reach: vm2", "cannot be reached", "fix:")
		if left := r.Guest(t, "vf-pair-vm2", "pidof ib_write_bw"); left.ExitCode == 0 {
			t.Errorf("perftest was left running: %s", left)
		}
		r.Run(t, "hydra up vf-pair.yaml")
		if vlan := r.VFs(t, pf0)[1].VLAN(); vlan != 100 {
			t.Errorf("VLAN %d after the repair", vlan)
		}
	})

	t.Run("verify fails for a guest that is destroyed under it", func(t *testing.T) {
		r.Refuses(t, `hydra verify --quick vf-pair 2>/tmp/log & until grep -qs 'write on host' /tmp/log; do sleep 0.2; done
			sleep 3; virsh destroy vf-pair-vm2; wait $!`, 1, "host-bandwidth: ", "vm2")
		if left := r.Guest(t, "vf-pair-vm1", "sleep 1; pidof ib_write_bw"); left.ExitCode == 0 {
			t.Errorf("perftest was left running: %s", left)
		}
		r.Refuses(t, "hydra verify vf-pair", 1, "vm2: the VM is shut off")
	})

	t.Run("down keeps the disks for the next up, even if both are killed", func(t *testing.T) {
		// No sync: only a clean shutdown saves this.
		r.Guest(t, "vf-pair-vm1", "echo precious-7f3a >/root/data")
		withKillat(t, r)
		r.Refuses(t, "killat 1 hydra down vf-pair; hydra down vf-pair", 0, "killed", "disks are kept")
		left := r.Run(t, "virsh -q list --all; virsh -q vol-list hydra-vf-pair | awk '{print $1}'; cat /sys/class/net/"+pf0+"/device/sriov_numvfs")
		if left != "ssh.key\nvm1.qcow2\nvm2.qcow2\n0" {
			t.Errorf("after down:\n%s", left)
		}
		r.Write(t, "/tmp/user.xml", `<domain type='kvm'><name>user</name><memory>65536</memory><os><type>hvm</type></os><devices>
			<disk type='file'><source file='/var/lib/libvirt/images/hydra-vf-pair/vm2.qcow2'/><target dev='vda'/></disk></devices></domain>`)
		r.Refuses(t, "virsh define /tmp/user.xml; trap 'virsh undefine user' EXIT; hydra down --purge vf-pair", 1, "the VM user uses it")
		r.Refuses(t, "killat 20 hydra up vf-pair.yaml", 0, "killed")
		r.Run(t, "grep -qa precious-7f3a /var/lib/libvirt/images/hydra-vf-pair/vm1.qcow2")
		if !soaking {
			return
		}
		r.Run(t, "hydra up --timeout 10m vf-pair.yaml")
		if data := r.Guest(t, "vf-pair-vm1", "cat /root/data"); data.Stdout != "precious-7f3a" {
			t.Errorf("the guest's file is lost: %s", data)
		}
		hasPlannedNICs(t, r, "vf-pair", planned, "igbvf")
	})
}

// Each guest has a NIC on a shared VLAN and one on a VLAN of its own, so one
// boot gives the control too. The VFs are an administrator's, made beforehand.
func TestLabsVLANsKeepGuestsApart(t *testing.T) {
	r := standard(t)
	t.Cleanup(func() { r.Run(t, "echo 0 >/sys/class/net/"+pf1+"/device/sriov_numvfs; ip link set "+pf1+" down") })
	r.Run(t, fmt.Sprintf(`ip link set %s up; cd /sys/class/net/%[1]s/device; modprobe igbvf; echo 5 >sriov_numvfs; udevadm settle
		for i in 0 1 2 3 4; do
			address=$(basename "$(readlink virtfn$i)")
			ip link set %[1]s vf $i mac 02:00:00:00:00:0$i vlan 9
			echo "$address" >/sys/bus/pci/drivers/igbvf/unbind
			echo "$address" >/sys/bus/pci/drivers_probe
		done; udevadm settle
		ip address add 198.51.100.1/24 dev "$(ls virtfn0/net)"`, pf1))
	withAdministratorsVFs := r.Host(t)
	t.Cleanup(func() { r.Unchanged(t, withAdministratorsVFs) })

	planned := up(t, r, writeLab(t, r, "vlans", `
networks:
  shared: {subnet: 192.168.10.0/24, vlan: 10, pf: `+pf1+`}
  split: {subnet: 192.168.20.0/24, pf: "81:00.0"}
vms:
  a: {nics: [shared, {network: split, vlan: 21, mac: 52-54-00-AA-00-01}]}
  b: {nics: [shared, {network: split, vlan: 22, address: 192.168.20.99}]}
`))
	hasPlannedNICs(t, r, "vlans", planned, "igbvf")
	nics := planned.Placement
	if nics[0].VF != 1 || nics[1].MAC != "52:54:00:aa:00:01" || nics[3].ip() != "192.168.20.99" {
		t.Errorf("VF 0 is the host's, and pins must hold: %+v", nics)
	}
	if !r.Pings(t, "vlans-a", nics[2].ip()) {
		t.Error("guests on one VLAN cannot reach each other")
	}
	if r.Pings(t, "vlans-a", nics[3].ip()) {
		t.Error("guests on different VLANs reach each other")
	}
	r.Run(t, fmt.Sprintf("ip link set %s vf %d vlan 21", pf1, nics[3].VF))
	if !r.Pings(t, "vlans-a", nics[3].ip()) {
		t.Error("the VLAN was not what kept them apart")
	}
	r.Run(t, fmt.Sprintf("ip link set %s vf %d vlan 22", pf1, nics[3].VF))
}
