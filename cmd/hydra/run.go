package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"hydra/internal/base/problem"
)

const (
	exitFailed   = 1
	exitBadInput = 2
)

// ownProgram is this binary, even if its file has been replaced since it started.
const ownProgram = "/proc/self/exe"

// exitStatus is an error that only sets hydra's exit status. What went wrong has been printed already.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitStatus(status)
}

// run runs one command line, and returns the exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(context.WithValue(ctx, typedArgs{}, args))
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if errors.Is(err, context.Canceled) && !strings.Contains(err.Error(), "\n") {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(stderr, "hydra:", err)
	if problem.IsInput(err) {
		return exitBadInput
	}
	return exitFailed
}
