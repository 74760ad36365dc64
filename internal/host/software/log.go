package software

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// KernelMessage is a kind of line in the kernel's log, which shows a fault that leaves no other trace.
type KernelMessage struct {
	// forms has one pattern for each wording.
	forms []*regexp.Regexp
}

// The messages that Facts.KernelLog keeps.
var (
	StalePeermem  = kernelMessage(`peermem: disagrees about version`)
	NoPeermemAPI  = kernelMessage(`peermem: Unknown symbol ib_\w+ \(err -2\)`)
	NoVFMemory    = kernelMessage(`not enough MMIO resources for SR-IOV`)
	NoVFBus       = kernelMessage(`unknown header type 7f`, `can't enable \d+ VFs \(bus \w+ out of range`)
	InvalidBAR    = kernelMessage(`PCI I/O region assigned to your NVIDIA device is invalid`)
	StuckUnplug   = kernelMessage(`Relaying device request to user \(#[1-9]\d*0\)`, `No device request channel registered`)
	StuckGPU      = kernelMessage(`stuck in D3`, `Unable to change power state from D3`, `not ready \d+ms after .*giving up`)
	NeedsIdentity = kernelMessage(`ineligible for IOMMU domain attach`, `requested this device have a 1:1 IOMMU mapping`)
	// UntrustedVF leaves out the first letters, which some drivers write as capitals.
	UntrustedVF = kernelMessage(`ttempt(ed|ing) to override administratively set MAC`, `poofed packets detected`)
	PageFault   = kernelMessage(`IO_PAGE_FAULT`, `DMAR: \[DMA (Read|Write)`)
)

// kernelMessages holds every message that kernelMessage has declared.
var kernelMessages []*KernelMessage

// kernelMessage declares a message by its wordings. Start each with plain text, which Matches
// searches for first, to keep a long log quick.
func kernelMessage(forms ...string) *KernelMessage {
	message := &KernelMessage{}
	for _, form := range forms {
		message.forms = append(message.forms, regexp.MustCompile(form))
	}
	kernelMessages = append(kernelMessages, message)
	return message
}

// Matches says whether a line of the log has this message.
func (m *KernelMessage) Matches(line string) bool {
	return slices.ContainsFunc(m.forms, func(form *regexp.Regexp) bool {
		start, _ := form.LiteralPrefix()
		return strings.Contains(line, start) && form.MatchString(line)
	})
}

// knownLines returns the last few lines of a log that have each message, latest first.
func knownLines(log []byte) []string {
	const keptOfEach, longest = 8, 240
	kept, counts := []string{}, make([]int, len(kernelMessages))
	for _, line := range slices.Backward(strings.Split(string(log), "\n")) {
		for i, message := range kernelMessages {
			if counts[i] < keptOfEach && message.Matches(line) {
				counts[i]++
				withoutLevel := strings.TrimLeft(line, "<0123456789>")
				kept = append(kept, fmt.Sprintf("%.*s", longest, withoutLevel))
			}
		}
	}
	return kept
}
