package labs

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hydra/internal/change/persist"
)

func TestAPersistedLabOfVersion1Opens(t *testing.T) {
	record, err := persist.Load("../internal/change/persist/testdata/version1/lab.json")
	if err != nil {
		t.Fatal(err)
	}
	var got storedLab
	err = json.Unmarshal(*record.Lab, &got)
	want := storedLab{Name: "kept", Dir: "/srv/labs", Home: "/root", File: []byte("name: kept\n")}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestADamagedPersistedLabIsNamed(t *testing.T) {
	_, err := loadPersisted([]byte(`{"name": "kept", "file": 5}`))
	if err == nil || !strings.Contains(err.Error(), "lab-kept.json is damaged") {
		t.Errorf("got %v", err)
	}
}
