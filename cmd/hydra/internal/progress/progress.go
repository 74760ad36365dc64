// Package progress shows what hydra is doing: a live line per VM on a terminal,
// and plain lines anywhere else.
package progress

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"hydra/cmd/hydra/internal/screen"
)

// Display shows the progress of one command. It is safe for concurrent use.
type Display struct {
	mu  sync.Mutex
	out io.Writer
	// live is nil unless out is a terminal.
	live  *mpb.Progress
	lines map[string]*line
	// begun holds the unfinished message of each VM and of the host, so that it is printed only once.
	begun     map[string]string
	transfers map[string]*transfer
}

type line struct {
	bar     *mpb.Bar
	message atomic.Pointer[string]
	busy    atomic.Bool
}

// New starts a display. The caller ends it with Close before printing anything else.
func New(out io.Writer) *Display {
	display := &Display{out: out, lines: map[string]*line{}, begun: map[string]string{}, transfers: map[string]*transfer{}}
	// A live display would draw over the log.
	logging := slog.Default().Enabled(context.Background(), slog.LevelDebug)
	if screen.IsTerminal(out) && os.Getenv("TERM") != "dumb" && !logging {
		display.live = mpb.New(mpb.WithOutput(out))
	}
	return display
}

// Report says what is happening to a VM or, if vm is empty, to the host.
func (d *Display) Report(vm, message string, finished bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.live == nil:
		d.logOnce(d.out, vm, message, finished)
	case vm == "":
		d.logOnce(d.live, vm, message, finished)
	default:
		line := d.lineOf(vm, message)
		line.message.Store(&message)
		line.busy.Store(!finished)
	}
}

// logOnce prints a message as a plain line, unless it was printed when its step began.
func (d *Display) logOnce(out io.Writer, vm, message string, finished bool) {
	said := d.begun[vm] == message
	d.begun[vm] = message
	if finished {
		delete(d.begun, vm)
	}
	switch {
	case said:
	case vm == "":
		fmt.Fprintln(out, message)
	default:
		fmt.Fprintf(out, "%s: %s\n", vm, message)
	}
}

// lineOf returns a VM's live line, which it starts with this message if there is none.
func (d *Display) lineOf(vm, message string) *line {
	if known := d.lines[vm]; known != nil {
		return known
	}
	l := &line{}
	l.message.Store(&message)
	frames, frame := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"), 0
	mark := func(decor.Statistics) string {
		if !l.busy.Load() {
			return "✓ "
		}
		frame++
		return string(frames[frame%len(frames)]) + " "
	}
	l.bar = d.live.New(0, mpb.NopStyle(), mpb.PrependDecorators(
		decor.Any(mark),
		decor.Name(vm, decor.WCSyncSpaceR),
		decor.Elapsed(decor.ET_STYLE_MMSS, decor.WCSyncSpaceR),
		decor.Any(func(decor.Statistics) string { return *l.message.Load() }),
	))
	d.lines[vm] = l
	return l
}

// Close leaves the last state of each line on the screen.
func (d *Display) Close() {
	if d.live == nil {
		return
	}
	for _, l := range d.lines {
		l.bar.SetTotal(-1, true)
	}
	for _, t := range d.transfers {
		t.bar.Abort(false)
	}
	d.live.Wait()
}
