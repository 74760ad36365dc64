package steps

import (
	"context"
	"fmt"
	"slices"

	"hydra/internal/journal"
	"hydra/vm"
)

// bringUp is the step that leaves a pool or a network defined and running.
func bringUp(kind, target, what string, have vm.State) journal.Step {
	do, undo := "create ", "remove "
	if have.Defined {
		do, undo = "start ", "stop "
	}
	return step(kind, target, do+what, undo+what, journal.ValueOf(have), journal.ValueOf(vm.State{Defined: true, Active: true}))
}

// Network makes or restarts an isolated libvirt network.
func Network(name string, mtu int, have vm.State) journal.Step {
	create := bringUp(KindNetwork, name, "the network "+name, have)
	create.Payload = mtu
	return create
}

func (h *Host) readNetwork(ctx context.Context, name string) (vm.State, error) {
	return h.Libvirt.NetworkState(ctx, name)
}

func (h *Host) writeNetwork(ctx context.Context, name string, want vm.State, payload any) error {
	if want.Active {
		mtu, _ := payload.(int)
		return h.Libvirt.StartNetwork(ctx, name, mtu)
	}
	have, err := h.readNetwork(ctx, name)
	if err == nil && have.Active {
		err = h.Libvirt.StopNetwork(ctx, name)
	}
	if err != nil || want.Defined {
		return err
	}
	return h.Libvirt.UndefineNetwork(ctx, name)
}

// Define defines a domain. Its functions may be VFs that do not exist yet.
func Define(spec vm.Spec) journal.Step {
	define := step(KindDomain, spec.Name, "define the domain "+spec.Name, "remove the domain "+spec.Name,
		journal.Value{"defined": false}, journal.Value{"defined": true})
	define.Payload = spec
	return define
}

// Start boots a domain.
func Start(name string) journal.Step {
	return step(KindPower, name, "start "+name, "stop "+name, journal.Value{"active": false}, journal.Value{"active": true})
}

func (h *Host) readDomain(ctx context.Context, name string) (vm.State, error) {
	return h.Libvirt.DomainState(ctx, name)
}

func (h *Host) writeDomain(ctx context.Context, name string, want vm.State, payload any) error {
	if !want.Defined {
		// Someone may have started it since hydra stopped it.
		if want.Active {
			if err := h.writePower(ctx, name, vm.State{}, nil); err != nil {
				return err
			}
		}
		return h.Libvirt.Undefine(ctx, name)
	}
	spec, ok := payload.(vm.Spec)
	if !ok {
		return errNoPayload
	}
	spec.Functions = slices.Clone(spec.Functions)
	for i, function := range spec.Functions {
		address, err := resolve(function)
		if err != nil {
			return err
		}
		spec.Functions[i] = address
	}
	return h.Libvirt.Define(ctx, spec)
}

func (h *Host) writePower(ctx context.Context, name string, want vm.State, _ any) error {
	if want.Active {
		return h.Libvirt.Start(ctx, name)
	}
	forced, err := h.Libvirt.Stop(ctx, name, h.Grace)
	if forced && h.Grace > 0 {
		h.Warn(fmt.Sprintf("%s did not shut down within %s, so its power was cut", name, h.Grace))
	}
	return err
}
