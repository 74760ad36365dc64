package labs

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/host"
	"hydra/vm"
)

// begin takes the host's lock and starts a session that reports its progress to o.
func (o Options) begin(ctx context.Context, conn *vm.Conn) (*change.Session, error) {
	return change.Local(conn).Begin(ctx, change.Options{Report: func(vm, message string, finished bool) {
		o.report(Event{VM: vm, Message: message, Finished: finished})
	}})
}

// Up makes the host match the lab, and returns the plan that it carried out once
// every guest has its address and RDMA device. If anything fails or ctx ends,
// this run's changes are undone.
func (l *Lab) Up(ctx context.Context, options Options) (*Plan, error) {
	if options.DryRun {
		return l.preview(ctx, options)
	}
	if err := cmp.Or(l.requireOneHost(), host.RequireRoot("bring a lab up")); err != nil {
		return nil, err
	}
	if err := l.download(ctx, options); err != nil {
		return nil, err
	}
	conn, hangUp, err := connectLibvirt(ctx, l.Name(), l.hasVMs())
	if err != nil {
		return nil, err
	}
	defer hangUp()
	session, err := options.begin(ctx, conn)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if _, err := session.RecoverAs(ctx, change.LabOwner(l.Name())); err != nil {
		return nil, err
	}

	state, made, err := l.planHere(ctx, conn, options)
	if err != nil {
		return nil, err
	}
	if err := options.confirm(made.Disruptions); err != nil {
		return nil, err
	}
	var warnings []string
	err = session.Apply(ctx, made.Steps, made.Shared, func() (err error) {
		if options.NoWait {
			return nil
		}
		if warnings, err = awaitGuests(ctx, conn, made.Machines, options); err != nil {
			return err
		}
		return awaitEndpoints(ctx, made.Endpoints, options)
	})
	if err != nil {
		return nil, err
	}
	// What the lab has stopped using is removed last, because a rollback could not bring it back.
	var leftovers []journal.Key
	for _, entry := range made.Leftovers {
		leftovers = append(leftovers, entry.Key)
	}
	if err := session.ReleaseOnly(ctx, leftovers); err != nil {
		return nil, fmt.Errorf("the lab is up, but some of what it needs no longer remains: %w", err)
	}
	made.Notes = append(made.Notes, warnings...)
	return l.describe(state, made), nil
}

// confirm returns nil if there are no disruptions, or if the caller allows them.
func (o Options) confirm(disruptions []string) error {
	switch {
	case len(disruptions) == 0:
		return nil
	case o.Confirm != nil:
		return o.Confirm(disruptions)
	}
	cause := "nothing was changed, because hydra would have to\n    " + strings.Join(disruptions, "\n    ")
	return problem.New(cause, "run `hydra up` with --yes to allow that")
}
