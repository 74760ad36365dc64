// Package problem holds errors that tell a person both what is wrong and what
// to do about it.
package problem

import "errors"

// Problem is a cause with its fix.
type Problem struct {
	Cause string
	Fix   string
	input bool
}

func (p *Problem) Error() string {
	if p.Fix == "" {
		return p.Cause
	}
	return p.Cause + "\n  fix: " + p.Fix
}

// New reports something about the host that stops an operation.
func New(cause, fix string) error { return &Problem{Cause: cause, Fix: fix} }

// Input reports a mistake in what the user typed or saved.
func Input(cause, fix string) error { return &Problem{Cause: cause, Fix: fix, input: true} }

// IsInput says whether the first Problem in err is the user's input.
func IsInput(err error) bool {
	var p *Problem
	return errors.As(err, &p) && p.input
}
