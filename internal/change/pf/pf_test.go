package pf

import (
	"strings"
	"testing"

	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
)

// connectX returns a port whose one VF has these settings.
func connectX(settings vf.Settings) Port {
	nic := &topology.Device{Address: "0000:3b:00.0", Driver: "mlx5_core"}
	return Of(&host.State{Facts: host.Facts{Network: &host.Network{
		Interfaces: []*host.Interface{{Name: "ens1"}},
		Ports:      map[string]*host.Port{nic.Address: {Interface: "ens1", VFs: map[int]vf.Settings{0: settings}}},
	}}}, nic)
}

func TestSwitchdevIsExplained(t *testing.T) {
	port := connectX(vf.Settings{})
	port.Facts.Switchdev = true
	if err := port.Supports(vf.Settings{VLAN: new(5)}); err == nil || !strings.Contains(err.Error(), "representor") {
		t.Errorf("got %v", err)
	}
	if err := port.Supports(vf.Settings{MAC: new("02:00:00:00:00:01"), MaxRate: new(100)}); err != nil {
		t.Error(err)
	}
}

func TestOnlyWhatAVFLacksIsChanged(t *testing.T) {
	port := connectX(vf.Settings{MAC: new("00:00:00:00:00:00"), VLAN: new(5), QoS: new(3), Trust: new(true)})
	fallback := vf.Settings{MAC: new("02:00:00:00:00:01")}
	got := steps.Describe(port.Changes(0, vf.Settings{VLAN: new(0), Trust: new(true)}, fallback))
	if want := "MAC 02:00:00:00:00:01, no VLAN, QoS 0"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if list := port.Configure(0, vf.Settings{VLAN: new(5)}); len(list) != 0 {
		t.Errorf("a VF that has its VLAN gets %v", list)
	}
	if list := port.Configure(1, vf.Settings{VLAN: new(5)}); len(list) != 1 || list[0].Before != nil {
		t.Errorf("a VF that does not exist yet gets %v", list)
	}
}
