package doctor

import (
	"hydra/internal/change"
	"hydra/internal/change/persist"
	"hydra/internal/host"
)

// PlanSaved returns the steps of a persisted repair. It serves package labs; other programs use Restore.
func PlanSaved(state *host.State, saved persist.Repair) (*change.Plan, error) {
	return planSaved(state, saved)
}
