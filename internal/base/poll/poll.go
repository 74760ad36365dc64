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

// longestPause returns the longest pause between two tries. It grows with the time waited, so that a long
// wait costs little and still ends promptly.
func longestPause(waited time.Duration) time.Duration {
	return min(max(waited/20, 500*time.Millisecond), 3*time.Second)
}

// Until calls done repeatedly until it returns true or an error. The first call is immediate, and the
// pauses then grow. It returns ErrTimeout once the limit has passed, or the error of ctx if that ends
// first.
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
