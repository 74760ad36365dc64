// Package poll waits for a condition without fixed sleeps.
package poll

import (
	"context"
	"errors"
	"time"
)

// ErrTimeout means that the condition did not come true in time.
var ErrTimeout = errors.New("timed out")

const firstPause = 5 * time.Millisecond

// longestPause grows with the wait, so that a long one costs little and still
// ends promptly for its length.
func longestPause(waited time.Duration) time.Duration {
	return min(max(waited/20, 500*time.Millisecond), 3*time.Second)
}

// Until calls done, at once and then less and less often, until it reports
// true or fails, the limit passes, or ctx ends.
func Until(ctx context.Context, limit time.Duration, done func() (bool, error)) error {
	start := time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause(time.Since(start))) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Since(start) > limit {
			return ErrTimeout
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
