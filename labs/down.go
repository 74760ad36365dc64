package labs

import (
	"context"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/vm"
)

// Teardown lists the changes that Down undid or, in a dry run, would undo.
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
	conn, hangUp, err := connectLibvirt(ctx, name, false)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	session, err := options.begin(ctx, conn)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if err := session.SetOwner(change.LabOwner(name)); err != nil {
		return nil, err
	}
	teardown, err := teardownOf(name, options.Purge)
	if err != nil {
		return nil, err
	}
	if err := session.Release(ctx, options.Purge); err != nil {
		return nil, err
	}
	if err := releaseAttachments(ctx, session, teardown.Steps); err != nil {
		return nil, err
	}
	return teardown, checkGone(ctx, conn, name)
}

// teardownOf reads from the journal what taking a lab down involves.
func teardownOf(name string, purge bool) (*Teardown, error) {
	teardown := &Teardown{Schema: schema, Lab: name, Steps: []Step{}, Kept: []string{}}
	entries, err := journal.Read(journal.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range change.Undoing(entries, change.LabOwner(name), purge) {
		teardown.Steps = append(teardown.Steps, stepOf(entry.Reversed()))
	}
	for _, entry := range entries {
		if !purge && entry.Kind == steps.KindDisk && entry.Done && entry.OwnedBy(change.LabOwner(name)) {
			teardown.Kept = append(teardown.Kept, vm.PoolPath(entry.Target))
		}
	}
	return teardown, nil
}

// releaseAttachments returns to the host the devices that `hydra vm attach` gave to the lab's VMs. It is called
// once those VMs are removed.
func releaseAttachments(ctx context.Context, session *change.Session, undone []Step) error {
	entries, err := journal.Read(journal.Dir)
	if err != nil {
		return err
	}
	for _, step := range undone {
		if step.Kind != steps.KindDomain {
			continue
		}
		for _, function := range change.Owners(entries, change.AttachOwner(step.Target, "")) {
			if err := session.SetOwner(change.AttachOwner(step.Target, function)); err != nil {
				return err
			}
			if err := session.Release(ctx, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkGone returns an error if libvirt still has a domain of the lab, as it does when the journal was lost.
func checkGone(ctx context.Context, conn *vm.Conn, name string) error {
	if conn == nil {
		return nil
	}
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
