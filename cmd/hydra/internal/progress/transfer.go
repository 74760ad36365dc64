package progress

import (
	"fmt"

	"github.com/docker/go-units"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// transfer is a download under way. A terminal shows it as a bar, and any other stream as a line for each
// tenth.
type transfer struct {
	bar    *mpb.Bar
	tenths int64
}

// Transfer says how far a download has come. The total is 0 if it is unknown.
func (d *Display) Transfer(message string, done, total int64, finished bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.transfers[message]
	if t == nil {
		t = d.startTransfer(message, total)
	}
	if finished {
		delete(d.transfers, message)
	}
	switch {
	case t.bar != nil:
		t.bar.SetTotal(max(total, done), false)
		t.bar.SetCurrent(done)
		t.bar.SetTotal(max(total, done), finished)
	case total > 0 && 10*done/total > t.tenths:
		t.tenths = 10 * done / total
		fmt.Fprintf(d.out, "%s: %d%% of %s\n", message, 10*t.tenths, units.BytesSize(float64(total)))
	}
}

func (d *Display) startTransfer(message string, total int64) *transfer {
	t := &transfer{}
	d.transfers[message] = t
	if d.live == nil {
		fmt.Fprintln(d.out, message)
		return t
	}
	amount := decor.CountersKibiByte("% .0f of % .0f")
	if total == 0 {
		amount = decor.CurrentKibiByte("% .0f")
	}
	t.bar = d.live.AddBar(0, mpb.PrependDecorators(decor.Name(message)), mpb.AppendDecorators(amount))
	return t
}
