package labs

import (
	"context"
	"fmt"
	"slices"

	"hydra/gpudirect"
	"hydra/internal/problem"
	"hydra/labs/internal/record"
)

// Verification is what was measured in a lab.
type Verification struct {
	Schema  int           `json:"schema"`
	Lab     string        `json:"lab"`
	Results []Measurement `json:"results"`
}

// Measurement is RDMA from one guest's NIC to another's.
type Measurement struct {
	From string `json:"from"`
	// To is empty for a NIC that has no peer.
	To      string `json:"to"`
	Network string `json:"network"`
	// Rail counts a VM's NICs on the network, from 0.
	Rail      int       `json:"rail"`
	Transport Transport `json:"transport"`
	gpudirect.Result
}

// Failed says whether any measurement failed. One that was not made has not.
func (v *Verification) Failed() bool {
	return slices.ContainsFunc(v.Results, func(m Measurement) bool { return m.Verdict == gpudirect.Failed })
}

// end is one guest's NIC.
type end struct {
	guest inspected
	nic   record.NIC
}

// Verify measures RDMA between the guests of a running lab, one pair at a time.
// Of the options it uses Progress.
func Verify(ctx context.Context, name string, options Options) (*Verification, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	found, err := inspect(ctx, name, "run tests in the guests")
	if err != nil {
		return nil, err
	}
	defer found.close()
	if len(found.guests) == 0 {
		return nil, problem.New("the lab "+name+" is not up", "bring it up with `hydra up`")
	}
	verification := &Verification{Schema: schema, Lab: name}
	for _, pair := range pairUp(found.guests) {
		from, to := pair[0], pair[1]
		measurement := Measurement{From: from.guest.Name, Network: from.nic.Network, Rail: from.nic.Rail, Transport: Transport(from.nic.Transport)}
		if to == nil {
			measurement.Result = from.alone()
		} else {
			measurement.To = to.guest.Name
			options.report(Event{Message: fmt.Sprintf("measuring %s to %s on %s", from.guest.Name, to.guest.Name, from.nic.Network)})
			measurement.Result = measure(ctx, from, to)
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		verification.Results = append(verification.Results, measurement)
	}
	return verification, nil
}

// pairUp tests every NIC without testing every pair: each writes to the next
// VM's NIC on its network and VLAN, of the same rail if there is one. A NIC with
// no such peer is paired with nil.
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
			return to.guest.Name != from.guest.Name && to.nic.Network == from.nic.Network && to.nic.VLAN == from.nic.VLAN
		}
		var to *end
		if at := slices.IndexFunc(ends[i:], func(to *end) bool { return reachable(to) && to.nic.Rail == from.nic.Rail }); at >= 0 {
			to = ends[i+at]
		} else if tested[from] {
			continue
		} else if at := slices.IndexFunc(ends, reachable); at >= 0 {
			to = ends[at]
		}
		tested[to] = true
		pairs = append(pairs, [2]*end{from, to})
	}
	return pairs
}

const repairFix = "see `hydra status`, and run `hydra up` to repair the lab"

func (e *end) alone() gpudirect.Result {
	if _, trouble := e.guest.port(e.nic); trouble != "" {
		return gpudirect.Unmeasured(gpudirect.Failed, e.guest.Name+": "+trouble, repairFix)
	}
	return gpudirect.Unmeasured(gpudirect.NotMeasured, "no other VM is on this network and VLAN", "add one to have something to measure against")
}

func measure(ctx context.Context, from, to *end) gpudirect.Result {
	var endpoints []gpudirect.Endpoint
	for _, side := range []*end{to, from} {
		port, trouble := side.guest.port(side.nic)
		if trouble != "" {
			return gpudirect.Unmeasured(gpudirect.Failed, side.guest.Name+": "+trouble, repairFix)
		}
		endpoints = append(endpoints, gpudirect.Endpoint{
			Name: side.guest.Name, Address: side.nic.Address.Addr(), Device: port.Device, GIDIndex: port.GIDIndex,
			// What the guest has counts, not only what was planned for it.
			Hardware: side.nic.Transport == record.Hardware && !port.Software,
			Run: func(ctx context.Context, command ...string) (string, int, error) {
				output, err := side.guest.shell.Exec(ctx, command...)
				return output.Stdout + output.Stderr, output.ExitCode, err
			},
		})
	}
	return gpudirect.Measure(ctx, endpoints[0], endpoints[1])
}
