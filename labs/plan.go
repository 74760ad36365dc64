package labs

import (
	"context"
	"errors"
	"os"

	"hydra/internal/host"
	"hydra/internal/journal"
	"hydra/labs/internal/image"
	"hydra/labs/internal/planner"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vm"
)

// Plan is where a lab's VMs go, and what must change on the host for that.
type Plan struct {
	Schema    int         `json:"schema"`
	Lab       string      `json:"lab"`
	Placement []Placement `json:"placement"`
	Steps     []Step      `json:"steps"`
	Notes     []string    `json:"notes"`
	// Unchecked names what could not be judged, such as a capture's images.
	Unchecked []string `json:"unchecked"`
}

// Placement is one NIC of a VM with the GPU that it serves, or a GPU without a
// NIC. What does not apply is empty.
type Placement struct {
	VM  string `json:"vm"`
	GPU string `json:"gpu"`
	// NIC is the PCI address of the PF.
	NIC       string        `json:"nic"`
	Path      topology.Path `json:"path"`
	VF        *int          `json:"vf"`
	Network   string        `json:"network"`
	Interface string        `json:"interface"`
	Address   string        `json:"address"`
	MAC       string        `json:"mac"`
	GUID      string        `json:"guid"`
	VLAN      int           `json:"vlan"`
	Transport Transport     `json:"transport"`
}

// Step is one change to the host.
type Step struct {
	Kind    string `json:"kind"`
	Target  string `json:"target"`
	VM      string `json:"vm,omitempty"`
	Summary string `json:"summary"`
	// Before is nil where the target does not exist yet.
	Before map[string]any `json:"before"`
	After  map[string]any `json:"after"`
}

func stepOf(step journal.Step) Step {
	return Step{Kind: step.Kind, Target: step.Target, VM: step.VM, Summary: step.Summary, Before: step.Before, After: step.After}
}

// Plan places the lab on this machine, and changes nothing. Without root, what
// it cannot read is unchecked.
func (l *Lab) Plan(ctx context.Context) (*Plan, error) { return l.preview(ctx, false) }

func (l *Lab) preview(ctx context.Context, persisted bool) (*Plan, error) {
	conn, err := vm.Connect(ctx)
	if err == nil {
		defer conn.Close()
	} else if os.Geteuid() == 0 {
		return nil, err
	}
	state, plan, err := l.planHere(ctx, conn, persisted)
	if err != nil {
		return nil, err
	}
	return l.describe(state, plan), nil
}

func (l *Lab) planHere(ctx context.Context, conn *vm.Conn, persisted bool) (*host.State, *planner.Plan, error) {
	state, err := host.ObserveWith(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	if os.Geteuid() == 0 {
		if err := state.Complete(); err != nil {
			return nil, nil, err
		}
	}
	input := planner.Input{Lab: l.file, Host: state}
	if input.Images, err = l.findImages(state); err != nil {
		return nil, nil, err
	}
	files, _ := os.ReadDir(vm.PoolPath(planner.PoolName(l.Name())))
	input.PoolDirInUse = len(files) > 0
	plan, err := planner.Make(input)
	if err == nil {
		err = l.planPersistence(ctx, plan, persisted)
	}
	return state, plan, err
}

func (l *Lab) findImages(state *host.State) (map[string]*image.Image, error) {
	var qemu *vm.Account
	if state.Libvirt != nil {
		qemu = state.Libvirt.QEMU
	}
	images := map[string]*image.Image{}
	var errs []error
	for _, machine := range l.file.VMs {
		if _, seen := images[machine.Image]; !seen {
			found, err := image.Find(machine.Image, l.file.Dir, l.file.Home, qemu)
			images[machine.Image], errs = found, append(errs, err)
		}
	}
	return images, errors.Join(errs...)
}

func (l *Lab) describe(state *host.State, made *planner.Plan) *Plan {
	plan := &Plan{
		Schema: schema, Lab: l.Name(), Steps: []Step{},
		Notes: append([]string{}, made.Notes...), Unchecked: append([]string{}, made.Unchecked...),
	}
	for _, step := range made.Steps {
		plan.Steps = append(plan.Steps, stepOf(step))
	}
	for _, machine := range made.Machines {
		served := map[string]bool{}
		for _, nic := range machine.NICs {
			served[nic.GPU] = true
			plan.Placement = append(plan.Placement, placementOf(state.Topology, machine, nic))
		}
		for _, gpu := range machine.GPUs {
			if !served[gpu] {
				plan.Placement = append(plan.Placement, Placement{VM: machine.Name, GPU: gpu})
			}
		}
	}
	return plan
}

func placementOf(hardware *topology.Host, machine *record.Machine, nic record.NIC) Placement {
	placement := Placement{
		VM: machine.Name, GPU: nic.GPU, NIC: nic.PF, Network: nic.Network, Interface: nic.Interface,
		Address: nic.Address.String(), MAC: nic.MAC, GUID: nic.GUID, VLAN: nic.VLAN, Transport: Transport(nic.Transport),
	}
	if nic.PF != "" {
		placement.VF = &nic.VF
	}
	if gpu, pf := hardware.Device(nic.GPU), hardware.Device(nic.PF); gpu != nil && pf != nil {
		placement.Path = topology.PathBetween(gpu, pf)
	}
	return placement
}
