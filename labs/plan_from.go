package labs

import (
	"io"

	"hydra/internal/capture"
	"hydra/labs/internal/planner"
)

// PlanFrom places the lab on a captured machine, and asks this one nothing.
// source is what `hydra plan --from` takes, and "-" reads stdin. Whatever the
// capture lacks, images always among it, is listed in Plan.Unchecked.
func (l *Lab) PlanFrom(source string, stdin io.Reader) (*Plan, error) {
	opened, err := capture.Open(source, stdin)
	if err != nil {
		return nil, err
	}
	state, err := opened.State()
	if err != nil {
		return nil, err
	}
	plan, err := planner.Make(planner.Input{Lab: l.file, Host: state})
	if err != nil {
		return nil, err
	}
	return l.describe(state, plan), nil
}
