package labs

import (
	"context"
	"os"

	"hydra/gpudirect/doctor"
	"hydra/internal/base/sysfs"
	"hydra/internal/change/journal"
	"hydra/internal/host"
	"hydra/labs/internal/planner"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vm"
	"hydra/vm/image"
)

// Plan is where a lab's VMs go, and what must change on the host for that.
type Plan struct {
	Schema    int         `json:"schema"`
	Lab       string      `json:"lab"`
	Placement []Placement `json:"placement"`
	Steps     []Step      `json:"steps"`
	// Disruptions are the restarts and removals of VMs that Up asks about.
	Disruptions []string `json:"disruptions"`
	Notes       []string `json:"notes"`
	// Unchecked names what could not be judged, such as a capture's images.
	Unchecked []string `json:"unchecked"`

	domains []vm.Spec
}

// Placement is one NIC of a VM with the GPU that it serves, a GPU without a NIC,
// or a host's own endpoint, which has no VM. What does not apply is empty.
type Placement struct {
	// Host is set in a lab that names its hosts.
	Host string `json:"host,omitempty"`
	VM   string `json:"vm"`
	GPU  string `json:"gpu"`
	// NIC is the PCI address of the PF. The VM has all of it if VF is nil.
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
	// LinkType is Ethernet or InfiniBand.
	LinkType string `json:"link_type"`
	// Reason says why, in a plan.
	Reason string `json:"reason,omitempty"`
}

// Step is one change to the host.
type Step struct {
	Host    string `json:"host,omitempty"`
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
func (l *Lab) Plan(ctx context.Context) (*Plan, error) { return l.preview(ctx, Options{}) }

func (l *Lab) preview(ctx context.Context, options Options) (*Plan, error) {
	if err := l.requireOneHost(); err != nil {
		return nil, err
	}
	conn, hangUp, err := connectLibvirt(ctx, l.Name(), l.hasVMs())
	if err != nil && os.Geteuid() == 0 {
		return nil, err
	}
	defer hangUp()
	state, plan, err := l.planHere(ctx, conn, options)
	if err != nil {
		return nil, err
	}
	return l.describe(state, plan), nil
}

func (l *Lab) planHere(ctx context.Context, conn *vm.Conn, options Options) (*host.State, *planner.Plan, error) {
	state, err := host.ObserveWith(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	if os.Geteuid() == 0 {
		if err := state.Complete(); err != nil {
			return nil, nil, err
		}
	}
	input, err := l.inputFor(state)
	if err != nil {
		return nil, nil, err
	}
	input.Program = options.Program
	plan, err := planner.Make(input)
	if err != nil {
		return nil, nil, err
	}
	if err := l.consult(doctor.Input{State: state, Files: sysfs.Dir("/")}, plan); err != nil {
		return nil, nil, err
	}
	for _, source := range l.downloads() {
		plan.Notes = append(plan.Notes, "up will download "+image.Shown(source.Name))
	}
	return state, plan, l.planPersistence(ctx, plan, input.Setups, options.Persist)
}

func (l *Lab) describe(state *host.State, made *planner.Plan) *Plan {
	plan := &Plan{
		Schema: schema, Lab: l.Name(), Steps: []Step{}, Disruptions: append([]string{}, made.Disruptions...), domains: made.Domains,
		Notes: append([]string{}, made.Notes...), Unchecked: append([]string{}, made.Unchecked...),
	}
	for _, step := range made.Steps {
		plan.Steps = append(plan.Steps, stepOf(step))
	}
	for _, entry := range made.Leftovers {
		plan.Steps = append(plan.Steps, stepOf(entry.Reversed()))
	}
	for _, endpoint := range made.Endpoints {
		placement := placementOf(state, "", endpoint.NIC)
		placement.Reason = endpoint.Reason
		plan.Placement = append(plan.Placement, placement)
	}
	for _, machine := range made.Machines {
		served := map[string]bool{}
		for _, nic := range machine.NICs {
			served[nic.GPU] = true
			placement := placementOf(state, machine.Name, nic)
			placement.Reason = made.Reason(machine, nic.GPU, nic.Interface)
			plan.Placement = append(plan.Placement, placement)
		}
		for _, gpu := range machine.GPUs {
			if !served[gpu] {
				plan.Placement = append(plan.Placement, Placement{VM: machine.Name, GPU: gpu, Reason: made.Reason(machine, gpu, "")})
			}
		}
	}
	return plan
}

func placementOf(state *host.State, machine string, nic record.NIC) Placement {
	placement := Placement{
		LinkType: "Ethernet", VM: machine, GPU: nic.GPU, NIC: nic.PF, Network: nic.Network, Interface: nic.Interface,
		Address: nic.Address.String(), MAC: nic.MAC, GUID: nic.GUID, VLAN: nic.VLAN, Transport: Transport(nic.Transport),
	}
	if nic.HasVF() {
		placement.VF = &nic.VF
	}
	gpu, pf := state.Topology.Device(nic.GPU), state.Topology.Device(nic.PF)
	if nic.GUID != "" || (pf != nil && state.IsInfiniBand(pf)) {
		placement.LinkType = "InfiniBand"
	}
	if gpu != nil && pf != nil {
		placement.Path = topology.PathBetween(gpu, pf)
	}
	return placement
}
