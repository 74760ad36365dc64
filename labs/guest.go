package labs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/planner"
	"hydra/labs/internal/record"
	"hydra/vm"
	"hydra/vm/guest"
)

// Guest is a running VM of a lab.
type Guest struct{ machine *record.Machine }

// FindGuest takes LAB-VM, LAB/VM, or a VM's name alone if only one lab has it.
func FindGuest(ctx context.Context, name string) (*Guest, error) {
	if err := host.RequireRoot("reach a guest"); err != nil {
		return nil, err
	}
	conn, err := vm.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	inventory, err := conn.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	machines, err := record.All(inventory)
	if err != nil {
		return nil, err
	}
	machine, err := findMachine(machines, name)
	if err != nil {
		return nil, err
	}
	if domain := inventory.Domain(machine.Domain()); domain.State != "running" {
		return nil, problem.New(domain.Name+" is "+domain.State, repairFix)
	}
	return &Guest{machine}, nil
}

func findMachine(machines []*record.Machine, name string) (*record.Machine, error) {
	var all, namesakes []string
	for _, machine := range machines {
		if machine.Domain() == strings.Replace(name, "/", "-", 1) {
			return machine, nil
		}
		if all = append(all, machine.Domain()); machine.Name == name {
			namesakes = append(namesakes, machine.Domain())
		}
	}
	switch {
	case len(namesakes) == 1:
		return machines[slices.Index(all, namesakes[0])], nil
	case len(namesakes) > 1:
		return nil, problem.Input("several labs have a VM named "+name, "name one of "+strings.Join(namesakes, ", "))
	case len(all) == 0:
		return nil, problem.Input(fmt.Sprintf("no lab has a VM named %q", name), "bring a lab up first")
	}
	return nil, problem.Input(fmt.Sprintf("no lab has a VM named %q", name), "name one of "+strings.Join(all, ", "))
}

// Domain is its name in libvirt.
func (g *Guest) Domain() string { return g.machine.Domain() }

// withEnvironment gives a command what a login would get, which the agent does not.
const withEnvironment = `set -a; [ ! -e /run/hydra/environment ] || . /run/hydra/environment; set +a
PATH=/usr/local/sbin:/usr/local/bin:$PATH; ulimit -l unlimited 2>/dev/null; exec "$@"`

// Exec runs a command as root, without a shell or input, through the guest's
// agent or else over ssh. If ctx ends first, the command is terminated.
func (g *Guest) Exec(ctx context.Context, command ...string) (vm.Output, error) {
	conn, err := vm.Connect(ctx)
	if err != nil {
		return vm.Output{}, err
	}
	defer conn.Close()
	shell := shellOf(conn, g.machine)
	defer shell.Close()
	output, err := shell.Exec(ctx, append([]string{"sh", "-c", withEnvironment, "sh"}, command...)...)
	if errors.Is(err, guest.ErrUnreachable) {
		return output, problem.New(g.Domain()+": "+err.Error(), "wait for it to boot, or look at `hydra vm console "+g.Domain()+"`")
	}
	return output, err
}

// SSH hands run the system's ssh, set to log in as the lab's user with the lab's
// key and to accept only this guest's host key.
func (g *Guest) SSH(ctx context.Context, run func(*exec.Cmd) error, command ...string) error {
	login := loginOf(g.machine)
	if login == nil {
		return problem.New("the lab "+g.machine.Lab+" has no management network", "remove `management: off`, or use `hydra vm exec`")
	}
	return login.OpenSSH(ctx, run, command)
}

func loginOf(machine *record.Machine) *guest.Login {
	if machine.Management == nil {
		return nil
	}
	return &guest.Login{
		From: machine.Management.Gateway(), To: netip.AddrPortFrom(machine.Management.Address.Addr(), 22),
		User: machine.User, Hostname: machine.Hostname(), KeyFile: steps.KeyPath(planner.PoolName(machine.Lab)),
	}
}

func shellOf(conn *vm.Conn, machine *record.Machine) *guest.Shell {
	return guest.Reach(conn, machine.Domain(), loginOf(machine))
}
