package labs

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"

	"hydra/gpudirect"
	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/internal/host"
	"hydra/internal/host/rails"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/vm"
	"hydra/vm/guest"
)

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
	hangUp func()
	state  *host.State
	guests []inspected
}

func inspect(ctx context.Context, name, purpose string, needsLibvirt bool) (*inspection, error) {
	if err := host.RequireRoot(purpose); err != nil {
		return nil, err
	}
	conn, hangUp, err := connectLibvirt(ctx, name, needsLibvirt)
	if err != nil {
		return nil, err
	}
	found := &inspection{conn: conn, hangUp: hangUp}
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
	i.hangUp()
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

// guestHydra is where the seed puts it.
const guestHydra = "/usr/local/bin/hydra"

func (g inspected) run(ctx context.Context, command ...string) (string, int, error) {
	output, err := g.shell.Exec(ctx, command...)
	return text.Lines(output.Stdout + output.Stderr), output.ExitCode, err
}

// testEndpoint is one NIC of a guest or a host, as a test needs it.
type testEndpoint struct {
	Endpoint gpudirect.Endpoint
	NIC      record.NIC
	// Domain is empty for the host's own.
	Domain string
	// Trouble says why it cannot be used.
	Trouble string
	// Required has the GPUs of its VM, if that requires GPUDirect.
	Required []string

	// host is set by the Cluster that it was sent to.
	host string
}

// guestTerminals holds a guest to the file, if there is one, and otherwise to its record.
func (i *inspection) guestTerminals(g inspected, file *labfile.Lab) (terminals []*testEndpoint) {
	required := g.RequiresGPUDirect
	if file != nil {
		required = slices.ContainsFunc(file.VMs, func(spec *labfile.VM) bool { return spec.Name == g.Name && spec.Require.GPUDirect })
	}
	for _, nic := range g.NICs {
		t := i.guestTerminal(g, nic)
		if terminals = append(terminals, t); required {
			t.Required = g.GPUs
		}
	}
	return terminals
}

func (i *inspection) guestTerminal(g inspected, nic record.NIC) *testEndpoint {
	port, trouble := g.port(nic)
	t := &testEndpoint{NIC: nic, Domain: g.Domain(), Trouble: trouble, Endpoint: gpudirect.Endpoint{
		Name: g.Name, Address: nic.Address.Addr(), Device: port.Device, GIDIndex: port.GIDIndex, GPU: nic.GuestGPU, Port: nic.PF, Hydra: guestHydra, Run: g.run,
		// What the guest has counts, not only what was planned for it.
		Hardware: nic.Transport == record.Hardware && !port.Software,
	}}
	if pf := i.state.Topology.Device(nic.PF); pf != nil {
		t.Endpoint.Card = rails.Card(pf)
		t.Endpoint.NICGbps, t.Endpoint.GPUGbps = rails.Ceilings(pf, i.state.Topology.Device(nic.GPU))
	}
	return t
}

func (i *inspection) hostTerminal(name string, nic record.NIC) *testEndpoint {
	program, _ := os.Executable()
	rail, err := rails.At(i.state, gpudirect.Endpoint{Name: name, Hydra: program}, nic.Address.Addr())
	t := &testEndpoint{NIC: nic, Endpoint: rail.Endpoint}
	if t.NIC.GPU = rail.GPU; err != nil {
		t.Trouble = problem.Cause(err)
	}
	if pf := i.state.Topology.Device(nic.PF); pf != nil {
		t.Endpoint.Card = rails.Card(pf)
	}
	return t
}
