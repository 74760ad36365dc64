// Package problem holds errors that tell a person both what is wrong and what
// to do about it.
package problem

import "errors"

// Problem is an error that has a cause and, usually, a fix to suggest.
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

// New returns an error for something about the host that stops an operation.
func New(cause, fix string) error { return &Problem{Cause: cause, Fix: fix} }

// Input returns an error for a mistake in what the user typed or saved.
func Input(cause, fix string) error { return &Problem{Cause: cause, Fix: fix, input: true} }

// IsInput says whether the first Problem in err was made by Input.
func IsInput(err error) bool {
	var p *Problem
	return errors.As(err, &p) && p.input
}

// Cause returns err's message without a fix, for use within a sentence.
func Cause(err error) string {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p.Cause
	}
	return err.Error()
}

// WithFix adds a further fix to a Problem. It returns any other error unchanged.
func WithFix(err error, fix string) error {
	p, ok := errors.AsType[*Problem](err)
	if !ok {
		return err
	}
	return &Problem{Cause: p.Cause, Fix: p.Fix + "; " + fix, input: p.input}
}
