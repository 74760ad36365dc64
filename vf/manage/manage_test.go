package manage

import (
	"slices"
	"strings"
	"testing"

	"hydra/internal/change"
	"hydra/internal/fakehost"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
	"hydra/vm"
)

// rails is a host whose GPUs each share a switch with a ConnectX, and a VM.
func rails(t *testing.T) *host.State {
	t.Helper()
	hardware, err := topology.Read(fakehost.Rails(4, 2, false).Tree)
	if err != nil {
		t.Fatal(err)
	}
	state := &host.State{Topology: hardware, Facts: host.Facts{
		Network: &host.Network{Ports: map[string]*host.Port{}},
		Libvirt: &vm.Inventory{Domains: []vm.Domain{{Name: "guest", State: "shut off"}}},
	}}
	for _, device := range hardware.Devices {
		for _, name := range device.Netdevs {
			state.Network.Interfaces = append(state.Network.Interfaces, &host.Interface{Name: name, Function: device.Address, Up: true})
			if device.SRIOV != nil {
				state.Network.Ports[device.Address] = &host.Port{Interface: name, VFs: map[int]vf.Settings{}}
			}
		}
	}
	return state
}

func give(state *host.State, devices ...*topology.Device) {
	for _, device := range devices {
		state.Libvirt.Domains[0].Functions = append(state.Libvirt.Domains[0].Functions, vm.Function{Address: device.Address, Persistent: true})
	}
}

func summaries(plan *change.Plan) []string { return (&change.Outcome{Steps: plan.Steps}).Summaries() }

func TestNearestServesEachGPUInTurn(t *testing.T) {
	state := rails(t)
	gpus, nics := state.Topology.GPUs(), state.Topology.NICs()
	give(state, gpus[1], gpus[3])
	for _, want := range []*topology.Device{nics[1].SRIOV.VFs[0], nics[3].SRIOV.VFs[0]} {
		plan, err := Attach{Domain: "guest", Device: "nearest"}.Plan(state)
		if err != nil || plan.Owner != change.AttachOwner("guest", want.Address) {
			t.Fatalf("want %s, got %+v, %v", want.Address, plan, err)
		}
		if !strings.Contains(strings.Join(summaries(plan), "\n"), "MAC 02:") {
			t.Errorf("the VF goes to the guest without a MAC: %q", summaries(plan))
		}
		give(state, want)
	}
}

func TestAGPUTakesItsCompanions(t *testing.T) {
	state := rails(t)
	gpu := state.Topology.GPUs()[0]
	audio := &topology.Device{Address: strings.TrimSuffix(gpu.Address, "0") + "1", Kind: topology.KindOther, IOMMUGroup: gpu.IOMMUGroup, Driver: "snd_hda_intel"}
	state.Topology.Devices = append(state.Topology.Devices, audio)
	plan, err := Attach{Domain: "guest", Device: gpu.Address}.Plan(state)
	if err != nil {
		t.Fatal(err)
	}
	// The whole group is on VFIO before any of it is attached.
	want := []string{"bind " + gpu.Address + " to vfio-pci", "bind " + audio.Address + " to vfio-pci", "attach " + gpu.Address + " to guest", "attach " + audio.Address + " to guest"}
	if !slices.Equal(summaries(plan), want) {
		t.Errorf("got %q", summaries(plan))
	}
	state.Libvirt.Domains[0] = vm.Domain{Name: "guest", Active: true, State: "running", FreePorts: new(1)}
	if _, err := (Attach{Domain: "guest", Device: gpu.Address}).Plan(state); err == nil || !strings.Contains(err.Error(), "this needs 2") {
		t.Errorf("got %v", err)
	}
}

func TestAPFHasManyNames(t *testing.T) {
	state := rails(t)
	pf := state.Topology.NICs()[1]
	short := strings.TrimPrefix(pf.Address, "0000:")
	nodeDevice := "pci_" + strings.NewReplacer(":", "_", ".", "_").Replace(pf.Address)
	for _, name := range []string{pf.Address, strings.ToUpper(short), "00000000:" + short, nodeDevice, pf.Netdevs[0], pf.RDMA[0].Name} {
		if listing, err := List(state, name); err != nil || listing.PFs[0].Address != pf.Address {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := List(state, pf.SRIOV.VFs[0].Address); err == nil || !strings.Contains(err.Error(), "name its PF") {
		t.Errorf("got %v", err)
	}
}
