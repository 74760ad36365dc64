package change

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
)

func refuse() error { return errors.New("refused") }

func TestAFailedStepUndoesOnlyThisRun(t *testing.T) {
	for failing, writes := range map[string]string{"a": "+old", "b": "+old +a -a", "c": "+old +a +b -b -a"} {
		t.Run(failing, func(t *testing.T) {
			b := newBoard(t)
			b.mustDo(Plan{Owner: "lab", Steps: links("old")})
			b.when("+"+failing, refuse)
			err := b.do(t.Context(), Plan{Owner: "lab", Steps: links("a", "b", "c")})
			expectError(t, err, "could not turn on "+failing+": refused", "this run's changes were undone")
			b.expect("old", "old")
			b.expectWrites(writes)
		})
	}
}

func TestAFailureAfterTheStepsUndoesThem(t *testing.T) {
	b := newBoard(t)
	then := func(*host.State) ([]journal.Step, error) { return nil, refuse() }
	expectError(t, b.do(t.Context(), Plan{Owner: "lab", Steps: links("a"), Then: then}), "refused", "were undone")
	b.expect("", "")
	if b.grace != rollbackGrace {
		t.Errorf("a guest that was only just started is given %s", b.grace)
	}
}

func TestAFailedUndoSaysWhatRemains(t *testing.T) {
	b := newBoard(t)
	b.when("+c", refuse)
	b.when("-b", refuse)
	err := b.do(t.Context(), Plan{Owner: "lab", Steps: links("a", "b", "c")})
	expectError(t, err, "undoing failed too", "left to do:\n  turn off b\n  turn off a")
	b.expect("a b", "a b")

	b.when("-b", func() error { return nil })
	b.mustDo(Plan{Owner: "lab", Release: true})
	b.expect("", "")
}

func TestAFullDiskGetsItsFix(t *testing.T) {
	b := newBoard(t)
	b.when("+a", func() error { return errors.New("libvirt: cannot write: No space left on device") })
	expectError(t, b.do(t.Context(), Plan{Owner: "lab", Steps: links("a")}), "No space left", "free some space")
}

func TestCtrlCFinishesTheStepAndThenUndoesTheRun(t *testing.T) {
	for during, writes := range map[string]string{"a": "+a -a", "b": "+a +b -b -a"} {
		t.Run(during, func(t *testing.T) {
			b := newBoard(t)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			b.when("+"+during, func() error { interrupt(); return nil })
			expectError(t, b.do(ctx, Plan{Owner: "lab", Steps: links("a", "b", "c")}), "interrupted\nthis run's changes were undone")
			b.expect("", "")
			b.expectWrites(writes)
		})
	}
}

func TestCtrlCInAReleaseLeavesTheRestForTheNext(t *testing.T) {
	b := newBoard(t)
	b.mustDo(Plan{Owner: "lab", Steps: links("a", "b", "c")})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	b.when("-c", func() error { interrupt(); return nil })
	expectError(t, b.do(ctx, Plan{Owner: "lab", Release: true}), "run the same command again", "left to do:\n  turn off b\n  turn off a")
	b.expect("a b", "a b")
	b.mustDo(Plan{Owner: "lab", Release: true})
	b.expect("", "")
}

// die leaves the journal as a kill would, between the plan's last write and its record.
func (b *board) die(name string, plan Plan) {
	b.t.Helper()
	defer func() {
		b.when("+"+name, func() error { return nil })
		b.writes = nil
	}()
	file := filepath.Join(b.dir, "journal.json")
	var atDeath []byte
	b.when("+"+name, func() (err error) {
		atDeath, err = os.ReadFile(file)
		return err
	})
	b.mustDo(plan)
	if err := os.WriteFile(file, atDeath, 0o600); err != nil {
		b.t.Fatal(err)
	}
}

func TestAHalfMadeStepIsTakenBackBeforePlanning(t *testing.T) {
	b := newBoard(t)
	b.die("b", Plan{Owner: "lab", Steps: links("a", "b")})
	var recordedAtEachPlan []int
	_, err := b.machine().Do(t.Context(), b.options(), func(state *host.State) (*Plan, error) {
		recordedAtEachPlan = append(recordedAtEachPlan, len(state.Journal))
		return &Plan{Owner: "lab", Steps: links("a", "b")}, nil
	})
	if err != nil || fmt.Sprint(recordedAtEachPlan) != "[2 1]" {
		t.Errorf("planned with %v entries: %v", recordedAtEachPlan, err)
	}
	b.expect("a b", "a b")
	b.expectWrites("-b +b")
}

func TestAnotherOwnersHalfMadeStepIsLeftAlone(t *testing.T) {
	b := newBoard(t)
	b.die("theirs", Plan{Owner: "other", Steps: links("theirs")})
	b.mustDo(Plan{Owner: "lab", Steps: links("ours")})
	b.mustDo(Plan{Owner: "lab", Release: true})
	b.expect("theirs", "theirs")
}

func TestATransientStepIsUndoneOnlyWithItsOwnRun(t *testing.T) {
	b := newBoard(t)
	b.when("+a", refuse)
	stop := turnOn(steps.KindStop, "stop")
	expectError(t, b.do(t.Context(), Plan{Owner: "lab", Steps: append(stop, links("a")...)}), "were undone")
	b.expect("", "")
	b.mustDo(Plan{Owner: "lab", Steps: stop})
	b.expect("stop", "")
}
