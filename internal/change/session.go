// Package change is how every command changes the host: under its lock, through
// its journal, and all or nothing.
package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"hydra/internal/base/problem"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/vm"
)

// DefaultDetachTimeout is how long a guest may take to let go of a device.
const DefaultDetachTimeout = 30 * time.Second

// A guest that is being rolled back has only just been started.
const rollbackGrace = 15 * time.Second

// Report is told of progress. The VM is empty for the host as a whole.
type Report func(vm, message string, finished bool)

// ReportTo returns a Report for a change that concerns no lab's VM. Progress may be nil.
func ReportTo(progress func(message string, finished bool)) Report {
	return func(_, message string, finished bool) {
		if progress != nil {
			progress(message, finished)
		}
	}
}

// Session holds the host's lock for one owner's changes.
type Session struct {
	host   *steps.Host
	run    *journal.Run
	report Report
}

// Begin takes the machine's lock.
func (m Machine) Begin(ctx context.Context, options Options) (*Session, error) {
	say := func(message string) { options.Report("", message, true) }
	opened, err := journal.Open(ctx, m.JournalDir, func(holder string) { say("waiting for " + holder) })
	if err != nil {
		return nil, err
	}
	s := &Session{report: options.Report}
	s.host = &steps.Host{
		Libvirt:       m.Libvirt,
		Grace:         steps.ShutdownGrace,
		DetachTimeout: cmp.Or(options.DetachTimeout, DefaultDetachTimeout),
		Warn:          say,
	}
	s.run = &journal.Run{Journal: opened, Catalog: m.Catalog(s.host), Report: s.reportStep}
	return s, nil
}

// RecoverAs sets whose changes follow, and takes back what a killed run of that
// owner left half done. It reports whether there was any such thing.
func (s *Session) RecoverAs(ctx context.Context, owner string) (recovered bool, err error) {
	if err := s.SetOwner(owner); err != nil {
		return false, err
	}
	return s.run.Recover(ctx)
}

// SetOwner sets whose changes follow. Unlike RecoverAs it undoes nothing, so it suits a
// run that goes on to Release, which undoes unfinished steps in their proper order.
func (s *Session) SetOwner(owner string) error {
	s.run.Owner = owner
	return s.run.Forget(steps.Transient)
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
	if len(list) > 0 {
		if err := s.run.Journal.CheckRoom(); err != nil {
			return err
		}
	}
	return s.apply(ctx, list, shared, confirm)
}

// apply is Apply without the check for room, so that steps which remove something work on a full disk.
func (s *Session) apply(ctx context.Context, list []journal.Step, shared []journal.Key, confirm func() error) error {
	err := s.run.Join(shared)
	if err == nil {
		err = s.run.Apply(ctx, list)
	}
	if err == nil && confirm != nil {
		err = confirm()
	}
	if err == nil {
		return errors.Join(s.run.Commit(), s.run.Forget(steps.Transient))
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	} else if strings.Contains(strings.ToLower(err.Error()), syscall.ENOSPC.Error()) {
		// libvirt passes only the text on.
		err = problem.New(err.Error(), "free some space on that disk; guests' disks are in "+vm.ImageDir)
	}
	if len(s.run.Own()) == 0 {
		return err
	}
	s.report("", "undoing this run's changes", true)
	s.host.Grace = rollbackGrace
	if undoErr := s.run.Rollback(ctx); undoErr != nil {
		return fmt.Errorf("%w\nundoing failed too: %w%s", err, undoErr, remains(s.run.Own()))
	}
	return fmt.Errorf("%w\nthis run's changes were undone", err)
}

// Release undoes all of the owner's changes. With purge, guests are not given
// time to save disks that are about to be deleted.
func (s *Session) Release(ctx context.Context, purge bool) error {
	s.host.Grace = steps.ShutdownGrace
	if purge {
		s.host.Grace = 0
	}
	err := s.run.Release(ctx, purge)
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		err = errors.New("interrupted; run the same command again to finish")
	}
	return fmt.Errorf("%w%s", err, remains(s.run.Remaining(purge)))
}

// remains lists the undoing that is left. A change that others rely on too will stay, so it is not listed.
func remains(entries []*journal.Entry) string {
	text := ""
	for _, entry := range entries {
		if len(entry.Owners) == 1 {
			text += "\n  " + entry.Undo
		}
	}
	if text != "" {
		text = "\nthe journal keeps what is left to do:" + text
	}
	return text
}

// ReleaseOnly undoes the owner's changes to these keys.
func (s *Session) ReleaseOnly(ctx context.Context, keys []journal.Key) error {
	return s.run.ReleaseOnly(ctx, keys)
}

// Undoing returns the entries that releasing owner would undo, newest first.
// Those that others rely on too are not among them.
func Undoing(entries []*journal.Entry, owner string, purge bool) []*journal.Entry {
	return slices.DeleteFunc(Owned(entries, owner, purge), func(entry *journal.Entry) bool { return len(entry.Owners) > 1 })
}

// Owned returns all the entries that releasing owner would visit, also those that others rely on.
func Owned(entries []*journal.Entry, owner string, purge bool) []*journal.Entry {
	owned := journal.Owned(entries, new(steps.Host).Catalog(), owner, purge)
	return slices.DeleteFunc(owned, func(entry *journal.Entry) bool { return slices.Contains(steps.Transient, entry.Kind) })
}

// Owners returns the owners in a journal whose names start with prefix, less the prefix.
func Owners(entries []*journal.Entry, prefix string) []string {
	var found []string
	for _, entry := range entries {
		for _, owner := range entry.Owners {
			if rest, ok := strings.CutPrefix(owner, prefix); ok {
				found = append(found, rest)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
