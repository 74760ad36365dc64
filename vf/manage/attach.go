package manage

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
	"hydra/vm"
)

// Nearest is the device name that means the free VF nearest to a VM's GPU.
const Nearest = "nearest"

// Attach asks for a device to be given to a domain.
type Attach struct {
	Domain string
	// Device is a VF (also as PF/INDEX), a PF for its next free VF, a GPU, or Nearest.
	Device string
	// Whole gives a PF itself.
	Whole    bool
	Settings vf.Settings
}

// Plan checks every guard, and binds the device to VFIO before libvirt gets it.
func (a Attach) Plan(state *host.State) (*change.Plan, error) {
	domain, err := findDomain(state, a.Domain)
	if err != nil {
		return nil, err
	}
	if err := guard.IOMMU(state); err != nil {
		return nil, err
	}
	device, err := a.choose(state, domain)
	if err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.AttachOwner(domain.Name, device.Address)}
	if at := slices.IndexFunc(domain.Functions, func(f vm.Function) bool { return f.Address == device.Address }); at >= 0 {
		return plan, a.checkAttached(state, domain, domain.Functions[at], device)
	}
	functions := []*topology.Device{device}
	if device.Kind == topology.KindGPU {
		functions = guard.WithCompanions(state, device)
	}
	if err := a.check(state, domain, functions); err != nil {
		return nil, err
	}
	var memo map[string]string
	if device.PF != nil {
		memo, err = a.planVF(state, plan, device)
	} else {
		for _, function := range functions {
			bind(plan, function.Address, state.Name(function), function)
		}
	}
	for _, function := range functions {
		attach := steps.Attach(domain.Name, function.Address, describe(state, function))
		attach.Memo = memo
		plan.Steps = append(plan.Steps, attach)
	}
	return plan, err
}

func findDomain(state *host.State, name string) (*vm.Domain, error) {
	if domain := state.Libvirt.Domain(name); domain != nil {
		return domain, nil
	}
	return nil, problem.Input(fmt.Sprintf("libvirt has no VM named %q", name), "`hydra vm list` shows their names; a lab's VMs are named LAB-VM")
}

func indexOf(device *topology.Device) int { return slices.Index(device.PF.SRIOV.VFs, device) }

// target is how steps and the journal name a function.
func target(device *topology.Device) string {
	if device.PF == nil {
		return device.Address
	}
	return steps.VFTarget(device.PF.Address, indexOf(device))
}

func describe(state *host.State, device *topology.Device) string {
	if device.PF == nil {
		return state.Name(device)
	}
	return fmt.Sprintf("VF %d of %s (%s)", indexOf(device), state.ShortName(device.PF), device.Address)
}

// findFunction takes PF/INDEX as well as any name of a function.
func findFunction(state *host.State, name string) (*topology.Device, error) {
	if pf, number, ok := strings.Cut(name, "/"); ok {
		port, err := findPort(state, pf)
		if err != nil {
			return nil, err
		}
		index, err := strconv.Atoi(strings.TrimPrefix(strings.ToLower(number), "vf"))
		if err != nil || index < 0 {
			return nil, problem.Input(fmt.Sprintf("%q is not a VF's number", number), "write "+pf+"/0 for the first VF")
		}
		if err := port.checkIndex(index); err != nil {
			return nil, err
		}
		return port.SRIOV.VFs[index], nil
	}
	if device := state.Find(name); device != nil {
		return device, nil
	}
	return nil, problem.Input(fmt.Sprintf("this host has no device named %q", name), "give a PCI address, an interface, an RDMA device or PF/INDEX; see `hydra topo`")
}

func (a Attach) choose(state *host.State, domain *vm.Domain) (*topology.Device, error) {
	var device *topology.Device
	var err error
	if strings.EqualFold(a.Device, Nearest) {
		device, err = a.nearestVF(state, domain)
	} else {
		device, err = findFunction(state, a.Device)
	}
	switch {
	case err != nil:
		return nil, err
	case device.Kind == topology.KindNIC && !a.Whole:
		port, err := findPort(state, device.Address)
		if err != nil {
			return nil, problem.WithFix(err, "or give the VM the NIC itself with --whole")
		}
		return a.freeVF(port)
	case a.Whole && device.Kind != topology.KindNIC:
		return nil, problem.Input("--whole is for a NIC's PF, and "+a.Device+" is not one", "leave it out")
	case device.Kind != topology.KindNIC && device.Kind != topology.KindGPU && device.PF == nil:
		return nil, problem.Input(a.Device+" is not a GPU, a NIC or a VF", "hydra attaches only those; a GPU's other functions go with it")
	case device.PF == nil && a.Settings != (vf.Settings{}):
		return nil, problem.Input("a MAC, VLAN or other policy can be set only on a VF", "leave those flags out")
	}
	return device, nil
}

// available ignores what an interrupted attach to the same domain left behind.
func (a Attach) available(state *host.State, functions ...*topology.Device) error {
	ours := func(owner string) bool { return strings.HasPrefix(owner, change.AttachOwner(a.Domain, "")) }
	return cmp.Or(guard.Assignable(state, functions...), guard.Unowned(state, target(functions[0]), ours))
}

func (a Attach) freeVF(port port) (*topology.Device, error) {
	if err := port.checkIndex(0); err != nil {
		return nil, err
	}
	for _, device := range port.SRIOV.VFs {
		if a.available(port.state, device) == nil {
			return device, nil
		}
	}
	if err := guard.VFsIsolated(port.state, port.Device); err != nil {
		return nil, err
	}
	return nil, problem.New(fmt.Sprintf("none of the %d VFs of %s is free", len(port.SRIOV.VFs), port.link.Name), "`hydra vf list "+port.link.Name+"` shows who has them")
}

