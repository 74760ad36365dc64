package hotplug

import (
	"context"

	"hydra/internal/host"
	"hydra/vm"
)

// VM is a domain and its host devices.
type VM struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Lab is empty unless hydra made the VM.
	Lab     string   `json:"lab"`
	Devices []Device `json:"devices"`
}

// Device is a PCI function of the host that a VM has.
type Device struct {
	vm.Function
	Name string `json:"name"`
}

// List returns every VM that libvirt has, with its host devices.
func List(ctx context.Context) ([]VM, error) {
	conn, err := vm.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	state, err := host.ObserveWith(ctx, conn)
	if err != nil {
		return nil, err
	}
	machines := []VM{}
	for _, domain := range state.Libvirt.Domains {
		machine := VM{Name: domain.Name, State: domain.State, Devices: []Device{}}
		if domain.Label != nil {
			machine.Lab = domain.Label.Lab
		}
		for _, function := range domain.Functions {
			name := function.Address + " (absent)"
			if device := state.Topology.Device(function.Address); device != nil {
				name = describe(state, device)
			}
			machine.Devices = append(machine.Devices, Device{function, name})
		}
		machines = append(machines, machine)
	}
	return machines, nil
}
