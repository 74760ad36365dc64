// Package change is how every command changes the host: under its lock, through
// its journal, and all or nothing.
package change

import (
	"context"
	"errors"
	"fmt"
	"time"

	"hydra/internal/journal"
	"hydra/internal/steps"
	"hydra/vm"
)

const (
	shutdownGrace = 2 * time.Minute
	// A guest that is being rolled back has only just been started.
	rollbackGrace = 15 * time.Second
)

// Report is told of progress. The VM is empty for the host as a whole.
type Report func(vm, message string, finished bool)

// Session holds the host's lock for one owner's changes.
type Session struct {
	host   *steps.Host
	run    *journal.Run
	report Report
}

// Begin takes the lock, and takes back what a killed run of the same owner left
// half done. The connection may be nil on a host without libvirt.
func Begin(ctx context.Context, conn *vm.Conn, owner string, report Report) (*Session, error) {
	opened, err := journal.Open(ctx, journal.Dir, func(holder string) { report("", "waiting for "+holder, true) })
	if err != nil {
		return nil, err
	}
	s := &Session{report: report}
	s.host = &steps.Host{Libvirt: conn, Grace: rollbackGrace, Warn: func(message string) { report("", message, true) }}
	s.run = &journal.Run{Journal: opened, Catalog: s.host.Catalog(), Owner: owner, Report: s.reportStep}
	if err := s.run.Recover(ctx); err != nil {
		opened.Close()
		return nil, err
	}
	return s, nil
}

// Close releases the lock.
func (s *Session) Close() error { return s.run.Journal.Close() }

func (s *Session) reportStep(event journal.Event) {
	message := event.Step.Summary
	if event.Undo {
		message = event.Step.Undo
	}
	if event.Note != "" {
		message = fmt.Sprintf("did not %s: %s", message, event.Note)
	}
	s.report(event.Step.VM, message, event.Finished)
}

// Apply makes the steps and then calls confirm, if set. If either fails, or ctx
// ends, this run's steps are undone.
func (s *Session) Apply(ctx context.Context, list []journal.Step, shared []journal.Key, confirm func() error) error {
	err := s.run.Join(shared)
	if err == nil {
		err = s.run.Apply(ctx, list)
	}
	if err == nil && confirm != nil {
		err = confirm()
	}
	if err == nil {
		return s.run.Commit()
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if !s.run.Changed() {
		return err
	}
	s.report("", "undoing this run's changes", true)
	if undoErr := s.run.Rollback(ctx); undoErr != nil {
		return fmt.Errorf("%w\nsome of this run's changes remain in the journal: %w", err, undoErr)
	}
	return fmt.Errorf("%w\nthis run's changes were undone", err)
}

// Release undoes all of the owner's changes. With purge, guests are not given
// time to save disks that are about to be deleted.
func (s *Session) Release(ctx context.Context, purge bool) error {
	s.host.Grace = shutdownGrace
	if purge {
		s.host.Grace = 0
	}
	err := s.run.Release(ctx, purge)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; run the same command again to finish")
	}
	return err
}

// Pending returns what Release would undo, newest first, without locking.
func Pending(owner string, purge bool) ([]*journal.Entry, error) {
	entries, err := journal.Read(journal.Dir)
	return journal.Owned(entries, new(steps.Host).Catalog(), owner, purge), err
}
