//go:build rig

package test

import (
	"testing"
)

func TestTimeoutsUndoTheRun(t *testing.T) {
	h := sandbox(t)
	clean := h.Describe(t)

	t.Run("on a terminal, for guests that ignore their power buttons", func(t *testing.T) {
		// This boot sector halts.
		h.Run(t, `printf '\xfa\xf4%508s\x55\xaa' >/root/halt.img; truncate -s 1M /root/halt.img`)
		lab := writeLab(t, h, "halted", oneNetwork+"vms: {vm1: {image: halt.img}, vm2: {image: halt.img}}")
		const cursorUp = "\x1b[2A"
		h.Refuses(t, "TERM=xterm script -qec 'stty cols 120 rows 40; hydra up --timeout 2s "+lab+"' /dev/null", 1,
			cursorUp, "waiting for its guest agent", "qemu-guest-agent", "this run's changes were undone")
		h.Unchanged(t, clean)
		if owner := h.Run(t, "stat -c %U /root/halt.img"); owner != "root" {
			t.Errorf("the image now belongs to %s", owner)
		}
	})
}
