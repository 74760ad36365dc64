package remote

import (
	"context"
	"fmt"
)

// CopyMessage tells the user that the program is being copied to a host.
const CopyMessage = "copy hydra to " + ProgramDir

// WithAgent starts the hydra at programPath on the host that destination names, and calls use while it runs.
// If the host lacks the program, WithAgent first passes CopyMessage to announce and copies it there.
func WithAgent[T any](
	ctx context.Context, programPath, destination string, announce func(message string), use func(*Agent) (T, error),
) (none T, err error) {
	program, err := ReadProgram(programPath)
	if err != nil {
		return none, err
	}
	host, err := Reach(destination)
	if err != nil {
		return none, err
	}
	defer host.Close()
	survey, err := host.Survey(ctx, program)
	if err != nil {
		return none, fmt.Errorf("%s: %w", destination, err)
	}
	if survey.LacksProgram() {
		announce(CopyMessage)
	}
	agent, err := survey.Start(ctx)
	if err != nil {
		return none, fmt.Errorf("%s: %w", destination, err)
	}
	defer agent.Close()
	return use(agent)
}
