package pf

import (
	"encoding/json"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/vf"
)

// The keys of an attach step's memo. They are stored in journals, so they stay.
const (
	memoVF       = "vf"
	memoSettings = "settings"
)

// Attached is a VF that `hydra vm attach` gave to a domain. A reboot loses its
// settings, so the attach step keeps them in its memo.
type Attached struct {
	PF       string
	Index    int
	Settings vf.Settings
}

// Memo returns the memo for the VF's attach step.
func (a Attached) Memo() (map[string]string, error) {
	settings, err := json.Marshal(a.Settings)
	return map[string]string{memoVF: steps.VFTarget(a.PF, a.Index), memoSettings: string(settings)}, err
}

// AttachedIn reads an entry's memo. It returns nil unless the entry is the finished attach step of a VF.
func AttachedIn(entry *journal.Entry) (*Attached, error) {
	address, index, ok := steps.ParseVFTarget(entry.Memo[memoVF])
	if !ok || !entry.Done {
		return nil, nil
	}
	attached := &Attached{PF: address, Index: index}
	return attached, json.Unmarshal([]byte(entry.Memo[memoSettings]), &attached.Settings)
}
