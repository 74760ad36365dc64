package labs

import (
	"slices"

	"hydra/gpudirect/doctor"
	"hydra/internal/base/problem"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/planner"
)

// RequiresGPUDirect says whether any of its VMs does.
func (l *Lab) RequiresGPUDirect() bool {
	return slices.ContainsFunc(l.file.VMs, func(machine *labfile.VM) bool { return machine.Require.GPUDirect })
}

// consult runs the doctor's checks that concern a lab. What would stop it is an
// error, and the rest become notes.
func (l *Lab) consult(input doctor.Input, plan *planner.Plan) error {
	if !l.hasVMs() {
		return nil
	}
	input.Lab = &doctor.Lab{Name: l.Name(), RequiresGPUDirect: l.RequiresGPUDirect()}
	for _, machine := range plan.Machines {
		for _, gpu := range machine.GPUs {
			input.Lab.Uses = append(input.Lab.Uses, doctor.Use{GPU: gpu})
		}
		for _, nic := range machine.NICs {
			input.Lab.Uses = append(input.Lab.Uses, doctor.Use{GPU: nic.GPU, NIC: nic.PF, Whole: nic.Whole})
		}
	}
	for _, finding := range doctor.BeforeUp(input) {
		if finding.StopsUp {
			return problem.New(finding.Subject+": "+finding.Summary+": "+finding.Evidence, finding.Fix)
		}
		if finding.Status == doctor.Fail || finding.Status == doctor.Warn {
			plan.Notes = append(plan.Notes, finding.Summary+"; see "+finding.Code+" in `hydra doctor`")
		}
	}
	return nil
}
