//go:build !cgo || !linux

package gpudirect

import (
	"strings"
	"testing"
)

func TestNVMLIsUnknownWithoutCgo(t *testing.T) {
	if facts := ReadNVML(t.Context(), []string{"0000:3b:00.0"}); !strings.Contains(facts.Unknown, "CGO_ENABLED=1") || facts.GPUs != nil {
		t.Errorf("got %+v", facts)
	}
}
