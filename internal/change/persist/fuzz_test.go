package persist

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func FuzzLoad(f *testing.F) {
	for _, name := range []string{"pf.json", "soft.json", "lab.json"} {
		text, err := os.ReadFile("testdata/version1/" + name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte(`{"version": 1, "repairs": [{"kind": "acs", "target": "0000:21:00.0", "clear": 12}]}`))
	path := filepath.Join(f.TempDir(), "record.json")
	load := func(text []byte) (*Record, error) {
		_ = os.WriteFile(path, text, 0o600)
		return Load(path)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		record, err := load(text)
		if err != nil {
			if record != nil || !strings.Contains(err.Error(), path) {
				t.Errorf("got %+v, %v", record, err)
			}
			return
		}
		// An empty list of repairs is not written back.
		if record.PF == nil && record.SoftRDMA == nil && record.Lab == nil && len(record.Repairs) == 0 {
			return
		}
		saved, _ := json.Marshal(record)
		again, err := load(saved)
		// A lab is kept as text, whose spacing may change.
		if diff := cmp.Diff(record, again, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(Record{}, "Lab")); err != nil || diff != "" {
			t.Errorf("saved again, it differs: %v\n%s", err, diff)
		}
	})
}
