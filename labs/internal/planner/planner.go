// Package planner places a lab on a host and lists the steps that get it there.
// It is a pure function of the lab and an observed host, which may be a capture.
package planner

import (
	"errors"
	"fmt"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
	"hydra/vm"
	"hydra/vm/guest"
	"hydra/vm/image"
)

// Input is everything that a plan depends on.
type Input struct {
	Lab  *labfile.Lab
	Host *host.State
	// Images lacks those that have not been seen.
	Images map[labfile.Image]*image.Image
	// Setups is by the VM's name; nil for a capture.
	Setups map[string]guest.Setup
	// Program is the hydra that guests get, if any.
	Program string
	// Allotted is set for one host's part of a lab.
	Allotted map[string]persist.Allotment
	// PoolDirInUse says that the folder for the lab's disks already holds files.
	PoolDirInUse bool
}

// Plan is where a lab goes and what must change for it.
type Plan struct {
	Machines  []*record.Machine
	Endpoints []*Endpoint
	// Interfaces has the host's interface on each network where one was chosen, by the network's name.
	Interfaces map[string]string
	// Domains has each machine's definition, as it is shown.
	Domains []vm.Spec
	Steps   []journal.Step
	// Disruptions are the restarts and removals among the steps, in words.
	Disruptions []string
	// Leftovers are the lab's earlier changes that it needs no longer.
	Leftovers []*journal.Entry
	// Shared is what the lab relies on that another owner may have set up.
	Shared []journal.Key
	Notes  []string
	// Unchecked names what the host's description does not show.
	Unchecked []string

	// reasons is by a GPU's address, or by VM/INTERFACE.
	reasons map[string]string
}

type planner struct {
	Input
	Plan
	// existing holds this lab's domains by VM name; others holds other labs'.
	existing map[string]*record.Machine
	others   []*record.Machine
	// robbed is true for an existing VM that lacks one of its devices.
	robbed map[string]bool
	// ports holds the PFs that were considered, by address.
	ports map[string]*port
	// links holds the host's interfaces that the lab relies on, by name.
	links map[string]*linkNeed
	// settings is what the lab wants of each VF, by its step target.
	settings map[string]vf.Settings
	// choices remembers usablePorts, which is slow beside many VFs.
	choices *choices
	shapes  map[*record.Machine]*shape
	// stopped holds the old records of the running VMs that the plan stops.
	stopped    []*record.Machine
	wanted     map[journal.Key]bool
	madeUpVFs  int
	preferRoCE bool
}

func newPlanner(input Input) (*planner, error) {
	p := &planner{
		Input: input, Plan: Plan{reasons: map[string]string{}, Interfaces: map[string]string{}}, existing: map[string]*record.Machine{}, ports: map[string]*port{},
		settings: map[string]vf.Settings{}, shapes: map[*record.Machine]*shape{}, wanted: map[journal.Key]bool{},
		robbed: map[string]bool{}, links: map[string]*linkNeed{},
	}
	machines, err := record.All(input.Host.Libvirt)
	if err != nil {
		return nil, err
	}
	for _, machine := range machines {
		if machine.Lab == input.Lab.Name {
			p.existing[machine.Name] = machine
		} else {
			p.others = append(p.others, machine)
		}
	}
	for name, machine := range p.existing {
		p.robbed[name] = p.lacksDevice(machine)
	}
	p.Host = p.withoutOwnClaims()
	return p, nil
}

// Make finds every obstacle that can be found before a change.
func Make(input Input) (*Plan, error) {
	p, err := newPlanner(input)
	if err != nil {
		return nil, err
	}
	p.listUnchecked()
	for _, stage := range []func() error{
		p.checkNames, p.checkCards, p.place, p.placeEndpoints, p.planUplinks, p.recordCards, p.placeManagement, p.checkHypervisor,
		p.planShapes, p.checkPaused, p.planStops, p.planMemory, p.planDevices, p.planARP, p.planEndpoints, p.planGuests,
	} {
		if err := stage(); err != nil {
			return nil, err
		}
	}
	p.noteStaging()
	p.noteMoves()
	p.listLeftovers()
	return &p.Plan, nil
}

func (p *planner) startAfresh() string {
	return "run `hydra down " + p.Lab.Name + "` and bring the lab up again; the VMs' disks are kept"
}

func (p *planner) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

func (p *planner) isCapture() bool { return p.Setups == nil }

func (p *planner) lacks(fact topology.Fact) bool { return p.Host.Topology.Unknown[fact] != "" }

func (p *planner) listUnchecked() {
	for _, fact := range []struct {
		name    string
		unknown bool
	}{
		{"images", slices.ContainsFunc(p.Lab.VMs, func(spec *labfile.VM) bool { return p.Images[spec.Image] == nil })},
		{"libvirt", p.Host.Libvirt == nil},
		{"memory", p.Host.MemoryAvailable == nil},
		{"the host's network", p.Host.Network == nil},
		{"devices in use", p.Host.Holders == nil},
		{"IOMMU groups", p.Host.Topology.IOMMU == nil || p.lacks(topology.FactIOMMU)},
		{"VF limits", p.lacks(topology.FactSRIOV)},
		{"RDMA devices", p.lacks(topology.FactInterfaces)},
	} {
		if fact.unknown {
			p.Unchecked = append(p.Unchecked, fact.name)
		}
	}
}

// checkNames comes first: nothing is adopted by its name.
func (p *planner) checkNames() error {
	if p.Host.Libvirt == nil {
		return nil
	}
	var errs []error
	for _, machine := range p.Lab.VMs {
		name := (&record.Machine{Lab: p.Lab.Name, Name: machine.Name}).Domain()
		if p.Host.Libvirt.Domain(name) != nil && p.existing[machine.Name] == nil {
			errs = append(errs, nameTaken("domain", name))
		}
	}
	return errors.Join(errs...)
}

func nameTaken(kind, name string) error {
	return problem.New(fmt.Sprintf("a libvirt %s named %s exists and is not this lab's", kind, name),
		fmt.Sprintf("change a name in the lab file, or remove that %s", kind))
}

func (p *planner) isRunning(machine *record.Machine) bool {
	return p.existing[machine.Name] != nil && p.Host.Libvirt.Domain(machine.Domain()).Active
}

func (p *planner) checkHypervisor() error {
	switch libvirt := p.Host.Libvirt; {
	case libvirt == nil || libvirt.KVM || len(p.Machines) == 0:
	case libvirt.Emulation:
		p.note("this host has no KVM, so the VMs are emulated and slow; turn on VT-x or AMD-V in the BIOS")
	default:
		return problem.New("libvirt has no QEMU for x86-64 guests", "install qemu-system-x86 or qemu-kvm, and restart libvirt")
	}
	return nil
}
