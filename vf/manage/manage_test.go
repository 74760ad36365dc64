package manage

import (
	"strings"
	"testing"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/fakehost"
	"hydra/internal/fakehost/observed"
	"hydra/internal/host"
	"hydra/vf"
	"hydra/vm"
)

// rails is a host with four ConnectX cards of two VFs each.
func rails(t *testing.T) *host.State {
	t.Helper()
	return observed.Of(t, fakehost.Rails(4, 2, false).Tree)
}

func TestAPFHasManyNames(t *testing.T) {
	state := rails(t)
	pf := state.Topology.NICs()[1]
	short := strings.TrimPrefix(pf.Address, "0000:")
	nodeDevice := "pci_" + strings.NewReplacer(":", "_", ".", "_").Replace(pf.Address)
	for _, name := range []string{pf.Address, strings.ToUpper(short), "00000000:" + short, nodeDevice, pf.Netdevs[0], pf.RDMA[0].Name} {
		if listing, err := list(state, name); err != nil || listing.PFs[0].Address != pf.Address {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := list(state, pf.SRIOV.VFs[0].Address); err == nil || !strings.Contains(err.Error(), "name its PF") {
		t.Errorf("got %v", err)
	}
}

func TestBadOptionsAreRefusedBeforeTheHostIsRead(t *testing.T) {
	mac := vf.Settings{MAC: new("02:00:00:00:00:01")}
	for want, options := range map[string]CreateOptions{
		"cannot have 0 VFs":    {},
		"the MTU":              {Count: 1, MTU: 5},
		"not a VLAN ID":        {Count: 1, Settings: vf.Settings{VLAN: new(5000)}},
		"multicast":            {Count: 1, Settings: vf.Settings{MAC: new("01:00:00:00:00:01")}},
		"cannot share one MAC": {Count: 2, Settings: mac},
		"both a range":         {Count: 1, Settings: mac, MACRange: "02:00:00:00:01:00"},
		"holds 2 addresses":    {Count: 3, MACRange: "02:00:00:00:01:00..02:00:00:00:01:01"},
		"give one":             {Count: 1, MACRange: "02:00:00:00:01:00", GUIDRange: "02:00:00:00:00:00:01:00"},
	} {
		if _, err := options.wanted(); !problem.IsInput(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestSettingsAreSpelledAsTheKernelReadsThemBack(t *testing.T) {
	given := vf.Settings{MAC: new("02-AB-00-00-00-01"), MaxRate: new(4000000), Trust: new(false), LinkState: new("Follow")}
	wanted, err := CreateOptions{Count: 1, Settings: given}.wanted()
	if err != nil {
		t.Fatal(err)
	}
	if got := wanted[0]; *got.MAC != "02:ab:00:00:00:01" || *got.MaxRate != 4000000 || *got.Trust || *got.LinkState != "auto" {
		t.Errorf("got %+v", got)
	}
}

func TestAVFThatAVMHasIsNeitherDeletedNorRenamed(t *testing.T) {
	state := rails(t)
	nic := state.Topology.NICs()[0]
	functions := []vm.Function{{Address: nic.SRIOV.VFs[0].Address, Persistent: true}}
	state.Libvirt.Domains = []vm.Domain{{Name: "guest", State: "running", Active: true, Functions: functions}}
	set := func(settings vf.Settings, whileInUse bool) (*change.Plan, error) {
		return SetOptions{PF: nic.Address, Settings: settings, WhileInUse: whileInUse}.plan(t.Context(), state)
	}
	_, deleting := DeleteOptions{PF: nic.Address}.plan(state)
	_, resizing := CreateOptions{PF: nic.Address, Count: 1}.plan(t.Context(), state, nil)
	_, renaming := set(vf.Settings{MAC: new("02:00:00:00:00:77")}, true)
	_, tagging := set(vf.Settings{VLAN: new(5)}, false)
	for i, err := range []error{deleting, resizing, renaming, tagging} {
		if err == nil || !strings.Contains(err.Error(), "belongs to the VM guest") {
			t.Errorf("change %d: got %v", i, err)
		}
	}
	plan, err := set(vf.Settings{VLAN: new(5)}, true)
	if err != nil || len(plan.Steps) != 1 || !strings.HasSuffix(plan.Steps[0].Summary, " VLAN 5") {
		t.Errorf("got %+v, %v", plan, err)
	}
}
