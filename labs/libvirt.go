package labs

import (
	"context"
	"slices"

	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/vm"
)

// connectLibvirt returns a nil connection on a host that has no libvirt, if the
// lab needs none there and has never used one.
func connectLibvirt(ctx context.Context, lab string, needed bool) (conn *vm.Conn, hangUp func(), err error) {
	if !needed && !vm.Available() {
		entries, err := journal.Read(journal.Dir)
		// Whatever a lab makes in libvirt comes after its pool.
		if !slices.ContainsFunc(entries, func(e *journal.Entry) bool {
			return e.Kind == steps.KindPool && (lab == "" || e.OwnedBy(change.LabOwner(lab)))
		}) {
			return nil, func() {}, err
		}
	}
	if conn, err = vm.Connect(ctx); err != nil {
		return nil, func() {}, err
	}
	return conn, func() { conn.Close() }, nil
}

func (l *Lab) hasVMs() bool { return len(l.file.VMs) > 0 }
