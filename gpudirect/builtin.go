package gpudirect

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"strings"
	"time"

	"hydra/gpudirect/internal/memory"
	"hydra/gpudirect/internal/transfer"
)

// builtinEngine runs hydra on both ends, and carries their addresses between them.
type builtinEngine struct{ *ladder }

func (b builtinEngine) sweep(context.Context, test) (map[int]float64, error) { return nil, nil }

func (b builtinEngine) measure(ctx context.Context, t test) (float64, error) {
	job := transfer.Job{
		Route: t.route, Read: t.read, MessageBytes: t.messageBytes, Queues: b.options.QueuePairs, Depth: b.options.Depth, Duration: b.options.Duration, Limit: b.options.limit(),
		RelaxedOrdering: !b.options.StrictOrdering, Timeout: usualTimeout, Seed: mathrand.Uint64(),
	}
	if t.latency {
		job.Queues, job.Depth, job.Duration = 1, 1, time.Second
	}
	outcome, err := b.once(ctx, t, job)
	if trouble, ok := errors.AsType[*memory.Trouble](err); ok && trouble.Unanswered && !b.hardware {
		job.Timeout = patientTimeout
		outcome, err = b.once(ctx, t, job)
	}
	switch {
	case err != nil:
		return 0, err
	case outcome.Messages <= 0 || outcome.Seconds <= 0:
		return 0, errors.New("no data moved")
	case t.latency:
		return 1e6 * outcome.Seconds / float64(outcome.Messages), nil
	}
	return float64(outcome.Messages) * float64(t.messageBytes) * 8 / 1e9 / outcome.Seconds, nil
}

// side is one end of a run.
type side struct {
	*end
	job transfer.Job
}

func newSide(e *end, job transfer.Job, active bool) side {
	job.Dir, job.Device, job.GPU, job.GIDIndex, job.Active = "/tmp/hydra-rdma-"+rand.Text(), e.Device, e.GPU, e.GIDIndex, active
	return side{e, job}
}

func (b builtinEngine) once(ctx context.Context, t test, job transfer.Job) (outcome transfer.Outcome, err error) {
	activeEnd, passiveEnd := b.sides(t)
	active, passive := newSide(activeEnd, job, true), newSide(passiveEnd, job, false)
	err = b.serve(ctx, func(ctx context.Context) error {
		_, err := passive.work(ctx)
		return err
	}, func(ctx context.Context) error {
		err := b.serve(ctx, func(ctx context.Context) (err error) {
			outcome, err = active.work(ctx)
			return err
		}, func(ctx context.Context) error { return introduce(ctx, active, passive) })
		if err == nil {
			_, err = passive.exchange(ctx, `: >"$1/`+transfer.Done+`"`, "")
		}
		return err
	})
	return outcome, err
}

func (s side) work(ctx context.Context) (outcome transfer.Outcome, err error) {
	job, _ := json.Marshal(s.job) // it holds nothing that cannot be encoded
	output, exitCode, err := s.run(ctx, s.Hydra, HelperCommand, helpTransfer, string(job))
	if err != nil {
		return outcome, err
	}
	// Libraries may print warnings around it.
	_, text, _ := strings.Cut(output, `{"messages"`)
	if json.NewDecoder(strings.NewReader(`{"messages"`+text)).Decode(&outcome) != nil {
		outcome.Trouble = &memory.Trouble{
			Cause: fmt.Sprintf("the built-in test ended with status %d: %s", exitCode, cmp.Or(firstLine(output), "no output")),
			Fix:   "put this version of hydra on both ends, and see the end of `dmesg`",
		}
	}
	if outcome.Trouble != nil {
		return outcome, fmt.Errorf("%s: %w", s.Name, outcome.Trouble)
	}
	return outcome, nil
}

func firstLine(output string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(output), "\n")
	return line
}

// introduce lets the active end connect last, since it starts to post at once.
func introduce(ctx context.Context, active, passive side) error {
	const (
		await = `await() { until [ -e "$1" ]; do sleep 0.1; done; }; await "$1/` + transfer.Local + `"; `
		tell  = `printf %s "$2" >"$1/new" && mv "$1/new" "$1/` + transfer.Peer + `"; `
		show  = `cat "$1/` + transfer.Local + `"`
	)
	greeting, err := active.exchange(ctx, await+show, "")
	if err == nil {
		greeting, err = passive.exchange(ctx, await+tell+`await "$1/`+transfer.Connected+`"; `+show, greeting)
	}
	if err == nil {
		_, err = active.exchange(ctx, tell, greeting)
	}
	return err
}

func (s side) exchange(ctx context.Context, script, given string) (string, error) {
	output, exitCode, err := s.run(ctx, "timeout", strconv.Itoa(int(s.job.Limit.Seconds())), "sh", "-c", script, "sh", s.job.Dir, given)
	if err == nil && exitCode != 0 {
		// An end that has failed says why in a moment.
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
		}
		err = fmt.Errorf("%s: the built-in test did not get ready: %s", s.Name, lastLine(output))
	}
	return output, err
}
