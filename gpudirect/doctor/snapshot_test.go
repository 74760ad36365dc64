package doctor

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/internal/host/capture"
)

func TestASnapshotLeavesOutTheContentsOfSavedFiles(t *testing.T) {
	entries := []*journal.Entry{{Step: journal.Step{
		Key:    journal.Key{Kind: steps.KindFile, Target: "/etc/hydra/lab.json"},
		Before: journal.Value{"content": "old secret"},
		After:  journal.Value{"content": "new secret"},
	}}}
	redactFiles(entries)
	if encoded, _ := json.Marshal(entries); bytes.Contains(encoded, []byte("secret")) || !bytes.Contains(encoded, []byte("lab.json")) {
		t.Errorf("got %s", encoded)
	}
}

func TestTheRecordedServerSurvivesAnonymizing(t *testing.T) {
	in := newServer(BareMetal).input(t)
	in.Software.Server = host.Server{Model: "Dell Inc. PowerEdge XE9680", BIOSVersion: "2.1.3.4"}
	original, err := capture.Record(in.Files)
	if err != nil {
		t.Fatal(err)
	}
	original.Software = in.Software
	var saved bytes.Buffer
	_ = original.Write(&saved)
	anonymous, err := Snapshot(t.Context(), SnapshotOptions{From: "-", Stdin: &saved, Anonymize: true})
	if err != nil {
		t.Fatal(err)
	}
	report, err := Diagnose(t.Context(), Options{From: "-", Stdin: bytes.NewReader(anonymous)})
	if err != nil || report.ServerModel != in.Software.Server.Model || report.BIOSVersion != "2.1.3.4" {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]Options{"Stdin is nil": {From: "-"}, "not a role": {From: "-", Role: "host"}} {
		if _, err := Diagnose(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
