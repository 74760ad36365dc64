// Package planner places a lab on a host and lists the steps that get it there.
// It is a pure function of the lab and an observed host, which may be a capture.
package planner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/docker/go-units"

	"hydra/internal/host"
	"hydra/internal/journal"
	"hydra/internal/problem"
	"hydra/labs/internal/image"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
)

// Input is everything that a plan depends on.
type Input struct {
	Lab  *labfile.Lab
	Host *host.State
	// Images is by the name that the lab file uses; nil for a capture.
	Images map[string]*image.Image
	// PoolDirInUse says that the folder for the lab's disks already holds files.
	PoolDirInUse bool
}

// Plan is where a lab goes and what must change for it.
type Plan struct {
	Machines []*record.Machine
	Steps    []journal.Step
	// Shared is what the lab relies on that another owner may have set up.
	Shared []journal.Key
	Notes  []string
	// Unchecked names what the host's description does not show.
	Unchecked []string
}

type planner struct {
	Input
	Plan
	// existing holds this lab's domains by VM name; others holds other labs'.
	existing map[string]*record.Machine
	others   []*record.Machine
	// ports holds the PFs that were considered, by address.
	ports map[string]*port
	// settings is what the lab wants of each VF, by its step target.
	settings map[string]vf.Settings
}

// Make finds every obstacle that can be found before a change.
func Make(input Input) (*Plan, error) {
	p := &planner{Input: input, existing: map[string]*record.Machine{}, ports: map[string]*port{}, settings: map[string]vf.Settings{}}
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
	p.listUnchecked()
	if err := p.checkNames(); err != nil {
		return nil, err
	}
	if err := p.place(); err != nil {
		return nil, err
	}
	if err := errors.Join(p.checkUnchanged(), p.checkMemory(), p.checkHypervisor()); err != nil {
		return nil, err
	}
	if err := errors.Join(p.planDevices(), p.planGuests()); err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

func (p *planner) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

func (p *planner) lacks(fact topology.Fact) bool { return p.Host.Topology.Unknown[fact] != "" }

func (p *planner) listUnchecked() {
	for _, fact := range []struct {
		name    string
		unknown bool
	}{
		{"images", p.Images == nil},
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

// checkUnchanged refuses edits that would need a VM to be restarted or removed.
func (p *planner) checkUnchanged() error {
	fix := "run `hydra down " + p.Lab.Name + "` and bring the lab up again; the VMs' disks are kept"
	kept := 0
	for _, machine := range p.Machines {
		if old := p.existing[machine.Name]; old != nil {
			kept++
			if old.Label() != machine.Label() {
				return problem.New(fmt.Sprintf("%s was defined with other CPUs, memory, GPUs or NICs than the lab file has now", machine.Name), fix)
			}
		}
	}
	if kept < len(p.existing) {
		return problem.New("the lab has VMs that are no longer in its file", fix)
	}
	return nil
}

func (p *planner) isRunning(machine *record.Machine) bool {
	return p.existing[machine.Name] != nil && p.Host.Libvirt.Domain(machine.Domain()).Active
}

// checkMemory allows no overcommit: VFIO pins all of a guest's memory at once,
// and the kernel would kill some other process to find it.
func (p *planner) checkMemory() error {
	const qemuOverhead = 128 * units.MiB
	var need uint64
	for _, machine := range p.Machines {
		if !p.isRunning(machine) {
			need += machine.Memory + qemuOverhead
		}
	}
	if available := p.Host.MemoryAvailable; available != nil && need > *available {
		return problem.New(fmt.Sprintf("the VMs need %s of memory, QEMU's own included, and the host has %s available",
			units.BytesSize(float64(need)), units.BytesSize(float64(*available))),
			"lower `memory:` in the lab file, or stop other VMs")
	}
	return nil
}

func (p *planner) checkHypervisor() error {
	switch libvirt := p.Host.Libvirt; {
	case libvirt == nil || libvirt.KVM:
	case libvirt.Emulation:
		p.note("this host has no KVM, so the VMs are emulated and slow; turn on VT-x or AMD-V in the BIOS")
	default:
		return problem.New("libvirt has no QEMU for x86-64 guests", "install qemu-system-x86 or qemu-kvm, and restart libvirt")
	}
	return nil
}
