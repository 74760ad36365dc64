package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/screen"
	"hydra/internal/base/problem"
	"hydra/internal/base/supervise"
	"hydra/internal/base/text"
	"hydra/labs"
	"hydra/vm"
)

const guestNames = "VM is LAB-VM, or the VM's name alone if only one lab has it."

// guestCommand makes cmd find the guest that its first argument names, and call act. All words after that
// argument, flags too, are the command for the guest.
func guestCommand(cmd *cobra.Command, act func(g *labs.Guest, command []string) error) *cobra.Command {
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		found, err := labs.FindGuest(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return act(found, guestWords(args))
	}
	return cmd
}

// guestWords returns the arguments after the VM, without a leading --.
func guestWords(args []string) []string {
	if len(args) > 1 && args[1] == "--" {
		return args[2:]
	}
	return args[min(1, len(args)):]
}

func newVMExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec VM [--] COMMAND...",
		Short: "Run a command as root in a lab's VM",
		Long: "Run a command as root in a lab's VM, through its guest agent or else over ssh.\n\n" + guestNames +
			"\nThe command gets no shell and no input, and its output comes when it ends. Its exit status is hydra's.",
		Example: "  sudo hydra vm exec vm1 hydra topo\n  sudo hydra vm exec train-vm1 -- sh -c 'echo $NCCL_IB_HCA'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(guestWords(args)) == 0 {
				return errors.New("name a VM and a command")
			}
			return nil
		},
	}
	return guestCommand(cmd, func(g *labs.Guest, command []string) error {
		output, err := g.Exec(cmd.Context(), command...)
		if err != nil {
			return err
		}
		relay(cmd.OutOrStdout(), output.Stdout)
		relay(cmd.ErrOrStderr(), output.Stderr)
		if output.Truncated {
			cause := fmt.Sprintf("the command printed more than %d MiB, and the rest is lost", supervise.OutputLimit>>20)
			return problem.New(cause, "use `hydra vm ssh`")
		}
		return exitWith(output.ExitCode)
	})
}

// relay prints a guest's output. For a terminal it removes control characters first.
func relay(w io.Writer, output string) {
	if screen.IsTerminal(w) {
		output = text.Lines(output)
	}
	fmt.Fprint(w, output)
}

func newVMSSHCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh VM [[--] COMMAND...]",
		Short:   "Log in to a lab's VM",
		Long:    "Log in to a lab's VM as its user, with the lab's key.\n\n" + guestNames,
		Example: "  sudo hydra vm ssh vm1\n  sudo hydra vm ssh vm1 'cat > data' < data",
		Args:    cobra.MinimumNArgs(1),
	}
	return guestCommand(cmd, func(g *labs.Guest, command []string) error {
		return g.SSH(cmd.Context(), func(ssh *exec.Cmd) error { return runAttached(cmd, ssh) }, command...)
	})
}

func newVMConsoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "console VM",
		Short:   "Attach to the serial console of a lab's VM",
		Long:    "Attach to the serial console of a lab's VM, through virsh. Ctrl-] leaves it.\n\n" + guestNames,
		Example: "  sudo hydra vm console vm1",
		Args:    cobra.ExactArgs(1),
	}
	return guestCommand(cmd, func(g *labs.Guest, _ []string) error {
		if !screen.IsTerminal(cmd.InOrStdin()) {
			return problem.Input("a console needs a terminal", "read "+vm.ConsoleLog(g.Domain())+" instead")
		}
		virsh := exec.CommandContext(cmd.Context(), "virsh", "console", "--domain", g.Domain())
		if virsh.Err != nil {
			return problem.New("this host has no virsh", "install libvirt-clients")
		}
		return runAttached(cmd, virsh)
	})
}

// runAttached runs a program on hydra's own input and output, and passes on its exit status.
func runAttached(cmd *cobra.Command, program *exec.Cmd) error {
	program.Stdin, program.Stdout, program.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	// SIGTERM, unlike the default SIGKILL, lets the program restore the terminal.
	program.Cancel = func() error { return program.Process.Signal(syscall.SIGTERM) }
	program.WaitDelay = 3 * time.Second
	err := program.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return exitWith(exit.ExitCode())
	}
	return err
}
