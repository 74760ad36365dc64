package persist

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hydra/vf"
)

func TestVersion1Opens(t *testing.T) {
	for file, want := range map[string]*Record{
		"pf.json": {Version: 1,
			PF: &PF{Address: "0000:81:00.0", Card: "8086:10c9 52:54:00:00:01:02", Count: 2, MTU: 2000, VFs: map[int]vf.Settings{
				0: {MAC: new("02:00:00:00:00:20")}, 1: {MAC: new("02:00:00:00:00:21"), VLAN: new(12), Trust: new(true)},
			}}},
		"soft.json": {Version: 1, SoftRDMA: &vf.SoftDevice{Name: "rxe_eth0", Type: "rxe", Netdev: "eth0"}},
	} {
		got, err := Load("testdata/version1/" + file)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", file, err, diff)
		}
	}
}

func TestUnusableRecordsAreNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record.json")
	for text, want := range map[string]string{`{"version": 2}`: "newer hydra", `{"version": 1}`: "damaged", `{"ver`: "damaged"} {
		_ = os.WriteFile(path, []byte(text), 0o600)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestTheProgramsPathStaysTextInAUnit(t *testing.T) {
	unit := devicesUnit.render("/opt/my tools/100%h/hydra")
	if !strings.Contains(unit, "\nExecStart=\"/opt/my tools/100%%h/hydra\" restore devices\n") {
		t.Error(unit)
	}
	for _, program := range []string{"/opt/a\nExecStartPre=/x", `/opt/"x`, "/tmp"} {
		if checkProgram(program) == nil {
			t.Errorf("%q was accepted", program)
		}
	}
}

func TestAnotherProgramIsNeverPutInTheDevicesUnit(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "hydra"), []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	if program, err := devicesUnit.program(); err == nil || !strings.Contains(err.Error(), "not on the PATH") {
		t.Errorf("got %q, %v", program, err)
	}
}
