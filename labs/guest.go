package labs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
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

// FindGuest returns a running VM of a lab on this host. name is LAB-VM, LAB/VM, or the VM's name alone if only one
// lab has it.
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

// findMachine returns the VM that name means, as FindGuest describes.
func findMachine(machines []*record.Machine, name string) (*record.Machine, error) {
	var domains, matches []string
	var match *record.Machine
	for _, machine := range machines {
		if machine.Domain() == strings.Replace(name, "/", "-", 1) {
			return machine, nil
		}
		domains = append(domains, machine.Domain())
		if machine.Name == name {
			match = machine
			matches = append(matches, machine.Domain())
		}
	}
	switch {
	case len(matches) == 1:
		return match, nil
	case len(matches) > 1:
		return nil, problem.Input("several labs have a VM named "+name, "name one of "+strings.Join(matches, ", "))
	case len(domains) == 0:
		return nil, problem.Input(fmt.Sprintf("no lab has a VM named %q", name), "bring a lab up first")
	}
	return nil, problem.Input(fmt.Sprintf("no lab has a VM named %q", name), "name one of "+strings.Join(domains, ", "))
}

// Domain returns the VM's name in libvirt.
func (g *Guest) Domain() string { return g.machine.Domain() }

// withEnvironment is a script that runs its arguments with the variables and limits of a login, which the guest
// agent does not set.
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

// SSH prepares the system's ssh command and passes it to run. The command logs in as the lab's user with the lab's
// key, and accepts only this guest's host key.
func (g *Guest) SSH(ctx context.Context, run func(*exec.Cmd) error, command ...string) error {
	login := loginOf(g.machine)
	if login == nil {
		return problem.New("the lab "+g.machine.Lab+" has no management network", "remove `management: off`, or use `hydra vm exec`")
	}
	return login.OpenSSH(ctx, run, command)
}

// loginOf returns how to reach a VM over ssh, or nil if its lab has no management network.
func loginOf(machine *record.Machine) *guest.Login {
	if machine.Management == nil {
		return nil
	}
	return &guest.Login{
		From:     machine.Management.Gateway(),
		To:       netip.AddrPortFrom(machine.Management.Address.Addr(), 22),
		User:     machine.User,
		Hostname: machine.Hostname(),
		KeyFile:  steps.KeyPath(planner.PoolName(machine.Lab)),
	}
}

func shellOf(conn *vm.Conn, machine *record.Machine) *guest.Shell {
	return guest.Reach(conn, machine.Domain(), loginOf(machine))
}
