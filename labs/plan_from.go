package labs

import (
	"io"
	"io/fs"

	"hydra/internal/capture"
	"hydra/internal/doctor"
	"hydra/internal/host"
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
	return l.planOn(state, opened.Files)
}

func captured(source string, stdin io.Reader) (*host.State, error) {
	opened, err := capture.Open(source, stdin)
	if err != nil {
		return nil, err
	}
	return opened.State()
}

// planOn reads no file that the lab names, since those are on the other machine.
func (l *Lab) planOn(state *host.State, files fs.FS) (*Plan, error) {
	plan, err := planner.Make(planner.Input{Lab: l.file, Host: state})
	if err == nil {
		err = l.consult(doctor.Input{State: state, Files: files}, plan)
	}
	if err != nil {
		return nil, err
	}
	return l.describe(state, plan), nil
}
