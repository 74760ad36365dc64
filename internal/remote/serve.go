package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"hydra/internal/base/supervise"
)

// Handler answers one kind of call. It may emit events from any goroutine.
type Handler func(ctx context.Context, request json.RawMessage, emit func(event any)) (any, error)

// Handle makes a Handler of a function on a typed request.
func Handle[Request, Reply any](answer func(ctx context.Context, request Request, emit func(event any)) (Reply, error)) Handler {
	return func(ctx context.Context, body json.RawMessage, emit func(any)) (any, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, err
		}
		return answer(ctx, request, emit)
	}
}

// Serve answers calls, several at once, until its input ends. Those under way are
// then cancelled and waited for, so a lost connection is like a Ctrl-C.
func Serve(ctx context.Context, in io.Reader, out io.Writer, handlers map[string]Handler) error {
	if _, err := io.WriteString(out, "\n"+supervise.Started+"\n"); err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	frames := make(chan frame)
	go func() {
		defer end()
		for decoder := json.NewDecoder(in); ; {
			var f frame
			if decoder.Decode(&f) != nil {
				return
			}
			select {
			case frames <- f:
			case <-ctx.Done():
				return
			}
		}
	}()
	replies, cancels := &sender{out: out}, map[int]context.CancelFunc{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case f := <-frames:
			if cancel := cancels[f.ID]; cancel != nil {
				cancel()
				continue
			}
			call, cancel := context.WithCancel(ctx)
			cancels[f.ID] = cancel
			calls.Go(func() {
				defer cancel()
				answer(call, f, handlers[f.Op], replies)
			})
		}
	}
}

// unknownCall starts the error for a call that an agent lacks. Callers know it by this text, so it stays.
const unknownCall = "this hydra does not know the call"

// answer runs one call, and sends its events and its result. It ignores a failure to send, because the
// call must end safely even if the caller has gone.
func answer(ctx context.Context, f frame, handle Handler, replies *sender) {
	var reply any
	err := fmt.Errorf("%s %q of protocol version %d", unknownCall, f.Op, f.Version)
	if handle != nil && f.Version == protocolVersion {
		reply, err = handle(ctx, f.Body, func(event any) { _ = replies.send(frame{ID: f.ID}, event) })
	}
	if err == nil {
		err = replies.send(frame{ID: f.ID, Done: true}, reply)
	}
	if err != nil {
		_ = replies.send(frame{ID: f.ID, Done: true, Failure: failureOf(err)}, nil)
	}
}
