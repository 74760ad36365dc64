package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/internal/change/persist"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// wish is a NIC of the lab file, with the record that placing fills in.
type wish struct {
	*labfile.NIC
	vm      *labfile.VM
	machine *record.Machine
	placed  *record.NIC
	// before is the VM's earlier record, and old is the same NIC in it. Either may be nil.
	before   *record.Machine
	old      *record.NIC
	reasons  map[string]string
	allotted persist.Allotment
}

func (w wish) key() string { return w.machine.Name + "/" + w.placed.Interface }

func (w wish) servesGPU() bool { return w.Rail < len(w.machine.GPUs) }

func (p *planner) wishes() (all []wish) {
	for _, spec := range p.Lab.VMs {
		machine := &record.Machine{
			Lab: p.Lab.Name, Name: spec.Name, CPUs: spec.CPUs, Memory: spec.Memory, PageSize: spec.PageSize, NICs: make([]record.NIC, len(spec.NICs)),
		}
		for i, nic := range spec.NICs {
			machine.NICs[i] = record.NIC{Interface: "rdma" + strconv.Itoa(i), Network: nic.Network.Name, Rail: nic.Rail, MTU: nic.Network.MTU, Mode: nic.Network.Mode}
			w := wish{NIC: nic, vm: spec, machine: machine, placed: &machine.NICs[i], before: p.existing[spec.Name], reasons: p.reasons}
			for n := 0; w.before != nil && n < len(w.before.NICs); n++ {
				if old := &w.before.NICs[n]; old.Network == nic.Network.Name && old.Rail == nic.Rail {
					w.old = old
				}
			}
			w.allotted = p.Allotted[w.key()]
			all = append(all, w)
		}
		p.Machines = append(p.Machines, machine)
	}
	return all
}