// nearestVF serves first a GPU that has no NIC as near as it could have.
func (a Attach) nearestVF(state *host.State, domain *vm.Domain) (*topology.Device, error) {
	var gpus, nics []*topology.Device
	for _, function := range domain.Functions {
		if device := state.Topology.Device(function.Address); device != nil && device.Kind == topology.KindGPU {
			gpus = append(gpus, device)
		} else if device != nil && (device.Kind == topology.KindNIC || device.PF != nil) {
			nics = append(nics, device)
		}
	}
	if len(gpus) == 0 {
		return nil, problem.New(domain.Name+" has no GPU for a VF to be near", "attach its GPU first, or name a PF")
	}
	var best *topology.Device
	var bestRank []int
	for _, nic := range state.Topology.NICs() {
		port, err := findPort(state, nic.Address)
		if err != nil || guard.ManagementPath(state, nic) != nil {
			continue
		}
		free, err := a.freeVF(port)
		if err != nil {
			continue
		}
		for _, gpu := range gpus {
			distance := topology.PathBetween(gpu, nic).Distance()
			served := slices.ContainsFunc(nics, func(has *topology.Device) bool { return topology.PathBetween(gpu, has).Distance() <= distance })
			rank := []int{btoi(!state.HasRDMA(nic)), btoi(served), distance}
			if best == nil || slices.Compare(rank, bestRank) < 0 {
				best, bestRank = free, rank
			}
		}
	}
	if best == nil {
		return nil, problem.New("this host has no free VF", "make some with `hydra vf create`; `hydra topo` shows the NIC nearest to each GPU")
	}
	return best, nil
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}

// checkAttached lets a repeated attach succeed, if there is nothing left to do.
func (a Attach) checkAttached(state *host.State, domain *vm.Domain, has vm.Function, device *topology.Device) error {
	fix := fmt.Sprintf("run `hydra vm detach %s %s`, and attach it again", domain.Name, device.Address)
	if (domain.Active && !has.Live) || (!domain.Transient && !has.Persistent) {
		return problem.New(fmt.Sprintf("%s has %s in only one of its live and stored definitions", domain.Name, device.Address), fix)
	}
	if port, _ := state.Network.Port(cmp.Or(device.PF, device).Address); port != nil && device.PF != nil {
		if have := port.VFs[indexOf(device)]; !journal.ValueOf(have).Holds(journal.ValueOf(a.Settings)) {
			return problem.New(fmt.Sprintf("%s has %s already, with other settings", domain.Name, device.Address), fix)
		}
	}
	return nil
}

func (a Attach) check(state *host.State, domain *vm.Domain, functions []*topology.Device) error {
	if err := a.available(state, functions...); err != nil {
		return err
	}
	if sriov := functions[0].SRIOV; sriov != nil && len(sriov.VFs) > 0 {
		name := state.ShortName(functions[0])
		return problem.New(name+" has VFs, so it cannot go to a VM itself", "remove them with `hydra vf delete "+name+"`")
	}
	if domain.Active && domain.State != "running" {
		return problem.New(fmt.Sprintf("%s is %s, so it cannot take a device", domain.Name, domain.State), "resume it or shut it down")
	}
	if free := domain.FreePorts; free != nil && *free < len(functions) {
		return problem.New(fmt.Sprintf("%s has %d free PCIe ports, and this needs %d", domain.Name, *free, len(functions)),
			"shut it down and attach the device then; to hot-plug, add <controller type='pci' model='pcie-root-port'/> to it before it starts")
	}
	return nil
}

func bind(plan *change.Plan, function, name string, device *topology.Device) {
	if !vf.IsVFIO(device.Driver) {
		plan.Steps = append(plan.Steps, steps.BindVFIO(function, name, device.Driver))
	}
}

// planVF keeps the identity that a VF has, unless another is asked for. It
// returns what restoring needs to give the VF its settings again after a reboot.
func (a Attach) planVF(state *host.State, plan *change.Plan, device *topology.Device) (map[string]string, error) {
	port, err := findPort(state, device.PF.Address)
	if err != nil {
		return nil, err
	}
	index := indexOf(device)
	if err := port.checkSettings(map[int]vf.Settings{index: a.Settings}); err != nil {
		return nil, err
	}
	plan.Shared = steps.KeysOfPF(port.Address)
	if !port.link.Up {
		plan.Steps = append(plan.Steps, steps.LinkUp(port.Address, port.link.Name))
	}
	bind(plan, target(device), port.vfName(index), device)
	needed := port.differences(index, a.Settings, identity.For(port.link.InfiniBand, state.ID, a.Domain, target(device)))
	plan.Steps = append(plan.Steps, port.settingsSteps(index, needed)...)
	if !state.HasEntry(persist.PFPath(port.Address)) {
		plan.Notes = append(plan.Notes, fmt.Sprintf("a reboot removes VFs, and %s cannot start without this one; `hydra vf create %s --count %d --persist` keeps them",
			a.Domain, port.link.Name, len(port.SRIOV.VFs)))
	}
	settings, err := json.Marshal(policy.Overlay(a.Settings, needed))
	return map[string]string{memoVF: target(device), memoSettings: string(settings)}, err
}

// The memo of a VF's attach step.
const (
	memoVF       = "vf"
	memoSettings = "settings"
)
