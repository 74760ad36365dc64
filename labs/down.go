package labs

import (
	"context"

	"hydra/internal/change"
	"hydra/internal/host"
	"hydra/internal/problem"
	"hydra/internal/steps"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// Teardown is what Down set out to undo.
type Teardown struct {
	Schema int    `json:"schema"`
	Lab    string `json:"lab"`
	Steps  []Step `json:"steps"`
	// Kept lists the disks that remain for the next Up.
	Kept []string `json:"kept"`
}

// Down puts the host back as it was before the lab. It keeps the VMs' disks
// unless told to purge, and needs no lab file.
func Down(ctx context.Context, name string, options Options) (*Teardown, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if err := host.RequireRoot("take a lab down"); err != nil {
		return nil, err
	}
	if options.DryRun {
		return teardownOf(name, options.Purge)
	}
	conn, err := vm.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	session, err := options.begin(ctx, conn, name)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	teardown, err := teardownOf(name, options.Purge)
	if err != nil {
		return nil, err
	}
	if err := session.Release(ctx, options.Purge); err != nil {
		return nil, err
	}
	return teardown, checkGone(ctx, conn, name)
}

func teardownOf(name string, purge bool) (*Teardown, error) {
	teardown := &Teardown{Schema: schema, Lab: name, Steps: []Step{}, Kept: []string{}}
	undone, err := change.Pending(record.Owner(name), purge)
	if err != nil {
		return nil, err
	}
	for _, entry := range undone {
		if len(entry.Owners) == 1 {
			step := stepOf(entry.Step)
			step.Summary, step.Before, step.After = entry.Undo, entry.After, entry.Before
			teardown.Steps = append(teardown.Steps, step)
		}
	}
	if purge {
		return teardown, nil
	}
	all, err := change.Pending(record.Owner(name), true)
	for _, entry := range all {
		if entry.Kind == steps.KindDisk && entry.Done {
			teardown.Kept = append([]string{vm.PoolPath(entry.Target)}, teardown.Kept...)
		}
	}
	return teardown, err
}

// checkGone keeps Down from claiming success when the journal was lost.
func checkGone(ctx context.Context, conn *vm.Conn, name string) error {
	inventory, err := conn.Inventory(ctx)
	if err != nil {
		return err
	}
	for _, domain := range inventory.Domains {
		if domain.Label != nil && domain.Label.Lab == name {
			return problem.New("the domain "+domain.Name+" is this lab's, but the journal has no record of it",
				"remove it with `virsh destroy` and `virsh undefine`")
		}
	}
	return nil
}
