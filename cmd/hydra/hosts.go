package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"hydra/internal/remote"
	"hydra/labs"
)

// newAgentCommand returns the hidden command that another hydra starts here over ssh.
func newAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use:    remote.AgentCommand,
		Short:  "Answer a hydra on another machine, on standard input and output",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Writing to a lost connection must not end a rollback.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			return labs.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

func parallelFlag(cmd *cobra.Command) {
	cmd.Flags().Uint("parallel", 32, "how many of a lab's hosts to work on at once")
}

// These say which of a lab's hosts a command needs. They are the values of connect's argument partial.
const (
	everyHost       = false
	hostsThatAnswer = true
)

// connect connects to a lab's hosts, and shows the progress of that.
func connect(cmd *cobra.Command, lab *labs.Lab, partial bool) (*labs.Cluster, error) {
	parallel, _ := cmd.Flags().GetUint("parallel")
	return withProgress(cmd, labs.Options{}, func(options labs.Options) (*labs.Cluster, error) {
		return lab.Connect(cmd.Context(), labs.ConnectOptions{
			Program:  ownProgram,
			Parallel: int(parallel),
			Partial:  partial,
			Progress: options.Progress,
		})
	})
}

// withCluster calls use while it is connected to a lab's hosts.
func withCluster[T any](cmd *cobra.Command, lab *labs.Lab, partial bool, use func(*labs.Cluster) (T, error)) (none T, err error) {
	cluster, err := connect(cmd, lab, partial)
	if err != nil {
		return none, err
	}
	defer cluster.Close()
	return use(cluster)
}

const hostHelp = "do this on another machine, which is anything that ssh takes"

// destination is the --host flag.
type destination struct{ value *string }

func (d destination) String() string { return *d.value }
func (d destination) Type() string   { return "HOST" }

// Set takes the flag's value. It refuses "", so that an unset shell variable cannot select this host.
func (d destination) Set(text string) error {
	if text == "" || strings.HasPrefix(text, "-") {
		return errors.New("name a machine, such as gpu1 or admin@gpu1")
	}
	*d.value = text
	return nil
}

func hostFlag(cmd *cobra.Command) *string {
	host := new(string)
	cmd.Flags().Var(destination{host}, "host", hostHelp)
	return host
}

// withAgent calls use while this program runs on another machine. It tells the user if it has to be copied there.
func withAgent[T any](cmd *cobra.Command, destination string, use func(*remote.Agent) (T, error)) (T, error) {
	announce := func(message string) { cmd.PrintErrln(onHost(destination, message)) }
	return remote.WithAgent(cmd.Context(), ownProgram, destination, announce, use)
}

// typedArgs is the context's key for the command line.
type typedArgs struct{}

// argsOf returns the command line without --host.
func argsOf(ctx context.Context) (args []string) {
	typed, _ := ctx.Value(typedArgs{}).([]string)
	for i := 0; i < len(typed); i++ {
		if typed[i] == "--host" {
			i++
		} else if !strings.HasPrefix(typed[i], "--host=") {
			args = append(args, typed[i])
		}
	}
	return args
}

// forward runs a command line on another machine, and passes on its output and exit status.
func forward(cmd *cobra.Command, destination string, args []string) error {
	exitCode, err := withAgent(cmd, destination, func(agent *remote.Agent) (int, error) {
		stdout, exitCode, err := agent.Hydra(cmd.Context(), cmd.ErrOrStderr(), args...)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(stdout)
		}
		return exitCode, err
	})
	if err != nil {
		return err
	}
	return exitWith(exitCode)
}

// forwardable adds --host to a command, which must read no file of this machine.
func forwardable(cmd *cobra.Command) {
	host, here := hostFlag(cmd), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *host == "" {
			return here(cmd, args)
		}
		if from := cmd.Flag("from"); from != nil && from.Changed {
			return withHelpHint(cmd, errors.New("give --from or --host, not both"))
		}
		return forward(cmd, *host, argsOf(cmd.Context()))
	}
}

// forwardLab runs a lab's command on one of its hosts. It passes the lab's name in place of the given
// argument, which may be a file that the host does not have.
func forwardLab(cmd *cobra.Command, lab *labs.Lab, host, given, name string) error {
	if lab != nil {
		host = lab.Destination(host)
	}
	args := argsOf(cmd.Context())
	if given != name {
		args[slices.Index(args, given)] = name
	}
	return forward(cmd, host, args)
}
