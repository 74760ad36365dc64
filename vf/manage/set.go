package manage

import (
	"context"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/pf"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/vf"
)

// SetOptions say which settings one VF is to get.
type SetOptions struct {
	Options
	PF    string
	Index int
	// Settings that are nil stay as they are.
	Settings vf.Settings
	// WhileInUse allows a change of policy while a VM or the host uses the VF.
	// The MAC or GUID of such a VF can never be changed.
	WhileInUse bool
	// Persist is as in CreateOptions.
	Persist bool
}

// Set changes the identity or policy of one VF.
func Set(ctx context.Context, options SetOptions) (_ *Result, err error) {
	if options.Settings, err = policy.Normalize(options.Settings); err != nil {
		return nil, err
	}
	return options.applyToVFs(ctx, func(state *host.State) (*change.Plan, error) { return options.plan(ctx, state) })
}

func (s SetOptions) plan(ctx context.Context, state *host.State) (*change.Plan, error) {
	port, err := pf.FindToChange(state, s.PF)
	if err != nil {
		return nil, err
	}
	if err := port.CheckIndex(s.Index); err != nil {
		return nil, err
	}
	if err := port.Check(map[int]vf.Settings{s.Index: s.Settings}); err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.PFOwner(port.Address)}
	// A lab's spare VF that someone has set up for themselves must outlast the lab.
	if s.Persist || !s.WhileInUse {
		plan.Shared = steps.KeysOfPF(port.Address)
	}
	if plan.Steps, err = planSettings(port, s.Index, s.Settings, s.WhileInUse); err != nil {
		return nil, err
	}
	return plan, planPersistence(ctx, port, plan, s.Persist, 0)
}

// planSettings plans the settings that an existing VF lacks. A free VF without an identity also gets one.
func planSettings(port pf.Port, index int, want vf.Settings, whileInUse bool) ([]journal.Step, error) {
	device := port.VFs()[index]
	inUse := guard.Free(port.Host, device)
	var fallback vf.Settings
	if inUse == nil {
		fallback = identity.OfVF(port.Host.ID, port.Address, index, port.InfiniBand)
	}
	changes := port.Changes(index, want, fallback)
	switch {
	case changes == vf.Settings{}:
		return nil, nil
	case inUse != nil && len(identity.Of(changes)) > 0:
		// A guest or a driver reads the identity once, so it cannot change under them.
		return nil, inUse
	case inUse != nil && !whileInUse:
		return nil, problem.WithFix(inUse, "or change it all the same with `hydra vf set --while-in-use`")
	}
	return port.Configure(index, changes), guard.ManagementPath(port.Host, device)
}
