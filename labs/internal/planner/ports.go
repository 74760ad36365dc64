package planner

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// port is a PF as a source of VFs.
type port struct {
	*topology.Device
	name             string
	facts            *host.Port      // nil if unknown
	link             *host.Interface // nil if unknown
	rdma, infiniBand bool
	// named is true if the lab file asks for this port.
	named bool
	// whole is true if the PF itself goes to a guest.
	whole bool
	// vfs are the VFs that exist, and capacity is how many can be had.
	vfs      []*topology.Device
	capacity int
	// taken holds the VFs that this lab has; reserved, those of other labs.
	taken, reserved map[int]bool
	// obtainable holds the VFs that nobody else has; nil until freeVFs is called.
	obtainable []int
}

func (p *planner) portOf(pf *topology.Device) *port {
	if known := p.ports[pf.Address]; known != nil {
		return known
	}
	port := &port{
		Device: pf, name: p.Host.ShortName(pf), infiniBand: p.Host.IsInfiniBand(pf),
		taken: map[int]bool{}, reserved: map[int]bool{},
	}
	port.facts, port.link = p.Host.Network.Port(pf.Address)
	port.rdma = p.Host.HasRDMA(pf)
	switch {
	case pf.SRIOV != nil && len(pf.SRIOV.VFs) > 0:
		// The count can change only by destroying these.
		port.vfs, port.capacity = pf.SRIOV.VFs, len(pf.SRIOV.VFs)
	case pf.SRIOV != nil && pf.SRIOV.TotalVFs != nil:
		port.capacity = *pf.SRIOV.TotalVFs
	case pf.SRIOV != nil || p.lacks(topology.FactSRIOV):
		port.capacity = math.MaxInt16
	}
	for _, machine := range p.others {
		for _, nic := range machine.NICs {
			if nic.PF == pf.Address {
				port.reserved[nic.VF] = true
			}
		}
	}
	p.ports[pf.Address] = port
	return port
}

func (p *port) transport() string {
	if p.rdma {
		return record.Hardware
	}
	return record.SoftRoCEVF
}

// fabric ranks kinds of port, best first. A network stays on one kind, since
// guests on different kinds could not reach each other at speed, or at all.
func (p *port) fabric() int {
	switch {
	case p.infiniBand:
		return 0
	case p.rdma:
		return 1
	}
	return 2
}

func (p *port) isLive() bool { return p.link != nil && p.link.Carrier }

// mayHaveRDMA gives a capture without RDMA devices the benefit of the doubt.
func (p *planner) mayHaveRDMA(port *port) bool { return port.rdma || p.lacks(topology.FactInterfaces) }

// isUnplugged can tell on Ethernet only while the interface is up, and only
// without VFs, whose links may be forced up.
func (p *port) isUnplugged() bool {
	if p.infiniBand && len(p.RDMA) > 0 && len(p.RDMA[0].Ports) > 0 {
		return p.RDMA[0].Ports[0].State == "DOWN"
	}
	return p.link != nil && p.link.Up && !p.link.Carrier && len(p.vfs) == 0
}

func (p *port) vfName(index int) string { return fmt.Sprintf("VF %d of %s", index, p.name) }

// vfAddress is empty if the VF does not exist and its place is unknown.
func (p *port) vfAddress(index int) string {
	if index < len(p.vfs) {
		return p.vfs[index].Address
	}
	if p.facts == nil {
		return ""
	}
	return p.facts.VFAddress(p.Address, index)
}

// unavailable says why the host has no VFs to offer on a port. A lab that did
// not ask for this port does without it.
func (p *planner) unavailable(port *port) error {
	switch {
	case port.whole:
		return problem.Input(port.name+" goes to a VM whole, so it has no VFs to give", "use another PF for the VFs")
	case port.capacity == 0:
		return guard.NoSRIOV(p.Host, port.Device)
	case p.Host.Network != nil && port.link == nil:
		return guard.NoInterface(port.Device)
	}
	return guard.Unclaimed(p.Host, port.Address)
}

// unwise says why a port is not chosen unless the lab names it.
func (p *planner) unwise(port *port) error {
	if port.isUnplugged() {
		return problem.New(port.name+" has no link", "connect it, or name it with `pf:` to use it anyway")
	}
	return guard.ManagementPath(p.Host, port.Device)
}

// unsafe says why VFs of a port cannot go to guests.
func (p *planner) unsafe(port *port) error {
	if port.SRIOV == nil {
		return nil
	}
	if err := guard.VFsIsolated(p.Host, port.Device); err != nil || len(port.vfs) > 0 {
		return err
	}
	// Making VFs resets some cards.
	if err := guard.ManagementPath(p.Host, port.Device); err != nil {
		return err
	}
	for index := range min(port.capacity, 256) {
		for _, domain := range guard.Domains(p.Host, port.vfAddress(index)) {
			if domain.Label == nil {
				return problem.New(fmt.Sprintf("the VM %s expects %s, which does not exist now", domain.Name, port.vfName(index)),
					"create the VFs that it needs, and some more, with `hydra vf create`; a lab then takes only free ones")
			}
		}
	}
	return nil
}

// freeVFs returns the VFs that nobody has, lowest first.
func (p *planner) freeVFs(port *port) []int {
	const plenty = 1024
	if port.obtainable == nil {
		port.obtainable = []int{}
		for index := range min(port.capacity, plenty) {
			if !port.reserved[index] && p.unowned(steps.VFTarget(port.Address, index)) == nil &&
				(index >= len(port.vfs) || guard.Assignable(p.Host, port.vfs[index]) == nil) {
				port.obtainable = append(port.obtainable, index)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(port.obtainable), func(index int) bool { return port.taken[index] })
}

func (p *planner) unowned(function string) error {
	return guard.Unowned(p.Host, function, func(owner string) bool { return owner == change.LabOwner(p.Lab.Name) })
}

// choices are the ports that a lab may choose by itself. With none, err says
// what must be mended; if it is nil too, the host simply has none.
type choices struct {
	usable     []*port
	passedOver []string
	err        error
}

func (p *planner) usablePorts() *choices {
	if p.choices != nil {
		return p.choices
	}
	c := &choices{}
	for _, nic := range p.Host.Topology.NICs() {
		port := p.portOf(nic)
		if port.whole || (port.capacity == 0 && !port.rdma) {
			continue
		}
		reason := cmp.Or(p.unavailable(port), p.unwise(port))
		if reason == nil {
			reason = p.unsafe(port)
			c.err = errors.Join(c.err, reason)
		}
		if reason == nil {
			c.usable = append(c.usable, port)
		} else {
			c.passedOver = append(c.passedOver, problem.Cause(reason))
		}
	}
	if len(c.usable) > 0 {
		c.err = nil
	}
	p.choices = c
	return c
}
