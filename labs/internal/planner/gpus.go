package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// settleGPUs gives out the GPUs that are not hydra's to choose: first those that
// the file pins, and then those that the VMs have already.
func (p *planner) settleGPUs() error {
	for i, machine := range p.Machines {
		machine.GPUs = slices.Clone(p.Lab.VMs[i].GPUs)
		for _, address := range machine.GPUs {
			if address != labfile.AnyGPU {
				p.reasons[address] = "the lab file names it"
			}
		}
	}
	for _, machine := range p.Machines {
		old := p.existing[machine.Name]
		for rail, address := range machine.GPUs {
			if address == labfile.AnyGPU && old != nil && rail < len(old.GPUs) && p.reasons[old.GPUs[rail]] == "" {
				address = old.GPUs[rail]
				machine.GPUs[rail], p.reasons[address] = address, "the VM has it already"
			}
			if address == labfile.AnyGPU {
				continue
			}
			if err := p.checkSettledGPU(machine, address, old != nil && slices.Contains(old.GPUs, address)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) checkSettledGPU(machine *record.Machine, address string, had bool) error {
	gpu := p.Host.Topology.Device(address)
	isGPU := gpu != nil && gpu.Kind == topology.KindGPU
	switch {
	case !isGPU && had:
		return problem.New(fmt.Sprintf("%s has the GPU at %s, and no GPU is there now", machine.Name, address), p.startAfresh())
	case !isGPU:
		return problem.Input(fmt.Sprintf("%s is to get the GPU at %s, and no GPU is there", machine.Name, address), "`hydra topo` lists this host's GPUs")
	case had && p.isRunning(machine):
		return nil
	}
	if err := guard.IOMMU(p.Host); err != nil {
		return err
	}
	return p.assignable(guard.WithCompanions(p.Host, gpu)...)
}

// assignable takes the functions of one card, the main one first.
func (p *planner) assignable(functions ...*topology.Device) error {
	if err := guard.Assignable(p.Host, functions...); err != nil {
		return err
	}
	return p.unowned(functions[0].Address)
}

// offeredGPUs returns the lab's settled GPUs and the free ones, if they suffice.
func (p *planner) offeredGPUs() ([]*topology.Device, error) {
	gpus, obstacles := p.obtainableGPUs()
	wanted := 0
	for _, machine := range p.Machines {
		wanted += len(machine.GPUs)
	}
	if len(gpus) < wanted {
		return nil, problem.New(strings.Join(append([]string{fmt.Sprintf("the lab needs %d GPUs and can have %d", wanted, len(gpus))}, obstacles...), "; "),
			"lower `gpus:` in the lab file, or free a GPU")
	}
	return gpus, nil
}

func (p *planner) obtainableGPUs() (gpus []*topology.Device, obstacles []string) {
	for _, gpu := range p.Host.Topology.GPUs() {
		if err := p.assignable(guard.WithCompanions(p.Host, gpu)...); err != nil && p.reasons[gpu.Address] == "" {
			obstacles = append(obstacles, problem.Cause(err))
		} else {
			gpus = append(gpus, gpu)
		}
	}
	return gpus, obstacles
}

func (p *planner) nvSwitches() []*topology.Device {
	return slices.DeleteFunc(slices.Clone(p.Host.Topology.Devices), func(d *topology.Device) bool { return d.Kind != topology.KindNVSwitch })
}

var nvSwitchGPU = regexp.MustCompile(`SXM[3-9]|\b(H[128]00|B[123]00|H20)\b.*SXM|\bB[123]00\b`)

// hasNVSwitches also goes by the GPUs, since many captures leave the switches out,
// and the newest are no PCI functions.
func (p *planner) hasNVSwitches() bool {
	const perBaseboard = 8
	gpus := p.Host.Topology.GPUs()
	return len(p.nvSwitches()) > 0 ||
		len(gpus) >= perBaseboard && (nvSwitchGPU.MatchString(gpus[0].Name) || slices.Contains([]uint16{0x20b0, 0x20b2, 0x2330, 0x2335, 0x2901}, gpus[0].DeviceID))
}

// placeNVSwitches gives them to a VM that has every GPU, whose Fabric Manager
// needs them to bring NVLink up.
func (p *planner) placeNVSwitches() error {
	switches := p.nvSwitches()
	for _, machine := range p.Machines {
		if len(machine.GPUs) == 0 || !p.hasNVSwitches() {
			continue
		}
		if all := len(p.Host.Topology.GPUs()); len(machine.GPUs) < all {
			p.note("warning: this host's %d GPUs are joined by NVSwitches, and the lab splits them; NVLink, and CUDA itself on some, "+
				"will not work in the VMs unless Fabric Manager is set up to partition them. One VM with all the GPUs gets the NVSwitches too", all)
			continue
		}
		for _, device := range switches {
			if err := p.assignable(device); err != nil {
				return problem.WithFix(err, machine.Name+" needs the NVSwitches, since it has every GPU")
			}
			machine.NVSwitches = append(machine.NVSwitches, device.Address)
		}
	}
	return nil
}
