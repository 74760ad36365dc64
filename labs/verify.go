package labs

import (
	"context"
	"fmt"
	"slices"

	"hydra/gpudirect"
	"hydra/internal/problem"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
)

// end is one guest's NIC.
type end struct {
	guest inspected
	nic   record.NIC
}

// Verify measures RDMA between the guests of a running lab. It is held to the
// thresholds and requirements that it was brought up with.
func Verify(ctx context.Context, name string, options gpudirect.Options) (*gpudirect.Report, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	return verify(ctx, name, nil, options)
}

// Verify is the function Verify, held to what the file says now.
func (l *Lab) Verify(ctx context.Context, options gpudirect.Options) (*gpudirect.Report, error) {
	if err := l.requireOneHost(); err != nil {
		return nil, err
	}
	return verify(ctx, l.Name(), l.file, options)
}

func verify(ctx context.Context, name string, file *labfile.Lab, options gpudirect.Options) (*gpudirect.Report, error) {
	found, err := inspect(ctx, name, "run tests in the guests", true)
	if err != nil {
		return nil, err
	}
	defer found.close()
	if len(found.guests) == 0 {
		return nil, problem.New("the lab "+name+" is not up", "bring it up with `hydra up`")
	}
	if options.Thresholds = found.guests[0].Thresholds; file != nil {
		options.Thresholds = file.Thresholds
	}
	pairs := pairUp(found.guests)
	var links []gpudirect.Link
	for _, pair := range pairs {
		links = append(links, found.link(pair[0], pair[1]))
	}
	report, err := gpudirect.Measure(ctx, links, options)
	if err != nil {
		return nil, err
	}
	report.Lab, report.Unmet = name, unproven(found.guests, file, pairs, report.Results)
	return report, nil
}

// unproven names each GPU of a VM that requires GPUDirect, and was not seen to have it.
func unproven(guests []inspected, file *labfile.Lab, pairs [][2]*end, results []gpudirect.Result) (unmet []string) {
	proven := map[string]bool{}
	for i, pair := range pairs {
		if results[i].IsGPUDirect() {
			proven[pair[0].nic.GPU], proven[pair[1].nic.GPU] = true, true
		}
	}
	for _, g := range guests {
		required := g.RequiresGPUDirect
		if file != nil {
			required = slices.ContainsFunc(file.VMs, func(spec *labfile.VM) bool { return spec.Name == g.Name && spec.Require.GPUDirect })
		}
		for _, gpu := range g.GPUs {
			if required && !proven[gpu] {
				unmet = append(unmet, notProven(g.Name, gpu))
			}
		}
	}
	return unmet
}

func notProven(machine, gpu string) string {
	return fmt.Sprintf("%s requires GPUDirect, and it was not proven on the GPU %s", machine, gpu)
}

// pairUp tests every NIC without testing every pair: each writes to the next VM's
// NIC on its network and VLAN, of the same rail if there is one. A GPU's NIC takes
// a peer with a GPU, if need be itself. A NIC with no peer is paired with nil.
func pairUp(guests []inspected) [][2]*end {
	var ends []*end
	for _, g := range guests {
		for _, nic := range g.NICs {
			ends = append(ends, &end{g, nic})
		}
	}
	var pairs [][2]*end
	tested := map[*end]bool{}
	for i, from := range ends {
		reachable := func(to *end) bool {
			return to.guest.Name != from.guest.Name && to.nic.Network == from.nic.Network && to.nic.VLAN == from.nic.VLAN && (to.hasGPU() || !from.hasGPU())
		}
		var to *end
		if at := slices.IndexFunc(ends[i:], func(to *end) bool { return reachable(to) && to.nic.Rail == from.nic.Rail }); at >= 0 {
			to = ends[i+at]
		} else if tested[from] {
			continue
		} else if at := slices.IndexFunc(ends, reachable); at >= 0 {
			to = ends[at]
		} else if from.hasGPU() {
			to = from
		}
		tested[to] = tested[to] || to == nil || to.hasGPU() == from.hasGPU()
		pairs = append(pairs, [2]*end{from, to})
	}
	return pairs
}

func (e *end) hasGPU() bool { return e.nic.GPU != "" && e.nic.Transport == record.Hardware }

const repairFix = "see `hydra status`, and run `hydra up` to repair the lab"

func (i *inspection) link(from, to *end) gpudirect.Link {
	if to == nil {
		return linkBetween(i.guestTerminal(from.guest, from.nic), nil)
	}
	link := linkBetween(i.guestTerminal(from.guest, from.nic), i.guestTerminal(to.guest, to.nic))
	link.Rail = from.nic.Rail
	return link
}
