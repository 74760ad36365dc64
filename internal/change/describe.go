package change

import "hydra/internal/change/journal"

// publicStep has the fields of a step that programs see.
type publicStep = struct {
	Kind    string            `json:"kind"`
	Target  string            `json:"target"`
	Summary string            `json:"summary"`
	Undo    string            `json:"undo"`
	VM      string            `json:"vm,omitempty"`
	Before  map[string]any    `json:"before"`
	After   map[string]any    `json:"after"`
	Memo    map[string]string `json:"memo,omitempty"`
}

// Describe converts steps to a public package's own type, which keeps the journal out of the Go API.
func Describe[S ~publicStep](steps []journal.Step) []S {
	described := []S{}
	for _, s := range steps {
		described = append(described, S{
			Kind: s.Kind, Target: s.Target, Summary: s.Summary, Undo: s.Undo, VM: s.VM, Before: s.Before, After: s.After, Memo: s.Memo,
		})
	}
	return described
}
