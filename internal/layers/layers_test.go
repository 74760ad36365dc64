// Package layers holds the test of which part may import which.
package layers

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestPartsKeepToTheirLayers(t *testing.T) {
	forbidden := map[string][]string{
		"topology":  {"vf", "vm", "gpudirect", "labs", "cmd"},
		"vf":        {"vm", "gpudirect", "labs", "cmd"},
		"vm":        {"vf", "gpudirect", "labs", "cmd"},
		"gpudirect": {"vf", "vm", "labs", "cmd"},
		"internal":  {"labs", "cmd"},
	}
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "hydra/...").Output()
	if err != nil || !strings.Contains(string(listing), "hydra/vf ") {
		t.Fatalf("go list: %v\n%s", err, listing)
	}
	part := func(path string) string {
		if rest, ok := strings.CutPrefix(path, "hydra/"); ok {
			return strings.Split(rest, "/")[0]
		}
		return ""
	}
	for line := range strings.Lines(string(listing)) {
		packages := strings.Fields(line)
		for _, dependency := range packages[1:] {
			if slices.Contains(forbidden[part(packages[0])], part(dependency)) {
				t.Errorf("%s depends on %s", packages[0], dependency)
			}
		}
	}
}
