package labs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"hydra/internal/change"
	"hydra/internal/guest"
	"hydra/internal/host"
	"hydra/internal/journal"
	"hydra/internal/problem"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// Report is the state of labs on this host.
type Report struct {
	Schema int         `json:"schema"`
	Labs   []LabStatus `json:"labs"`
}

// LabStatus is the state of one lab.
type LabStatus struct {
	Name string `json:"name"`
	// State is up (every guest has its RDMA), down (it has no domain) or degraded.
	State string     `json:"state"`
	VMs   []VMStatus `json:"vms"`
	// Drift is what Up would change or refuse; nil unless the lab's file was given.
	Drift []string `json:"drift"`
}

// VMStatus is the state of one guest.
type VMStatus struct {
	Name   string `json:"name"`
	Domain string `json:"domain"`
	// State is libvirt's: running, paused, shut off and so on.
	State string `json:"state"`
	// Management is its address for ssh, or empty.
	Management string      `json:"management"`
	NICs       []NICStatus `json:"nics"`
}

// NICStatus is a NIC as it was placed, and as its guest sees it.
type NICStatus struct {
	Placement
	// RDMADevice is the guest's device with this NIC's address, or empty.
	RDMADevice string `json:"rdma_device"`
	Ready      bool   `json:"ready"`
	// Problem says why it is not ready.
	Problem string `json:"problem,omitempty"`
}

// inspected is a lab's VM with what it says about itself, or why it says nothing.
type inspected struct {
	*record.Machine
	state string
	shell *guest.Shell
	view  *guest.Report
	err   error
}

// port returns the RDMA device behind a NIC, or why it cannot be used.
func (g inspected) port(nic record.NIC) (guest.RDMAPort, string) {
	if g.err != nil {
		return guest.RDMAPort{}, problem.Cause(g.err)
	}
	port, found := g.view.Port(nic.Guest())
	switch {
	case !found:
		return port, cmp.Or(g.view.Failure, "no RDMA device has the address "+nic.Address.Addr().String())
	case !port.Active:
		return port, "the port of " + port.Device + " is not active"
	}
	return port, ""
}

// inspection is a connection and the guests of one lab, or of all.
type inspection struct {
	conn   *vm.Conn
	state  *host.State
	guests []inspected
}

func inspect(ctx context.Context, name, purpose string) (*inspection, error) {
	if err := host.RequireRoot(purpose); err != nil {
		return nil, err
	}
	conn, err := vm.Connect(ctx)
	if err != nil {
		return nil, err
	}
	found := &inspection{conn: conn}
	if err := found.load(ctx, name); err != nil {
		found.close()
		return nil, err
	}
	return found, nil
}

func (i *inspection) close() {
	for _, g := range i.guests {
		g.shell.Close()
	}
	i.conn.Close()
}

func (i *inspection) load(ctx context.Context, name string) (err error) {
	if i.state, err = host.ObserveWith(ctx, i.conn); err != nil {
		return err
	}
	machines, err := record.All(i.state.Libvirt)
	if err != nil {
		return err
	}
	machines = slices.DeleteFunc(machines, func(m *record.Machine) bool { return name != "" && m.Lab != name })
	// Shorter names first puts vm2 before vm10.
	slices.SortStableFunc(machines, func(a, b *record.Machine) int { return len(a.Name) - len(b.Name) })
	i.guests = make([]inspected, len(machines))
	var asking sync.WaitGroup
	for n, machine := range machines {
		g := &i.guests[n]
		*g = inspected{Machine: machine, state: i.state.Libvirt.Domain(machine.Domain()).State, shell: shellOf(i.conn, machine)}
		if g.state != "running" {
			g.err = problem.New("the VM is "+g.state, "")
			continue
		}
		asking.Go(func() { g.view, g.err = g.shell.Inspect(ctx) })
	}
	asking.Wait()
	return ctx.Err()
}

// Status reports on the lab of that name, or on every lab if name is empty.
func Status(ctx context.Context, name string) (*Report, error) {
	found, err := inspect(ctx, name, "ask the guests for their state")
	if err != nil {
		return nil, err
	}
	defer found.close()
	return found.report(name)
}

// Status is the function Status, with what differs from the lab's file.
func (l *Lab) Status(ctx context.Context) (*Report, error) {
	found, err := inspect(ctx, l.Name(), "ask the guests for their state")
	if err != nil {
		return nil, err
	}
	defer found.close()
	status := found.statusOf(l.Name())
	status.Drift = []string{}
	if status.State != stateDown {
		_, plan, err := l.planHere(ctx, found.conn, Options{})
		if err != nil {
			status.Drift = append(status.Drift, problem.Cause(err))
		} else {
			for _, step := range l.describe(found.state, plan).Steps {
				status.Drift = append(status.Drift, "up would "+step.Summary)
			}
		}
	}
	if len(status.Drift) > 0 {
		status.State = stateDegraded
	}
	return &Report{Schema: schema, Labs: []LabStatus{status}}, nil
}

const (
	stateUp       = "up"
	stateDown     = "down"
	stateDegraded = "degraded"
)

func (i *inspection) report(name string) (*Report, error) {
	entries, err := journal.Read(journal.Dir)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, g := range i.guests {
		names[g.Lab] = true
	}
	for _, lab := range change.Owners(entries, change.LabOwner("")) {
		if name == "" || lab == name {
			names[lab] = true
		}
	}
	if name != "" && !names[name] {
		return nil, problem.Input("there is no lab or lab file named "+name, "`hydra status` lists the labs on this host")
	}
	report := &Report{Schema: schema, Labs: []LabStatus{}}
	for _, lab := range slices.Sorted(maps.Keys(names)) {
		report.Labs = append(report.Labs, i.statusOf(lab))
	}
	return report, nil
}

func (i *inspection) statusOf(lab string) LabStatus {
	status := LabStatus{Name: lab, State: stateUp, VMs: []VMStatus{}}
	for _, g := range i.guests {
		if g.Lab != lab {
			continue
		}
		machine := VMStatus{Name: g.Name, Domain: g.Domain(), State: g.state}
		if g.Management != nil {
			machine.Management = g.Management.Address.Addr().String()
		}
		for _, nic := range g.NICs {
			port, trouble := g.port(nic)
			if trouble = cmp.Or(driftOf(i.state, g.Machine, nic), trouble); trouble != "" {
				status.State = stateDegraded
			}
			machine.NICs = append(machine.NICs,
				NICStatus{Placement: placementOf(i.state.Topology, g.Machine, nic), RDMADevice: port.Device, Ready: trouble == "", Problem: trouble})
		}
		status.VMs = append(status.VMs, machine)
	}
	if len(status.VMs) == 0 {
		status.State = stateDown
	}
	return status
}
