package software

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryWordingStartsWithPlainText(t *testing.T) {
	for _, message := range kernelMessages {
		for _, form := range message.forms {
			if start, _ := form.LiteralPrefix(); len(start) < 4 {
				t.Errorf("%s would be tried on every line of the log", form)
			}
		}
	}
}

func TestTheLatestKnownLinesAreKept(t *testing.T) {
	const (
		fault    = "[ 2.0] AMD-Vi: Event logged [IO_PAGE_FAULT]"
		override = "[ 3.0] igb 0000:01:00.0: VF 1 attempted to override administratively set MAC address"
		spoofed  = "[ 4.0] ixgbe 0000:01:00.0: 2 Spoofed packets detected"
	)
	log := "<6>[ 1.0] DMAR: IOMMU enabled\n" + strings.Repeat("<3>"+fault+"\n", 20) + override + "\n" + spoofed
	want := append([]string{spoofed, override}, slices.Repeat([]string{fault}, 8)...)
	if got := knownLines([]byte(log)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
