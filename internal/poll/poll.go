// Package poll waits for a condition without fixed sleeps.
package poll

import (
	"context"
	"errors"
	"time"
)

// ErrTimeout means that the condition did not come true in time.
var ErrTimeout = errors.New("timed out")

const (
	firstPause   = 5 * time.Millisecond
	longestPause = 500 * time.Millisecond
)

// Until calls done, at once and then less and less often, until it reports
// true or fails, the limit passes, or ctx ends.
func Until(ctx context.Context, limit time.Duration, done func() (bool, error)) error {
	deadline := time.Now().Add(limit)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return ErrTimeout
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