// place goes from what is fixed to what is free to choose.
func (p *planner) place() error {
	all := p.wishes()
	each := func(do func(w wish, all []wish) error) func() error {
		return func() error {
			for _, w := range all {
				if err := do(w, all); err != nil {
					return err
				}
			}
			return nil
		}
	}
	for _, stage := range []func() error{
		p.settleGPUs,
		func() error { return p.setAsideWhole(all) },
		each(p.keep),
		each(p.placePinned),
		func() error { return p.pairGPUs(all) },
		each(p.placeNIC),
		func() error { return p.checkHardwareRDMA(all) },
		each(p.identify),
		p.placeNVSwitches,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	assignAddresses(all)
	return nil
}

// keep leaves a NIC where it is, unless the file now asks for something else.
func (p *planner) keep(w wish, all []wish) error {
	if w.old == nil || w.Whole || w.old.Whole {
		return nil
	}
	if w.old.PF == "" {
		if !needsVFs(w.Network, all) {
			w.useVirtio()
		}
		return nil
	}
	pinned, _ := p.Host.FindNIC(w.PF)
	if w.Network.Device == labfile.Virtio || (w.PF != "" && (pinned == nil || pinned.Address != w.old.PF)) {
		return nil
	}
	pf := p.Host.Topology.Device(w.old.PF)
	if pf == nil || pf.Kind != topology.KindNIC || w.old.VF >= p.portOf(pf).capacity {
		return problem.New(fmt.Sprintf("%s has VF %d of %s, which this host no longer offers", w.machine.Name, w.old.VF, w.old.PF), p.startAfresh())
	}
	port := p.portOf(pf)
	if port.whole || !p.stillServes(w, port) {
		return nil
	}
	if !p.isRunning(w.machine) {
		if err := p.stillOurs(port, w); err != nil {
			return err
		}
	}
	p.take(w, port, w.old.VF)
	w.because("the VM has this VF of %s already", port.name)
	return nil
}

func (p *planner) stillServes(w wish, port *port) bool {
	if !w.servesGPU() {
		return true
	}
	gpu := w.machine.GPUs[w.Rail]
	return gpu != labfile.AnyGPU && gpu == w.old.GPU && w.vm.Require.Unmet(p.Host.Topology.Device(gpu), p.asOffered(port)) == ""
}

// stillOurs checks a stopped VM's VF, which anyone may have taken since a reboot.
func (p *planner) stillOurs(port *port, w wish) error {
	if w.old.VF >= len(port.vfs) {
		return cmp.Or(p.unavailable(port), p.unsafe(port))
	}
	return guard.Free(p.Host, port.vfs[w.old.VF])
}

func (w wish) useVirtio() {
	w.placed.Transport = record.SoftRoCEVirtio
	if w.Network.Device == labfile.Virtio {
		w.because("the lab file asks for virtio")
	} else {
		w.because("the network began without a usable SR-IOV NIC")
	}
}

func (p *planner) take(w wish, port *port, index int) {
	port.taken[index], port.named = true, port.named || w.PF != ""
	w.placed.PF, w.placed.VF, w.placed.Transport = port.Address, index, port.transport()
}

// takeFrom needs a port that has room.
func (p *planner) takeFrom(w wish, port *port) {
	if w.Whole {
		w.placed.PF, w.placed.PFName, w.placed.Whole, w.placed.Transport = port.Address, w.PF, true, port.transport()
	} else {
		p.take(w, port, p.freeVFs(port)[0])
	}
	if w.PF != "" {
		w.because("the lab file names %s", w.PF)
	}
}

// placePinned comes before the GPUs, which could use up the port.
func (p *planner) placePinned(w wish, all []wish) error {
	if w.PF == "" || w.servesGPU() {
		return nil
	}
	return p.placeNIC(w, all)
}

// placeNIC is for a NIC that serves no GPU.
func (p *planner) placeNIC(w wish, all []wish) error {
	if w.placed.Transport != "" {
		return nil
	}
	candidates, err := p.candidates(w, all)
	if err != nil {
		return err
	}
	if len(candidates) == 0 {
		w.useVirtio()
		return nil
	}
	if err := guard.IOMMU(p.Host); err != nil {
		return problem.WithFix(err, "or do without VFs: `device: virtio` on the network gives SoftRoCE")
	}
	slices.SortStableFunc(candidates, func(a, b *port) int { return slices.Compare(w.rank(a, all), w.rank(b, all)) })
	for _, port := range candidates {
		if !w.Whole && len(p.freeVFs(port)) == 0 {
			continue
		}
		if w.rank(port, all)[0] == 0 {
			w.because("its peers are on %s too", port.name)
		} else {
			w.because("%s is the first with a free VF among the best kind of NIC, live links first", port.name)
		}
		p.takeFrom(w, port)
		return nil
	}
	return tooFewVFs([]wish{w}, candidates)
}

func (w wish) rank(port *port, all []wish) []int {
	withoutPeer, down, sameVM := 1, 1, 0
	for _, other := range all {
		// VFs of one port reach each other whatever the cabling.
		if other.placed.PF == port.Address && other.Network == w.Network && other.Rail == w.Rail {
			withoutPeer = 0
		}
		if other.placed.PF == port.Address && other.machine == w.machine {
			sameVM++
		}
	}
	if port.isLive() {
		down = 0
	}
	return []int{withoutPeer, down, sameVM}
}

func tooFewVFs(unserved []wish, ports []*port) error {
	var counts []string
	fix := "use fewer NICs or VMs, raise the card's VF limit in its firmware, or use `device: virtio`"
	for _, port := range ports {
		counts = append(counts, fmt.Sprintf("%s has %d, of which this lab can have %d", port.name, port.capacity, len(port.taken)))
		if port.SRIOV != nil && port.SRIOV.TotalVFs != nil && port.capacity < *port.SRIOV.TotalVFs {
			fix = fmt.Sprintf("make more while none is in use: `hydra vf create %s --count %d`", port.name, *port.SRIOV.TotalVFs)
		}
	}
	who := unserved[0].machine.Name + " on the network " + unserved[0].Network.Name
	if len(unserved) > 1 {
		who += fmt.Sprintf(" and for %d more NICs", len(unserved)-1)
	}
	return problem.New(fmt.Sprintf("too few VFs for %s: %s", who, strings.Join(counts, "; ")), fix)
}
