package planner

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vm/guest"
)

func parse(t *testing.T, network, rest string) *labfile.Lab {
	t.Helper()
	const format = "name: lab\nmanagement: off\nnetworks: {rdma: {subnet: 10.9.0.0/24, %s}}\ndefaults: {image: os}\n%s"
	lab, err := labfile.Parse("lab.yaml", fmt.Appendf(nil, format, network, rest))
	if err != nil {
		t.Fatal(err)
	}
	return lab
}

func TestAHostsOwnEndpoint(t *testing.T) {
	for _, c := range []struct {
		name, network, keys string
		arrange             func(b bench, plain, rdma benchNIC)
		want                string
	}{
		{name: "hardware comes first", want: "give mlx1 the address 10.9.0.1/24"},
		{name: "SoftRoCE is asked for", keys: "device: softroce", want: "give eth0 the address 10.9.0.1/24; create rxe_eth0 on eth0"},
		{
			name:    "a VF",
			network: "vlan: 7",
			keys:    "device: vf",
			want:    "VLAN 7; bind VF 0 of mlx1 to the host's driver; bring VF 0 of mlx1 up; give VF 0 of mlx1 the address",
		},
		{
			name: "the PF does not answer for its VF",
			keys: "device: vf",
			want: "make mlx1 answer ARP only for its own",
			arrange: func(_ bench, _, rdma benchNIC) {
				rdma.link.AnswersAnyARP = true
			},
		},
		{
			name: "a lone interface keeps its ARP",
			want: "steps: give mlx1 the address",
			arrange: func(_ bench, plain, rdma benchNIC) {
				plain.link.AnswersAnyARP, rdma.link.AnswersAnyARP = true, true
			},
		},
		{name: "a VLAN needs a VF", network: "vlan: 7", want: "is not a VLAN's interface"},
		{
			name: "it has the address",
			want: "steps: create rxe_eth0 on eth0",
			arrange: func(_ bench, plain, _ benchNIC) {
				plain.link.Addresses, plain.link.ManagementPath = []string{"10.9.0.1/24"}, "the default route"
			},
		},
		{
			name: "the management path is not chosen",
			keys: "device: softroce",
			want: "no spare interface",
			arrange: func(_ bench, plain, _ benchNIC) {
				plain.link.ManagementPath = "the default route"
			},
		},
		{
			name:    "the management path keeps its MTU",
			network: "mtu: 9000",
			keys:    "interface: eth0",
			want:    "could cut this host off",
			arrange: func(_ bench, plain, _ benchNIC) {
				plain.link.ManagementPath = "the default route"
			},
		},
		{
			name: "a route is not shadowed",
			want: "would take traffic from the host's route to 10.0.0.0/8",
			arrange: func(b bench, _, _ benchNIC) {
				b.Network.Routes = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
			},
		},
		{
			name: "a routed ssh session is not cut",
			want: "would cut the host off from 10.9.0.77",
			arrange: func(b bench, _, _ benchNIC) {
				b.Network.Anchors = []netip.Addr{netip.MustParseAddr("10.9.0.77")}
			},
		},
		{
			name: "the gateway's address is not taken",
			want: "is in use by the host's gateway",
			arrange: func(b bench, plain, _ benchNIC) {
				plain.link.Addresses, b.Network.Anchors = []string{"10.9.0.50/24"}, []netip.Addr{netip.MustParseAddr("10.9.0.1")}
			},
		},
		{
			name: "it does not move from the lab's VF",
			keys: "device: pf",
			want: "run `hydra down lab`",
			arrange: func(b bench, _, rdma benchNIC) {
				own := &host.Interface{Name: "mlx1v0", Function: b.vfs(rdma, 1)[0].Address, Addresses: []string{"10.9.0.1/24"}}
				step := steps.Address(steps.VFTarget(rdma.Address, 0), own.Name, netip.MustParsePrefix(own.Addresses[0]))
				step.Memo = map[string]string{memoEndpoint: `{"network": "rdma", "pf": "` + rdma.Address + `", "vf": 0}`}
				b.Network.Interfaces = append(b.Network.Interfaces, own)
				b.Journal = []*journal.Entry{{Step: step, Owners: []string{"lab lab"}, Done: true}}
			},
		},
		{
			name:    "SoftRoCE goes below a VLAN",
			network: "vlan: 7",
			keys:    "interface: eth0.7",
			want:    "give eth0.7 the address 10.9.0.1/24; create rxe_eth0 on eth0",
			arrange: func(b bench, plain, _ benchNIC) {
				plain.link.Uppers = []string{"eth0.7"}
				b.Network.Interfaces = append(b.Network.Interfaces, &host.Interface{Name: "eth0.7", Kind: "vlan", Up: true})
			},
		},
	} {
		b := newBench()
		b.Libvirt = nil
		if plain, rdma := b.nic(0, false), b.nic(0, true); c.arrange != nil {
			c.arrange(b, plain, rdma)
		}
		plan, err := Make(Input{Lab: parse(t, c.network, "hosts: {a: {address: 10.9.0.1, "+c.keys+"}}").On("a"), Host: b.State})
		got := fmt.Sprint(err)
		if err == nil {
			var summaries []string
			for _, step := range plan.Steps {
				summaries = append(summaries, step.Summary)
			}
			got = "steps: " + strings.Join(summaries, "; ")
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: want %q, got %s", c.name, c.want, got)
		}
	}
}

