package vm

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"time"
)

// logged wraps rpc so that it is logged at debug level, under the name of this package's outermost function
// on the stack. Arguments are left out, because a guest's commands and seeds may hold secrets.
func logged(ctx context.Context, rpc func() error) func() error {
	if !slog.Default().Enabled(ctx, slog.LevelDebug) {
		return rpc
	}
	stack := make([]uintptr, 32)
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack)])
	var operation string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if name, ok := strings.CutPrefix(frame.Function, "hydra/vm."); ok {
			operation = strings.TrimPrefix(name, "(*Conn).")
		}
	}
	return func() error {
		start := time.Now()
		slog.Debug("call libvirt", "for", operation)
		err := rpc()
		slog.Debug("libvirt answered", "for", operation, "took", time.Since(start).Round(time.Millisecond), "error", err)
		return err
	}
}
