package doctor

import (
	"context"

	"hydra/internal/change"
	"hydra/internal/change/persist"
	"hydra/internal/host"
)

// Input is this host, as `hydra probe` examines it.
type Input struct {
	Role     Role
	observed input
}

// Observe reads this host for Examine.
func Observe(ctx context.Context, program string) (Input, error) {
	observed, err := observe(ctx, program)
	return Input{observed: observed}, err
}

// IsVirtual says whether a machine is itself a VM, whatever its role.
func IsVirtual(in Input) bool { return newExam(in.observed).isVirtual() }

// Examine runs every check.
func Examine(in Input) *Report {
	in.observed.Role = in.Role
	return newExam(in.observed).report()
}

// Why returns the first failure or warning of some checks that is about a GPU or the whole host.
func (r *Report) Why(codes []string, gpu string) (cause, fix string) {
	f, _ := firstAbout(only(r.Findings, Finding.isProblem), codes, gpu)
	return f.Summary, f.Fix
}

// PlanSaved returns the steps of a persisted repair.
func PlanSaved(state *host.State, saved persist.Repair) (*change.Plan, error) {
	return planSaved(state, saved)
}