func TestVirtioJoinsTheWireOnlyIfItsNetworkSpansHosts(t *testing.T) {
	for other, want := range map[string]string{"a": "", "b": "eth0"} {
		b := newBench()
		b.nic(0, false)
		lab := parse(t, "device: virtio", "hosts: {a: , b: }\nvms: {vm1: {host: a}, vm2: {host: "+other+"}}")
		plan, err := Make(Input{Lab: lab.On("a"), Host: b.State})
		if err != nil || plan.Machines[0].NICs[0].Uplink != want {
			t.Errorf("with vm2 on %s: %+v, %v", other, plan, err)
		}
	}
}

func TestAMovedVMIsToldOfItsDisk(t *testing.T) {
	b := newBench()
	b.nic(0, true)
	on := func(host string) *Plan {
		plan, err := Make(Input{Lab: parse(t, "", "hosts: {a: , b: }\nvms: {vm1: {host: "+host+"}}").On("a"), Host: b.State})
		if err != nil {
			t.Fatal(err)
		}
		return plan
	}
	b.carryOut(on("a"))
	moved := on("b")
	disruptions, notes := fmt.Sprint(moved.Disruptions), fmt.Sprint(moved.Notes)
	if !strings.Contains(disruptions, "on b it starts with another") || !strings.Contains(notes, "hydra-lab/vm1.qcow2") {
		t.Errorf("%q, %q", moved.Disruptions, moved.Notes)
	}
}

func TestAllotmentsAreUniqueAndKept(t *testing.T) {
	const hostsAndVMs = "hosts: {a: {address: 10.9.0.11}, b: }\nvms: {new: {host: a}, newer: {host: b}, old: {host: b}}"
	lab := parse(t, "mac_range: 02:00:00:00:00:01", hostsAndVMs)
	old := &record.Machine{NICs: []record.NIC{{Network: "rdma", Address: netip.MustParsePrefix("10.9.0.10/24"), MAC: "02:00:00:00:00:01"}}}
	allotted, err := Allot(lab, map[string]*record.Machine{"old": old})
	const want = "map[new/rdma0:{10.9.0.12 02:00:00:00:00:02 } " +
		"newer/rdma0:{10.9.0.13 02:00:00:00:00:03 } " +
		"old/rdma0:{10.9.0.10 02:00:00:00:00:01 }]"
	if err != nil || fmt.Sprint(allotted) != want {
		t.Errorf("got %v, %v", allotted, err)
	}
}

func TestAnotherCardAtAVMsAddressIsRefused(t *testing.T) {
	for want, swap := range map[string]func(nic benchNIC, gpu *topology.Device){
		"<nil>": func(benchNIC, *topology.Device) {},
		"0000:10:00.0, and another card (0000:0000)": func(nic benchNIC, _ *topology.Device) {
			nic.link.PermanentMAC = "02:00:00:00:00:02"
		},
		"0000:11:00.0, and another card (0000:0000)": func(_ benchNIC, gpu *topology.Device) { gpu.Serial = 2 },
		"0000:11:00.0, and another card (0000:2330)": func(_ benchNIC, gpu *topology.Device) { gpu.DeviceID = 0x2330 },
		"0000:11:00.0, and nothing is there now":     func(_ benchNIC, gpu *topology.Device) { gpu.Address = "0000:12:00.0" },
	} {
		b := newBench()
		nic, gpu := b.nic(0, true), b.device("0000:11:00.0", topology.KindGPU, 0)
		nic.link.PermanentMAC, gpu.Serial = "02:00:00:00:00:01", 1
		input := Input{Lab: parse(t, "", "vms: {vm1: {gpus: 1}}"), Host: b.State, Setups: map[string]guest.Setup{}}
		plan, err := Make(input)
		if err != nil {
			t.Fatal(err)
		}
		b.carryOut(plan)
		swap(nic, gpu)
		if _, err := Make(input); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
