package planner

import (
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
)

// Survey is what a new lab could have of a host.
type Survey struct {
	GPUs int
	// Indivisible says that they are all the host's, and joined by NVSwitches.
	Indivisible bool
}

// SurveyOf counts a lab's own devices as free.
func SurveyOf(lab string, state *host.State) (Survey, error) {
	p, err := newPlanner(Input{Lab: &labfile.Lab{Name: lab}, Host: state})
	if err != nil {
		return Survey{}, err
	}
	gpus, obstacles := p.obtainableGPUs()
	return Survey{GPUs: len(gpus), Indivisible: len(obstacles) == 0 && p.hasNVSwitches()}, nil
}
