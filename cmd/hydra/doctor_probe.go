package main

import (
	"context"

	"hydra/gpudirect/doctor"
)

func examineThisHost(ctx context.Context) (doctor.Input, error) {
	return doctor.Observe(ctx, ownProgram)
}
