package labs

import (
	"context"
	"errors"
	"fmt"

	"hydra/internal/base/optional"
	"hydra/internal/change/persist"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/planner"
	"hydra/vm/guest"
)

// planPersistence adds the steps that save the lab for the next boot, if the user asked for that. A lab that is
// already persisted is saved again in any case, so that the copy follows its file.
func (l *Lab) planPersistence(ctx context.Context, plan *planner.Plan, setups map[string]guest.Setup, asked bool) error {
	path := persist.LabPath(l.Name())
	if l.atBoot || (!asked && !persist.Has(path)) {
		return nil
	}
	saved := optional.Or(l.stored, *l.saved(setups))
	saved.Interfaces = plan.Interfaces
	steps, shared, err := persist.Steps(ctx, path, "the lab", persist.Record{Lab: &saved})
	plan.Steps = append(plan.Steps, steps...)
	plan.Shared = append(plan.Shared, shared...)
	return err
}

// saved returns the lab in the form in which it is stored for boot or sent to a host.
func (l *Lab) saved(setups map[string]guest.Setup) *persist.Lab {
	return &persist.Lab{Name: l.Name(), Dir: l.file.Dir, Home: l.file.Home, File: l.file.Text, Setups: setups}
}

// loadStored turns a stored lab back into a Lab. If it is one host's part, the Lab has only that part.
func loadStored(stored *persist.Lab) (*Lab, error) {
	if stored == nil {
		return nil, errors.New("no lab was given")
	}
	file, err := labfile.Parse(persist.LabPath(stored.Name), stored.File)
	if err != nil {
		return nil, err
	}
	file.Dir, file.Home = stored.Dir, stored.Home
	if stored.Host != "" {
		file = file.On(stored.Host)
	}
	if file == nil {
		return nil, fmt.Errorf("the lab %s has no host %s", stored.Name, stored.Host)
	}
	for _, network := range file.Networks {
		if name := stored.Interfaces[network.Name]; name != "" && file.Here != nil {
			file.Here.Pin(network, name)
		}
	}
	return &Lab{file: file, stored: stored}, nil
}
